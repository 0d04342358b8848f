"""A deep model cut down to one layer of each kind, so that its step is quick to trace."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any

import torch

from roofproof.compat.torch_tracing import in_a_backward_pass

_PLAIN = (bool, int, float, str, type(None))


class LayerSample:
    """The layers that run, and the ones that each of them stands for.

    The first and the last `ends` layers stand only for themselves. With `neighbours`, as under
    FSDP, whose buffers overlap from layer to layer, two layers are alike only if those beside them
    are too.
    """

    def __init__(self, model: Any, *, neighbours: bool, ends: int = 1) -> None:
        lists = (each for each in model.modules() if isinstance(each, torch.nn.ModuleList))
        self.layers = max(lists, key=_size, default=torch.nn.ModuleList())
        self.stands_for = list(range(len(self.layers)))  # by layer: the one that runs in its place
        self.kept = list(self.stands_for)
        self._config, self._neighbours, self._ends = model.config, neighbours, ends
        self._latest_output: list[Any] = []

    def shorten(self) -> None:
        """Replaces each layer that need not run with one that does nothing and has no weights."""
        if sum(map(_size, self.layers)) != _size(self.layers):  # some layers share their weights
            return
        depth = len(self.layers)
        kinds = [self._kind(index) for index in range(depth)]
        reach, first_of_its_kind = int(self._neighbours), dict[Hashable, int]()
        for index in range(self._ends, depth - self._ends):
            around = tuple(kinds[index - reach : index + reach + 1])
            self.stands_for[index] = first_of_its_kind.setdefault(around, index)
        near = {index + step for index in self.stands_for for step in (-reach, 0, reach)}
        self.kept = [index for index in range(depth) if index in near]
        for index, layer in enumerate(self.layers):
            if index in near:
                layer.register_forward_pre_hook(lambda *_: self._latest_output.clear())
                if index + 1 < depth and index + 1 not in near:
                    layer.register_forward_hook(self._keep_output)
            else:
                self.layers[index] = _Skipped(_settings(layer), self._latest_output)

    @property
    def copies(self) -> Counter[int]:
        """How many of the model's layers each layer stands for. A mere neighbour has 0."""
        return Counter(self.stands_for)

    def parameters(self, model: Any) -> Iterator[tuple[torch.Tensor, int]]:
        """Each parameter that is left, with how many of the whole model's it stands for."""
        copies = self.copies
        in_layers = {id(p): copies[i] for i in self.kept for p in self.layers[i].parameters()}
        return ((each, in_layers.get(id(each), 1)) for each in model.parameters())

    def _keep_output(self, layer: Any, inputs: Any, output: Any) -> None:
        if not in_a_backward_pass():  # no layer follows a checkpoint's second pass
            self._latest_output.append(output)

    def _kind(self, index: int) -> Hashable:
        layer, depth = self.layers[index], len(self.layers)
        listed = [v for v in vars(self._config).values() if isinstance(v, list) and len(v) == depth]
        listed = [v for v in listed if v != list(range(depth))]  # "all layers", by their indices
        return (
            tuple(repr(values[index]) for values in listed),
            tuple((name, weight.shape) for name, weight in layer.named_parameters()),
            tuple((type(module), *_settings(module).items()) for module in layer.modules()),
        )


class _Skipped(torch.nn.Module):
    """Returns what the layer before it returned, whatever form a family gives that."""

    def __init__(self, settings: dict[str, Any], latest_output: list[Any]) -> None:
        super().__init__()
        vars(self).update(settings)  # a decoder may choose a mask by its layer's attributes
        self._latest_output = latest_output

    def forward(self, *_: Any, **__: Any) -> Any:
        return self._latest_output[0]


def _settings(module: torch.nn.Module) -> dict[str, Any]:
    """Its plain attributes, except for its own position."""
    return {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, _PLAIN)
        and not name.endswith(("layer_idx", "layer_id", "layer_number"))
    }


def _size(module: torch.nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())
