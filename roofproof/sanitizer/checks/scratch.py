"""Finds a read of memory that came from `torch.empty` and was never written."""

import contextlib
import dataclasses
import inspect
import math
import weakref
from typing import Any

import numpy as np
import torch

from roofproof.sanitizer.findings import Finding, running_line
from roofproof.sanitizer.marks import Marks, Unwritten
from roofproof.sanitizer.torch_memory import HostWatcher, is_an_empty, unset_flags, written_by
from roofproof.sanitizer.tracer import Check, TracedAccess
from roofproof.sanitizer.watcher import Mask

_ALL_WRITTEN = {size: int.from_bytes(b"\1" * size) for size in (1, 2, 4, 8)}


class UnwrittenReads(Check):
    """Keeps a flag for each byte of such memory. A kernel's store sets it, and so does torch's."""

    def __init__(self) -> None:
        super().__init__()
        self.allocations = EmptyAllocations()

    def around_call(self) -> contextlib.AbstractContextManager[Any]:
        return self.allocations

    def on_access(self, traced: TracedAccess) -> None:
        argument, access = traced.argument, traced.access
        if argument is None or (flags := self.allocations.flags_of(argument.storage)) is None:
            return
        # The flags of one element are read and set as one integer.
        whole = np.ndarray(
            (max(0, flags.size - access.size + 1),), f"u{access.size}", flags, 0, (1,)
        )
        offsets = traced.addresses - argument.allocation.start
        if access.reads and not traced.reads_void:
            unwritten = whole[offsets] != _ALL_WRITTEN[access.size]
            if unwritten.any():
                address = int(traced.addresses[unwritten][0])
                what = f"{traced.action()} {argument.describe(address)}, which nothing has written"
                self._on_unwritten(
                    traced, traced.finding("unwritten read", what, address), unwritten
                )
        if access.writes:
            whole[offsets] = _ALL_WRITTEN[access.size]

    def _on_unwritten(self, traced: TracedAccess, read: Finding, unwritten: Mask) -> None:
        """`unwritten` has an element for each of `traced.addresses`."""
        self.report(read)


class UsedUnwrittenReads(UnwrittenReads):
    """Reports such a read only if its value is stored, or decides an address, a mask or a branch.
    It needs the patch `followed_marks`, and `allocations` must be told of torch's operations."""

    def around_call(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def _on_unwritten(self, traced: TracedAccess, read: Finding, unwritten: Mask) -> None:
        if traced.access.writes:  # an atomic has used it already
            self.report(read)
            return
        elements = np.zeros(traced.mask.shape, bool)
        elements[traced.mask] = unwritten
        traced.result_marks.append(Marks(unwritten=Unwritten(elements, read)))

    def on_access(self, traced: TracedAccess) -> None:
        access = traced.access
        for marks, use in (
            (access.value_marks, "is stored"),
            (access.pointer_marks, "is an index"),
        ):
            if marks.unwritten and (marks.unwritten.elements & access.mask).any():
                self._report_use(marks.unwritten, use)
        if access.mask_marks.unwritten:
            self._report_use(access.mask_marks.unwritten, "decides a mask")
        super().on_access(traced)

    def on_branch(self, condition: Marks) -> None:
        if condition.unwritten:
            self._report_use(condition.unwritten, "decides a branch")

    def _report_use(self, unwritten: Unwritten, use: str) -> None:
        message = f"{unwritten.read.message}, and a value from it {use} at {running_line()}"
        self.report(dataclasses.replace(unwritten.read, message=message))


class EmptyAllocations(HostWatcher):
    """Notes what `torch.empty` and its kin allocate, and what torch's operations write there."""

    def __init__(self) -> None:
        super().__init__()
        self._is_written = weakref.WeakKeyDictionary[torch.UntypedStorage, Mask]()

    def flags_of(self, storage: torch.UntypedStorage) -> Mask | None:
        flags = self._is_written.get(storage)
        return flags if flags is not None and flags.size == storage.nbytes() else None

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            self.note(op, args, kwargs, result)
        return result

    def note(self, op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        if is_an_empty(op) and result.is_cpu and torch._C._has_storage(result):
            storage = result.untyped_storage()
            self._is_written[storage] = unset_flags(storage.nbytes())
        elif self._is_written and _writes_values(op) and not _poisons(op, args):
            for tensor in written_by(op, args, kwargs):
                self._mark_written(tensor)

    def _mark_written(self, tensor: torch.Tensor) -> None:
        """The whole view counts as written, even by an operation that wrote only some of it."""
        if not (tensor.numel() and torch._C._has_storage(tensor)):
            return
        storage = tensor.untyped_storage()
        if (is_written := self.flags_of(storage)) is None:
            return
        if tensor.is_contiguous() and tensor.nbytes == storage.nbytes():
            del self._is_written[storage]
            return
        size = tensor.element_size()
        shape = (*tensor.shape, size)
        strides = (*(stride * size for stride in tensor.stride()), 1)
        offset = int(tensor.storage_offset()) * size
        np.ndarray(shape, bool, is_written, offset, strides)[...] = True


def _writes_values(op: Any) -> bool:
    is_mutable = hasattr(op, "_schema") and op._schema.is_mutable
    return bool(is_mutable and torch.Tag.inplace_view not in op.tags)


def _poisons(op: Any, args: Any) -> bool:
    """Some suites replace `torch.empty` with a function that fills its result with NaN."""
    is_a_fill = op is torch.ops.aten.fill_.Scalar and isinstance(args[1], float)
    return is_a_fill and math.isnan(args[1]) and not inspect.isbuiltin(torch.empty)
