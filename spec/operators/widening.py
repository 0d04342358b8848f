"""Runs a user's reference in float64, whatever types it names."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# FP8 is left alone: torch cannot compute in it, so a cast to it is part of the operator's meaning.
WIDENED = (torch.float16, torch.bfloat16, torch.float32)
_CASTS = (Tensor.float, Tensor.half, Tensor.bfloat16)
_AUGMENTED = ("__iadd__", "__isub__", "__imul__", "__itruediv__", "__setitem__")


@contextlib.contextmanager
def in_float64(half: torch.dtype) -> Iterator[None]:
    """`half` is the 16-bit type whose bits a reference means, if it views a float's."""
    usual = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Widening(half):
            yield
    finally:
        torch.set_default_dtype(usual)


class _Widening(TorchFunctionMode):
    """Most references say `x.float()`, which would otherwise narrow their widened inputs."""

    def __init__(self, half: torch.dtype) -> None:
        super().__init__()
        self._floats_by_size = {2: half, 4: torch.float32}

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if function in _CASTS:
            return args[0].double()
        if function is Tensor.view and isinstance(args[-1], torch.dtype):
            return self._bits(*args)
        if name == "__get__":
            return function(*args, **kwargs)
        # A tensor that the reference holds from elsewhere is widened too, unless it is written.
        is_in_place = name in _AUGMENTED or (name.endswith("_") and not name.endswith("__"))
        kept = int(is_in_place)
        widened = {key: _widened(value) for key, value in kwargs.items()}
        return function(*args[:kept], *map(_widened, args[kept:]), **widened)

    def _bits(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        if tensor.dtype == torch.float64 and dtype.itemsize in self._floats_by_size:
            tensor = tensor.to(self._floats_by_size[dtype.itemsize])
        return tensor.view(dtype)


def _widened(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.double() if value.dtype in WIDENED else value
    if isinstance(value, torch.dtype):
        return torch.float64 if value in WIDENED else value
    return type(value)(map(_widened, value)) if type(value) in (list, tuple) else value
