"""The memory whose values are void, because sampling left out work that made them."""

import weakref

import torch

from roofproof.sanitizer.byte_flags import ByteFlags
from roofproof.sanitizer.torch_memory import is_its_whole_storage
from roofproof.sanitizer.watcher import Addresses

USES_AN_EARLIER_SAMPLE = "it uses a result of an earlier, sampled test"
_MOST_MENDED_BYTES = 2**26  # of one tensor. A larger one is void if its storage is


class VoidStorages:
    """A storage becomes void as a whole. Bytes that are written afresh are then sound again, so
    that a workspace which one large test has used does not spoil each later one."""

    def __init__(self) -> None:
        self._mended = weakref.WeakKeyDictionary[torch.UntypedStorage, ByteFlags | None]()

    def __bool__(self) -> bool:
        return bool(self._mended)

    def add(self, storage: torch.UntypedStorage) -> None:
        self._mended[storage] = None

    def has_any_in(self, tensor: torch.Tensor) -> bool:
        if not torch._C._has_storage(tensor) or tensor.untyped_storage() not in self._mended:
            return False
        mended = self._mended_in(tensor.untyped_storage())
        return mended is None or tensor.nbytes > _MOST_MENDED_BYTES or not mended.like(tensor).all()

    def has_any_at(self, storage: torch.UntypedStorage, offsets: Addresses, size: int) -> bool:
        if storage not in self._mended:
            return False
        mended = self._mended_in(storage)
        return mended is None or not mended.are_set(offsets, size).all()

    def mend(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        if is_its_whole_storage(tensor):
            self._mended.pop(storage, None)
        elif storage in self._mended and tensor.nbytes <= _MOST_MENDED_BYTES:
            self._to_mend(storage).like(tensor)[...] = True

    def mend_at(self, storage: torch.UntypedStorage, offsets: Addresses, size: int) -> None:
        if storage in self._mended:
            self._to_mend(storage).set(offsets, size)

    def _mended_in(self, storage: torch.UntypedStorage) -> ByteFlags | None:
        mended = self._mended[storage]
        return mended if mended and mended.flags.size == storage.nbytes() else None

    def _to_mend(self, storage: torch.UntypedStorage) -> ByteFlags:
        mended = self._mended[storage] = self._mended_in(storage) or ByteFlags(storage.nbytes())
        return mended
