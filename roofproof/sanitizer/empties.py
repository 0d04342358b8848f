"""Which bytes of the memory from `torch.empty` have been written.

What torch computes from an unwritten element counts as unwritten too.
"""

import dataclasses
import inspect
import math
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from roofproof.sanitizer.element_flow import flow_of
from roofproof.sanitizer.findings import Finding
from roofproof.sanitizer.torch_memory import (
    HostWatcher,
    is_a_view,
    is_an_empty,
    is_its_whole_storage,
    tensors_in,
    unset_flags,
    written_by,
)
from roofproof.sanitizer.watcher import Mask

_aten = torch.ops.aten
# These write only some elements. Each is given with the place of its value among its arguments.
_PARTIAL_WRITES = {
    _aten.index_put_.default: 2,
    _aten.index_copy_.default: 3,
    _aten.index_fill_.int_Scalar: 3,
    _aten.scatter_.src: 3,
    _aten.scatter_.value: 3,
}
_MOST_FOLLOWED_BYTES = 2**26  # of an operand or a result of torch. A larger one counts as written


class Writer(NamedTuple):
    """The kernel that last stored to an allocation, and so may have left a part of it out."""

    store: Finding
    # Where its argument starts in the storage. None in a tensor that torch has computed from that.
    first_byte: int | None = None


