"""Runs the torch operations around a test's launches, within its budget.

A test that is sized for a GPU has inputs and a reference that are as much too large as its
launches. So an operation that does not fit the budget is skipped, and gives zeros. They are void,
as is a sampled launch's output, and so is whatever torch computes from them.

A test usually compares its forward pass before it runs the backward one. So that it gets that far,
a question about void values gets the answer that a comparison hopes for: they are equal, and their
error is 0. The test is then reported as sampled, whatever its assertions say.
"""

import contextlib
import functools
import linecache
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any
from unittest import mock

import torch

from roofproof.sanitizer import budget as costs
from roofproof.sanitizer.checks.void import VoidStorages
from roofproof.sanitizer.findings import SourceLine
from roofproof.sanitizer.gpu.narrow_floats import adds_narrow_floats, computed_in_fp32
from roofproof.sanitizer.host_work import expected_work
from roofproof.sanitizer.sampling import Sampling
from roofproof.sanitizer.torch_memory import (
    HostWatcher,
    is_a_view,
    is_an_empty,
    unfilled_results,
    written_by,
    zeros_like_meta,
)

_aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
# Amounts of work, as `Budget` counts it.
_NEVER_SKIPPED = 1e-3
_MOST_FOR_INDICES = 0.5  # integers are computed if at all possible, since addresses depend on them
_OVERWRITES = (_aten.zero_, _aten.fill_, _aten.copy_, _aten.normal_, _aten.uniform_)
_USE_ONLY_SIZES = re.compile(r"new_\w+|\w+_like")
_COMPARES = re.compile("assert|close|compare", re.IGNORECASE)  # in a function's name
_NOT_THE_USERS = ("torch.", "roofproof.", "contextlib")


