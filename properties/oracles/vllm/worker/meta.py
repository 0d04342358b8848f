"""Keeps a model on the meta device, where its tensors have sizes and no values."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _ones(tensor: Tensor) -> Tensor:
    return torch.ones_like(tensor, device="cpu")


# Loading checks its scales. They read as all ones: alike, finite and in range.
_ALIKE: list[tuple[list[Any], Callable[[Tensor], Any]]] = [
    ([Tensor.item, Tensor.__float__], lambda _: 1.0),
    ([Tensor.__bool__, torch.equal, torch.allclose], lambda _: True),
    ([Tensor.all, torch.all], lambda _: torch.tensor(True, device="cpu")),
    ([Tensor.any, torch.any], lambda _: torch.tensor(False, device="cpu")),
    ([Tensor.unique, torch.unique], lambda tensor: tensor.new_empty(1)),
    ([Tensor.cpu], _ones),
    ([Tensor.tolist], lambda tensor: _ones(tensor).tolist()),
]
_READINGS = {read: reading for reads, reading in _ALIKE for read in reads}


class MetaForCuda(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        goes_to_the_cpu = func is Tensor.to and args[1:] == ("cpu",)
        if (goes_to_the_cpu or func in _READINGS) and args[0].is_meta:
            return _READINGS[Tensor.cpu if goes_to_the_cpu else func](args[0])
        keywords = {name: _redirected(value) for name, value in (kwargs or {}).items()}
        if type(keywords.get("device")) is int:
            keywords["device"] = "meta"
        return func(*map(_redirected, args), **keywords)


def _redirected(value: Any) -> Any:
    is_cuda = isinstance(value, str | torch.device) and str(value).startswith("cuda")
    return "meta" if is_cuda else value


def held_bytes(model: torch.nn.Module) -> int:
    """Parameters, buffers and plain attributes on the GPU. A storage counts once."""
    attributes = [value for module in model.modules() for value in vars(module).values()]
    tensors = [*model.parameters(), *model.buffers(), *filter(torch.is_tensor, attributes)]
    storages = [tensor.untyped_storage() for tensor in tensors if tensor.is_meta]
    return sum({storage._cdata: storage.nbytes() for storage in storages}.values())