class EmptyAllocations(HostWatcher):
    """Keeps a flag for each byte, for as long as its storage lives and may have unwritten ones."""

    def __init__(self) -> None:
        super().__init__()
        self._is_written = weakref.WeakKeyDictionary[torch.UntypedStorage, Mask]()
        self.writers = weakref.WeakKeyDictionary[torch.UntypedStorage, Writer]()

    def flags_of(self, storage: torch.UntypedStorage) -> Mask | None:
        flags = self._is_written.get(storage)
        return flags if flags is not None and flags.size == storage.nbytes() else None

    def forget(self, tensor: torch.Tensor) -> None:
        """All of its storage counts as written from now on."""
        if torch._C._has_storage(tensor):
            self._is_written.pop(tensor.untyped_storage(), None)
            self.writers.pop(tensor.untyped_storage(), None)

    def store_that_left_out(self, tensors: Sequence[torch.Tensor]) -> Finding | None:
        """A kernel's store, with an element of these tensors that it should have written.

        None if one of them is unwritten memory that no kernel has stored to. The host then uses
        that knowingly, as in comparing a cache with its earlier copy.
        """
        stores = []
        for tensor in tensors:
            if (unwritten := self._unwritten_in(tensor)) is None:
                continue
            if (writer := self.writers.get(tensor.untyped_storage())) is None:
                return None
            stores.append(_with_its_element(writer, tensor, unwritten))
        return stores[0] if stores else None

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            self.note(op, args, kwargs, result)
        return result

    def note(self, op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        """Takes in an operation that has run."""
        if is_an_empty(op):
            self._start_to_follow(result)
        elif not self._is_written or self._note_a_flow(op, args, kwargs, result):
            return
        elif op is _aten.resize_.default:
            self._note_a_resize(result.untyped_storage())
        elif op in _PARTIAL_WRITES and args[0].nbytes <= _MOST_FOLLOWED_BYTES:
            self._note_a_partial_write(op, args)
        elif _gives_new_values(op, args):
            for tensor in written_by(op, args, kwargs):
                self._note_a_write(tensor)

    def _start_to_follow(self, tensor: torch.Tensor) -> None:
        if tensor.is_cpu and torch._C._has_storage(tensor):
            storage = tensor.untyped_storage()
            self._is_written[storage] = unset_flags(storage.nbytes())

    def _flags_like(self, tensor: torch.Tensor) -> Mask | None:
        """A view with its shape, and a last axis for the bytes of each element."""
        if not torch._C._has_storage(tensor):
            return None
        if (flags := self.flags_of(tensor.untyped_storage())) is None or not tensor.numel():
            return None
        size = tensor.element_size()
        strides = (*(stride * size for stride in tensor.stride()), 1)
        offset = int(tensor.storage_offset()) * size
        return np.ndarray((*tensor.shape, size), bool, flags, offset, strides)

    def _unwritten_in(self, tensor: torch.Tensor) -> Mask | None:
        """Which of its elements are, or None if none is."""
        flags = self._flags_like(tensor)
        if flags is None or flags.size > _MOST_FOLLOWED_BYTES:
            return None
        if not flags.all():
            return np.asarray(~flags.all(-1))
        if is_its_whole_storage(tensor):
            self.forget(tensor)
        return None

    def _note_a_flow(self, op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> bool:
        """Whether the operation computed from unwritten elements, and its results now say so."""
        if (flow := flow_of(op)) is None:
            return False
        operands = tensors_in(args[1:] if op is _aten.copy_.default else args)
        unwritten = {id(each): self._unwritten_in(each) for each in operands}
        if all(elements is None for elements in unwritten.values()):
            return False
        results = tensors_in([result])
        if not all(map(_can_be_followed, [*operands, *results])):
            return False

        def flags(operand: torch.Tensor) -> torch.Tensor:
            elements = unwritten[id(operand)]
            if elements is None:
                return torch.zeros_like(operand, dtype=torch.bool)
            return torch.as_tensor(elements, device="cpu")

        store, elements = self.store_that_left_out(operands), flow(op, args, kwargs, flags)
        for each in results:
            self._set_unwritten(each, np.from_dlpack(elements), store)
        return True

    def _set_unwritten(self, tensor: torch.Tensor, elements: Any, store: Finding | None) -> None:
        storage = tensor.untyped_storage()
        if self.flags_of(storage) is None and elements.any():
            self._is_written[storage] = np.ones(storage.nbytes(), bool)
        if (flags := self._flags_like(tensor)) is not None:
            flags[...] = ~elements[..., None]
            if store:
                self.writers.setdefault(storage, Writer(store))

    def _note_a_resize(self, storage: torch.UntypedStorage) -> None:
        earlier = self._is_written.get(storage)
        if earlier is not None and earlier.size < storage.nbytes():
            flags = self._is_written[storage] = unset_flags(storage.nbytes())
            flags[: earlier.size] = earlier

    def _note_a_partial_write(self, op: Any, args: Any) -> None:
        """The same operation, on booleans, shows which elements it wrote."""
        if (flags := self._flags_like(args[0])) is None:
            return
        place = _PARTIAL_WRITES[op]
        value = args[place]
        true = torch.ones_like(value, dtype=torch.bool) if torch.is_tensor(value) else True
        written = op(torch.zeros_like(args[0], dtype=torch.bool), *args[1:place], true)
        flags[np.from_dlpack(written).astype(bool)] = True

    def _note_a_write(self, tensor: torch.Tensor) -> None:
        if not torch._C._has_storage(tensor):
            return
        if is_its_whole_storage(tensor):
            self.forget(tensor)
        elif (flags := self._flags_like(tensor)) is not None:
            flags[...] = True


def _can_be_followed(tensor: torch.Tensor) -> bool:
    if not (tensor.is_cpu and torch._C._has_storage(tensor)):
        return False
    return max(tensor.nbytes, tensor.untyped_storage().nbytes()) <= _MOST_FOLLOWED_BYTES


def _with_its_element(writer: Writer, tensor: torch.Tensor, unwritten: Mask) -> Finding:
    if writer.first_byte is None:
        return writer.store
    index = np.unravel_index(unwritten.argmax(), unwritten.shape)
    in_storage = int(tensor.storage_offset()) + int(np.dot(index, tensor.stride()))
    element = in_storage - writer.first_byte // tensor.element_size()
    return dataclasses.replace(writer.store, element=element)


def _gives_new_values(op: Any, args: Any) -> bool:
    """To what it writes. A fill that only poisons a tensor does not."""
    if not op._schema.is_mutable or is_a_view(op):
        return False
    if op is _aten.fill_.Scalar and isinstance(args[1], float) and math.isnan(args[1]):
        # Some suites replace `torch.empty` with a function that fills its result with NaN.
        return inspect.isbuiltin(torch.empty)
    return True