class HostOperations(HostWatcher):
    supports_higher_order_operators = True  # such as flex attention, which has no `_schema`

    def __init__(self, sampling: Sampling, void: VoidStorages, on_work: Callable[[], None]) -> None:
        super().__init__()
        self._sampling = sampling
        self._void = void
        self._on_work = on_work

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """`tolist` and `numpy` read a tensor without any operation that a mode would see."""

        def noticed(read: Any) -> Callable[..., Any]:
            def method(tensor: torch.Tensor, *arguments: Any, **options: Any) -> Any:
                with torch._C.DisableTorchFunction():
                    if self._is_void(tensor):
                        self._note_a_void_read(tensor)
                return read(tensor, *arguments, **options)

            return method

        tolist, numpy = noticed(torch.Tensor.tolist), noticed(torch.Tensor.numpy)
        with mock.patch.multiple(torch.Tensor, tolist=tolist, numpy=numpy), self:
            yield

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            tensors = _tensors_in([*args, *kwargs.values()])
            is_ours = getattr(op, "namespace", None) == "aten" and not types
            if is_ours and _is_composite(op):  # which reaches a mode only in inference mode
                with self:
                    return op._op_dk(_COMPOSITE, *args, **kwargs)
            if is_ours and is_a_view(op):
                self._sampling.works(costs.PER_TORCH_OPERATION)
                return op(*args, **kwargs)
            if not (is_ours and _are_plain(tensors, kwargs)):
                result = op(*args, **kwargs)
                if any(map(self._is_void, tensors)):
                    self._make_void([result])
                return result
            if is_an_empty(op):
                return self._zeroed(op, args, kwargs, tensors)
            self._on_work()
            return self._computed(op, args, kwargs, tensors)

    def _zeroed(self, op: Any, args: Any, kwargs: Any, tensors: list[torch.Tensor]) -> Any:
        """Recycled memory would make a run depend on what ran before it."""
        if expected_work(op, args, tensors) > _NEVER_SKIPPED and "out" not in kwargs:
            return unfilled_results(op, args, kwargs, zeros_like_meta)
        result = op(*args, **kwargs)
        result.untyped_storage().fill_(0)
        return result

    def _computed(self, op: Any, args: Any, kwargs: Any, tensors: list[torch.Tensor]) -> Any:
        budget = self._sampling.budget
        changed = written_by(op, args, kwargs) if op._schema.is_mutable else []
        is_void = bool(self._void) and self._reads_void(op, tensors)
        if is_void:
            budget.void("it uses a result of an earlier, sampled test")
            if (answer := self._hoped_for(op, args, kwargs)) is not None:
                return answer

        work = expected_work(op, args, tensors)
        result = None
        if work > max(budget.left, _NEVER_SKIPPED):
            result = self._skipped(op, args, kwargs, tensors, work, is_void)
        if result is not None:
            budget.void(f"torch's {op.overloadpacket.__name__} was too large to run")
            is_void, work = True, 4 * costs.PER_TORCH_OPERATION
        elif adds_narrow_floats(op, args):
            result = computed_in_fp32(op, args, kwargs)
        else:
            result = op(*args, **kwargs)
        self._sampling.works(work)

        if is_void:
            self._make_void([result, changed])
        elif op.overloadpacket in _OVERWRITES and _is_its_whole_storage(args[0]):
            self._void.discard(args[0].untyped_storage())
        return result

    def _skipped(
        self,
        op: Any,
        args: Any,
        kwargs: Any,
        inputs: list[torch.Tensor],
        work: float,
        is_void: bool,
    ) -> Any:
        """Its results, or None if it must run after all."""
        try:
            result = unfilled_results(op, args, kwargs, zeros_like_meta)
        except RuntimeError:
            return None
        has_floats = any(each.is_floating_point() for each in _tensors_in([inputs, result]))
        return result if has_floats or is_void or work > _MOST_FOR_INDICES else None

    def _reads_void(self, op: Any, tensors: list[torch.Tensor]) -> bool:
        if _USE_ONLY_SIZES.fullmatch(op.overloadpacket.__name__):
            return False
        return any(map(self._is_void, tensors[op.overloadpacket in _OVERWRITES :]))

    def _hoped_for(self, op: Any, args: Any, kwargs: Any) -> Any:
        """None if the operation is no question about void values."""
        if op in (_aten.equal.default, _aten.allclose.default):
            return True
        if op in (_aten.all.default, _aten.any.default):
            return torch.tensor(op is _aten.all.default, device="cpu")
        if op is not _aten._local_scalar_dense.default:
            return None
        if args[0].dtype == torch.bool:
            return True
        if args[0].is_floating_point():
            return 0.0
        return 0 if self._note_a_void_read(args[0]) else None

    def _note_a_void_read(self, tensor: torch.Tensor) -> bool:
        """Whether it is only compared. Otherwise an integer may become a size or an offset."""
        self._sampling.budget.void("it uses a result of an earlier, sampled test")
        if tensor.is_floating_point() or tensor.dtype == torch.bool:
            return True
        frames = _users_frames()
        if not frames:
            return True
        at = SourceLine(frames[0].f_code.co_filename, frames[0].f_lineno)
        if "assert" in linecache.getline(*at) or any(
            _COMPARES.search(name) and not name.startswith("test")
            for name in (frame.f_code.co_name for frame in frames[:2])
        ):
            return True
        self._sampling.stop(f"{at} reads an integer that sampling has made void")
        return False

    def _is_void(self, tensor: torch.Tensor) -> bool:
        return torch._C._has_storage(tensor) and tensor.untyped_storage() in self._void

    def _make_void(self, values: Sequence[Any]) -> None:
        tensors = filter(torch._C._has_storage, _tensors_in(values))
        self._void.update(each.untyped_storage() for each in tensors)


@functools.cache
def _is_composite(op: Any) -> bool:
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    is_known = torch._C._dispatch_has_kernel(op.name())
    return is_known and has_kernel(_COMPOSITE) and not has_kernel(torch._C.DispatchKey.CPU)


def _tensors_in(values: Sequence[Any]) -> list[torch.Tensor]:
    tensors = []
    for value in values:
        if isinstance(value, torch.Tensor):
            tensors.append(value)
        elif isinstance(value, list | tuple):
            tensors.extend(_tensors_in(value))
    return tensors


def _are_plain(tensors: list[torch.Tensor], kwargs: dict[str, Any]) -> bool:
    """Dense and in the CPU's memory, as the result will be."""
    device, layout = kwargs.get("device"), kwargs.get("layout")
    is_asked_for = (device is None or device.type == "cpu") and layout in (None, torch.strided)
    return is_asked_for and all(each.is_cpu and each.layout == torch.strided for each in tensors)


def _is_its_whole_storage(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()


def _users_frames() -> list[FrameType]:
    """Innermost first."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not str(frame.f_globals.get("__name__")).startswith(_NOT_THE_USERS):
            frames.append(frame)
        frame = frame.f_back
    return frames
