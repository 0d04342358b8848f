"""Runs torch's operators on the meta device quickly, and counts their FLOPs by torch's formulas.

Most of torch's meta kernels are Python, and take far longer than the model code that calls them.
"""

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_Layout = tuple[tuple[int, ...], tuple[int, ...], torch.dtype]
_META = torch.device("meta")
_FILLS = ("kaiming_uniform_", "uniform_", "normal_", "constant_", "fill_", "zero_")
_pointwise_dtypes: dict[object, torch.dtype] = {}


class ShapesOnly(TorchDispatchMode):
    """torch works out each distinct call once. A repeat, as in every later layer, is looked up."""

    def __init__(self) -> None:
        super().__init__()
        # It imports Triton, which listing the laws must not do to a user's process.
        from torch.utils.flop_counter import flop_registry

        self.flops = Counter[Any]()  # by operator
        self._formulas = flop_registry
        self._layouts: dict[object, _Layout] = {}
        self._counts: dict[object, int] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and the guard against that slows every call

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        first = args[0] if args else None
        first = first[0] if isinstance(first, list) and first else first
        if not (isinstance(first, torch.Tensor) and first.is_meta):
            return func(*args, **kwargs)
        result = _shortcut_for(func)(self, func, args, kwargs)
        if formula := self._formulas.get(func.overloadpacket):
            if (key := (func, _signature(args))) not in self._counts:
                self._counts[key] = formula(*args, **kwargs, out_val=result)
            self.flops[func.overloadpacket] += self._counts[key]
        return result

    def _run(self, func: Any, args: Any, kwargs: Any) -> Any:
        return func(*args, **kwargs)

    def _product(self, func: Any, args: Any, kwargs: Any) -> Any:
        left, right = args
        if (*left.shape[:-2], left.shape[-1], left.dtype) != (*right.shape[:-1], right.dtype):
            return func(*args, **kwargs)  # for torch's own error
        return torch.empty((*left.shape[:-1], right.shape[-1]), dtype=left.dtype, device=_META)

    def _pointwise(self, func: Any, args: Any, kwargs: Any) -> Any:
        kinds = ((a.dtype, a.dim() > 0) if isinstance(a, torch.Tensor) else type(a) for a in args)
        key = (func, *kinds, *kwargs.items())
        if key not in _pointwise_dtypes:
            _pointwise_dtypes[key] = func(*args, **kwargs).dtype
        shape = torch.broadcast_tensors(*(a for a in args if isinstance(a, torch.Tensor)))[0].shape
        return torch.empty(shape, dtype=_pointwise_dtypes[key], device=_META)

    def _repeatable(self, func: Any, args: Any, kwargs: Any) -> Any:
        key = (func, _signature(args), *kwargs.items())
        if layout := self._layouts.get(key):
            return torch.empty_strided(*layout[:2], dtype=layout[2], device=_META)
        result = func(*args, **kwargs)
        if result.is_meta:
            self._layouts[key] = result.shape, result.stride(), result.dtype
        return result


class NoInitialValues(TorchFunctionMode):
    """Skips the filling of new weights, which have no values on the meta device anyway."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", None) in _FILLS:
            filled = args[0] if args else kwargs["tensor"]
            if filled.is_meta:
                return filled
        return func(*args, **kwargs)


@functools.cache
def _shortcut_for(func: Any) -> Callable[..., Any]:
    schema = func._schema
    if func in (torch.ops.aten.mm.default, torch.ops.aten.bmm.default):
        return ShapesOnly._product
    one_new_tensor = [(str(r.type), r.alias_info) for r in schema.returns] == [("Tensor", None)]
    if schema.is_mutable or not one_new_tensor:
        return ShapesOnly._run
    return ShapesOnly._pointwise if torch.Tag.pointwise in func.tags else ShapesOnly._repeatable


def _signature(value: Any) -> object:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, list | tuple):
        return tuple(map(_signature, value))
    return type(value), value
