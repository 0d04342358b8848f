"""Which bytes of the memory from `torch.empty` have been written."""

import inspect
import math
import weakref
from typing import Any

import numpy as np
import torch

from roofproof.sanitizer.torch_memory import (
    HostWatcher,
    is_an_empty,
    is_its_whole_storage,
    unset_flags,
    written_by,
)
from roofproof.sanitizer.watcher import Mask

_aten = torch.ops.aten
COPIES = (_aten.clone.default, _aten._to_copy.default)
# These write only some elements. Each is given with the place of its value among its arguments.
_PARTIAL_WRITES = {
    _aten.index_put_.default: 2,
    _aten.index_copy_.default: 3,
    _aten.index_fill_.int_Scalar: 3,
    _aten.masked_fill_.Scalar: 2,
    _aten.scatter_.src: 3,
    _aten.scatter_.value: 3,
}
_MOST_FOLLOWED_BYTES = 2**26  # of a copy or a partial write. A larger one counts as written


class EmptyAllocations(HostWatcher):
    """Keeps a flag for each byte, for as long as its storage lives and may have unwritten ones."""

    def __init__(self) -> None:
        super().__init__()
        self._is_written = weakref.WeakKeyDictionary[torch.UntypedStorage, Mask]()

    def flags_of(self, storage: torch.UntypedStorage) -> Mask | None:
        flags = self._is_written.get(storage)
        return flags if flags is not None and flags.size == storage.nbytes() else None

    def forget(self, tensor: torch.Tensor) -> None:
        """All of its storage counts as written from now on."""
        if torch._C._has_storage(tensor):
            self._is_written.pop(tensor.untyped_storage(), None)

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
        elif not self._is_written:
            return
        elif op in COPIES:
            self._note_a_copy(args[0], result)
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
        if not (tensor.numel() and torch._C._has_storage(tensor)):
            return None
        if (flags := self.flags_of(tensor.untyped_storage())) is None:
            return None
        size = tensor.element_size()
        strides = (*(stride * size for stride in tensor.stride()), 1)
        offset = int(tensor.storage_offset()) * size
        return np.ndarray((*tensor.shape, size), bool, flags, offset, strides)

    def _note_a_copy(self, source: torch.Tensor, copy: torch.Tensor) -> None:
        flags = self._flags_like(source)
        if flags is None or flags.size > _MOST_FOLLOWED_BYTES or flags.all():
            return
        self._start_to_follow(copy)
        if (copied := self._flags_like(copy)) is not None:
            copied[...] = flags.all(-1, keepdims=True)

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
        if (flags := self._flags_like(tensor)) is None:
            return
        if is_its_whole_storage(tensor):
            self.forget(tensor)
        else:
            flags[...] = True


def _gives_new_values(op: Any, args: Any) -> bool:
    """To what it writes. `x += 1` does not, and nor does a fill that only poisons `x`."""
    if not op._schema.is_mutable or torch.Tag.inplace_view in op.tags:
        return False
    if op is _aten.fill_.Scalar and isinstance(args[1], float) and math.isnan(args[1]):
        # Some suites replace `torch.empty` with a function that fills its result with NaN.
        return inspect.isbuiltin(torch.empty)
    return op.overloadpacket not in (_aten.add_, _aten.sub_, _aten.mul_, _aten.div_)
