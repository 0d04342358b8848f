"""Finds a read of memory that came from `torch.empty` and was never written."""

import contextlib
from typing import Any

import numpy as np
import torch

from roofproof.sanitizer.torch_memory import HostWatcher, written_by
from roofproof.sanitizer.tracer import Check, TracedAccess
from roofproof.sanitizer.watcher import Mask


class UnwrittenReads(Check):
    """Keeps a flag for each byte of such memory. A kernel's store sets it, and so does torch's."""

    def __init__(self) -> None:
        super().__init__()
        self._allocations = _EmptyAllocations()

    def around_call(self) -> contextlib.AbstractContextManager[Any]:
        return self._allocations

    def on_access(self, traced: TracedAccess) -> None:
        argument, addresses = traced.argument, traced.addresses
        if argument is None:
            return
        is_written = self._allocations.is_written.get(argument.allocation.start)
        if is_written is None:
            return
        offsets = (addresses - argument.allocation.start)[:, None] + np.arange(traced.access.size)
        if traced.access.reads:
            unwritten = addresses[~is_written[offsets].all(axis=1)]
            if unwritten.size:
                address = int(unwritten[0])
                what = f"{traced.action()} {argument.describe(address)}, which nothing has written"
                self.report(traced.finding("unwritten read", what, address))
        if traced.access.writes:
            is_written[offsets] = True


class _EmptyAllocations(HostWatcher):
    """Notes what `torch.empty` and its kin allocate, and what torch's operations write there."""

    def __init__(self) -> None:
        super().__init__()
        self.is_written: dict[int, Mask] = {}  # by where the allocation starts
        self._kept_alive: list[torch.Tensor] = []  # so that no address is used twice

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        if "empty" in op.__name__ and isinstance(result, torch.Tensor):
            storage = result.untyped_storage()
            self.is_written[storage.data_ptr()] = np.zeros(storage.nbytes(), bool)
            self._kept_alive.append(result)
        elif op._schema.is_mutable and torch.Tag.inplace_view not in op.tags:
            for tensor in written_by(op, args, kwargs):
                self._mark_written(tensor)
        return result

    def _mark_written(self, tensor: torch.Tensor) -> None:
        """The whole view counts as written, even by an operation that wrote only some of it."""
        is_written = self.is_written.get(tensor.untyped_storage().data_ptr())
        if is_written is None or not tensor.numel():
            return
        size = tensor.element_size()
        shape = (*tensor.shape, size)
        strides = (*(stride * size for stride in tensor.stride()), 1)
        offset = int(tensor.storage_offset()) * size
        np.ndarray(shape, bool, is_written, offset, strides)[...] = True
