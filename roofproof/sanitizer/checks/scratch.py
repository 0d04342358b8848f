"""Finds a read of memory that came from `torch.empty` and was never written."""

import contextlib
from typing import Any

import numpy as np
import torch

from roofproof.sanitizer.checks.bounds import Argument, Bounds
from roofproof.sanitizer.torch_memory import HostWatcher
from roofproof.sanitizer.watcher import Access, Addresses, Mask


class _Allocations(HostWatcher):
    def __init__(self) -> None:
        super().__init__()
        self.written: dict[int, Mask] = {}  # by where the allocation starts, for each of its bytes
        self._kept: list[torch.Tensor] = []  # so that no address is used twice

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if "empty" in op.__name__ and isinstance(result, torch.Tensor):
            storage = result.untyped_storage()
            self.written[storage.data_ptr()] = np.zeros(storage.nbytes(), bool)
            self._kept.append(result)
        elif op._schema.is_mutable and torch.Tag.inplace_view not in op.tags:
            given = dict(zip((each.name for each in op._schema.arguments), args, strict=False))
            for each in op._schema.arguments:
                if each.alias_info and each.alias_info.is_write:
                    self._mark((given | (kwargs or {})).get(each.name))
        return result

    def _mark(self, tensor: Any) -> None:
        """The whole view counts as written, even by an operation that wrote only some of it."""
        if isinstance(tensor, list | tuple):
            for each in tensor:
                self._mark(each)
        elif isinstance(tensor, torch.Tensor) and tensor.numel():
            written = self.written.get(tensor.untyped_storage().data_ptr())
            if written is not None:
                size = tensor.element_size()
                strides = (*(each * size for each in tensor.stride()), 1)
                offset = int(tensor.storage_offset()) * size
                np.ndarray((*tensor.shape, size), bool, written, offset, strides)[...] = True


class Scratch(Bounds):
    inspects = True

    def __init__(self) -> None:
        super().__init__()
        self._allocations = _Allocations()
        self.unwritten_read: str | None = None

    def host(self) -> contextlib.AbstractContextManager[Any]:
        return self._allocations

    def inspect(self, argument: Argument, access: Access, addresses: Addresses, live: Mask) -> None:
        written = self._allocations.written.get(argument.allocation.start)
        if written is None or self.unwritten_read:
            return
        first = addresses[live]
        every_byte = (first - argument.allocation.start)[:, None] + np.arange(access.size)
        if access.reads and not (known := written[every_byte].all(1)).all():
            element = argument.element(int(first[~known][0]))
            self.unwritten_read = f"{self.doing(access)} {element}, which nothing has written"
        written[every_byte] = True
