"""A model as one rank holds it: split by tensor parallelism, in its weight format."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from roofproof.impl.families import read_model
from roofproof.impl.formats.layouts import Layout
from roofproof.impl.formats.reading import WeightFormat, weight_format
from roofproof.impl.model import Layer, Model, Tensor
from roofproof.spec.errors import SplitError
from roofproof.spec.questions import Config


class Served(NamedTuple):
    model: Model
    format: WeightFormat

    def split(self, ranks: int) -> "Served":
        """Raises SplitError for a split that cannot run."""
        shard = self.model.split(ranks)
        layout = self.format.layout
        # MXFP4's kernel pads each rank's part to whole blocks, so any cut can run.
        if isinstance(layout, Layout) and ranks > 1 and not self.format.is_mxfp4:
            for layer in dict(self.model.runs):
                self._check_blocks_stay_whole(layer, ranks, layout)
        return Served(shard, self.format)

    def total_bytes(self, copies: Callable[[Tensor], int]) -> int:
        ends = self.model.before + self.model.after
        return sum(self.layer_bytes(copies)) + self.bytes(ends, copies)

    def layer_bytes(self, copies: Callable[[Tensor], int]) -> list[int]:
        """Each layer's weights, counting `copies` of each tensor."""
        layers = [layer for layer, repeats in self.model.runs for _ in range(repeats)]
        tensors = {layer: [*layer.tensors(self.model.hidden)] for layer in dict(self.model.runs)}
        if self.format.excluded.by_layer:
            return [self.bytes(tensors[layer], copies, i) for i, layer in enumerate(layers)]
        sizes = {layer: self.bytes(own, copies, 0) for layer, own in tensors.items()}
        return [sizes[layer] for layer in layers]

    def bytes(
        self, tensors: Iterable[Tensor], copies: Callable[[Tensor], int], layer: int | None = None
    ) -> int:
        return sum(self.format.bits(tensor, layer) * copies(tensor) for tensor in tensors) // 8

    def _check_blocks_stay_whole(self, layer: Layer, ranks: int, layout: Layout) -> None:
        hidden, blocks = self.model.hidden, (layout.block_outputs or 1, layout.block_inputs or 1)
        for whole, part in zip(
            layer.tensors(hidden), layer.split(ranks).tensors(hidden), strict=True
        ):
            sides = zip(whole.shape, part.shape, blocks, strict=False)
            cut = any(was != now and now % block for was, now, block in sides)
            if cut and self.format.quantizes(whole, self.model.depth // 2):
                raise SplitError(
                    f"tp {ranks} cannot run: it cuts {whole.name}'s quantization blocks"
                )


def as_served(config: Config, bits: int | None, quant: str | None) -> Served:
    model = read_model(config)
    if model.tied_by_default:  # a departure from transformers: see impl/known_failures.toml
        model = model.untied()
    return Served(model, weight_format(config, model, bits, quant))


def stored(tensor: Tensor) -> int:
    return tensor.copies


def stored_bytes(config: Config) -> int:
    """The language model's weights in the format that its config gives, or else at 16 bits."""
    return as_served(config, None, None).total_bytes(stored)
