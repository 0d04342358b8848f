"""Which bytes of the memory from `torch.empty` have been written.

What torch computes from an unwritten element counts as unwritten too.
"""

import dataclasses
import inspect
import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from roofproof.sanitizer.byte_flags import ByteFlags
from roofproof.sanitizer.findings import Finding
from roofproof.sanitizer.garbage import Run, can_pass_on_garbage, outputs_of, spoiled_elements
from roofproof.sanitizer.torch_memory import (
    HostWatcher,
    is_a_view,
    is_an_empty,
    is_its_whole_storage,
    tensors_in,
    tensors_read_by,
    written_by,
)
from roofproof.sanitizer.watcher import Mask

_aten = torch.ops.aten
# Following takes copies. Past these sizes, what torch reads or writes counts as written.
_MOST_BYTES_OF_A_TENSOR = 2**24
_MOST_BYTES_IN_ALL = 2**27  # that torch reads from one allocation


@dataclasses.dataclass
class Allocation:
    is_written: ByteFlags
    bytes_read: int = 0
    # The last kernel's store to it, or to the tensor that torch computed it from.
    store: Finding | None = None
    first_byte: int | None = None  # of that kernel's argument, if that lies in this allocation


class EmptyAllocations(HostWatcher):
    """Keeps each one for as long as its storage lives and may have unwritten bytes."""

    def __init__(self) -> None:
        super().__init__()
        self._allocations = weakref.WeakKeyDictionary[torch.UntypedStorage, Allocation]()

    def of(self, storage: torch.UntypedStorage) -> Allocation | None:
        allocation = self._allocations.get(storage)
        fits = allocation and allocation.is_written.flags.size == storage.nbytes()
        return allocation if fits else None

    def add(self, tensor: torch.Tensor) -> None:
        if tensor.is_cpu and torch._C._has_storage(tensor):
            storage = tensor.untyped_storage()
            self._allocations[storage] = Allocation(ByteFlags(storage.nbytes()))

    def forget(self, tensor: torch.Tensor) -> None:
        """All of its storage counts as written from now on."""
        if torch._C._has_storage(tensor):
            self._allocations.pop(tensor.untyped_storage(), None)

    def store_that_left_out(self, tensors: Sequence[torch.Tensor]) -> Finding | None:
        """A kernel's store, with an element of these tensors that it should have written.

        None if one of them is unwritten memory that no kernel has stored to. The host then uses
        that knowingly, as in comparing a cache with its earlier copy.
        """
        return self._store_behind(tensors, self.unwritten_in(tensors))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_a_view(op) and op is not _aten.resize_.default:
            return op(*args, **kwargs)
        if op.namespace != "aten":  # it may run the user's own Python, on the simulated GPU
            result = op(*args, **kwargs)
            with torch._C.DisableTorchFunction():
                for tensor in written_by(op, args, kwargs):
                    self._set_written(tensor)
            return result
        with torch._C.DisableTorchFunction():
            result = self.following(op, args, kwargs, lambda args, kwargs: op(*args, **kwargs))
            if is_an_empty(op):
                self.add(result)
        return result

    def following(self, op: Any, args: Any, kwargs: dict[str, Any], run: Run) -> Any:
        """Runs one of torch's own operations that is no view, and notes what it writes."""
        if op is _aten.resize_.default:
            return self._resized(args, kwargs, run)
        if not self._allocations or _only_poisons(op, args):
            return run(args, kwargs)
        operands = tensors_read_by(op, args, kwargs) if can_pass_on_garbage(op) else []
        garbage, spoiled = self.unwritten_in(operands), None
        if garbage and all(map(_can_be_followed, tensors_in([*args, *kwargs.values()]))):
            spoiled = spoiled_elements(op, args, kwargs, run, garbage)
        result = run(args, kwargs)
        if spoiled is not None:
            store = self._store_behind(operands, garbage)
            for tensor, elements in zip(outputs_of(op, args, kwargs, result), spoiled, strict=True):
                self._set_unwritten(tensor, elements, store)
        else:
            for tensor in written_by(op, args, kwargs):
                self._set_written(tensor)
        return result

    def _of_a_tensor(self, tensor: torch.Tensor) -> Allocation | None:
        return self.of(tensor.untyped_storage()) if torch._C._has_storage(tensor) else None

    def unwritten_in(self, tensors: Sequence[torch.Tensor]) -> dict[int, Mask]:
        """The unwritten elements of each one that has some, by its id."""
        unwritten = {}
        for tensor in tensors:
            allocation = self._of_a_tensor(tensor)
            if allocation is None or tensor.nbytes > _MOST_BYTES_OF_A_TENSOR:
                continue
            allocation.bytes_read += tensor.nbytes
            if allocation.bytes_read > _MOST_BYTES_IN_ALL:
                continue
            flags = allocation.is_written.like(tensor)
            if not flags.all():
                unwritten[id(tensor)] = np.asarray(~flags.all(-1))
            elif is_its_whole_storage(tensor):
                self.forget(tensor)
        return unwritten

    def _store_behind(
        self, tensors: Sequence[torch.Tensor], unwritten: dict[int, Mask]
    ) -> Finding | None:
        stores = [
            _store_of(allocation, tensor, unwritten[id(tensor)])
            for tensor in tensors
            if id(tensor) in unwritten and (allocation := self._of_a_tensor(tensor))
        ]
        return stores[0] if stores and all(stores) else None

    def _set_unwritten(self, tensor: torch.Tensor, elements: Mask, store: Finding | None) -> None:
        if not (elements.any() and elements.shape == tensor.shape and _can_be_followed(tensor)):
            self._set_written(tensor)
            return
        if (allocation := self._of_a_tensor(tensor)) is None:
            storage = tensor.untyped_storage()
            if storage.nbytes() > _MOST_BYTES_IN_ALL:
                return
            allocation = self._allocations[storage] = Allocation(ByteFlags(storage.nbytes()))
            allocation.is_written.flags[...] = True
        allocation.is_written.like(tensor)[...] = ~elements[..., None]
        allocation.store = allocation.store or store

    def _set_written(self, tensor: torch.Tensor) -> None:
        if torch._C._has_storage(tensor) and is_its_whole_storage(tensor):
            self.forget(tensor)
        elif allocation := self._of_a_tensor(tensor):
            allocation.is_written.like(tensor)[...] = True

    def _resized(self, args: Any, kwargs: dict[str, Any], run: Run) -> Any:
        tensor = args[0]
        earlier, size = self._of_a_tensor(tensor), tensor.untyped_storage().nbytes()
        result = run(args, kwargs)
        if tensor.untyped_storage().nbytes() > size:
            self.add(tensor)
            if grown := self._of_a_tensor(tensor):
                grown.is_written.flags[:size] = earlier.is_written.flags if earlier else True
        return result


def _can_be_followed(tensor: torch.Tensor) -> bool:
    is_plain = tensor.is_cpu and tensor.layout == torch.strided and torch._C._has_storage(tensor)
    return is_plain and tensor.nbytes <= _MOST_BYTES_OF_A_TENSOR


def _store_of(allocation: Allocation, tensor: torch.Tensor, unwritten: Mask) -> Finding | None:
    """With the first of these elements, counted as the kernel counts them."""
    if allocation.store is None or allocation.first_byte is None:
        return allocation.store
    index = np.unravel_index(unwritten.argmax(), unwritten.shape)
    in_storage = int(tensor.storage_offset()) + int(np.dot(index, tensor.stride()))
    element = in_storage - allocation.first_byte // tensor.element_size()
    return dataclasses.replace(allocation.store, element=element)


def _only_poisons(op: Any, args: Any) -> bool:
    """Some suites replace `torch.empty` with a function that fills its result with NaN."""
    is_a_nan = op is _aten.fill_.Scalar and isinstance(args[1], float) and math.isnan(args[1])
    return is_a_nan and not inspect.isbuiltin(torch.empty)
