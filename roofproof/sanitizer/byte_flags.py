"""A flag for each byte of a storage, as torch's tensors and a kernel's accesses see them."""

from typing import Any

import numpy as np
import torch

from roofproof.sanitizer.torch_memory import unset_flags
from roofproof.sanitizer.watcher import Addresses, Mask

_ALL_SET = {size: int.from_bytes(b"\1" * size) for size in (1, 2, 4, 8)}


class ByteFlags:
    """They start unset. They hold no reference to the storage."""

    def __init__(self, size: int) -> None:
        self.flags = unset_flags(size)

    def like(self, tensor: torch.Tensor) -> Mask:
        """A view with its shape, and a last axis for the bytes of each element."""
        size = tensor.element_size()
        if not tensor.numel():
            return np.zeros((*tensor.shape, size), bool)
        strides = (*(stride * size for stride in tensor.stride()), 1)
        offset = int(tensor.storage_offset()) * size
        return np.ndarray((*tensor.shape, size), bool, self.flags, offset, strides)

    def are_set(self, offsets: Addresses, size: int) -> Mask:
        """For each element of `size` bytes, whether all of its flags are."""
        return np.asarray(self._as_integers(size)[offsets] == _ALL_SET[size])

    def set(self, offsets: Addresses, size: int, *, to: bool = True) -> None:
        self._as_integers(size)[offsets] = _ALL_SET[size] * to

    def _as_integers(self, size: int) -> Any:
        """One starts at each byte, so that an element's flags are read and set at once."""
        return np.ndarray((max(0, self.flags.size - size + 1),), f"u{size}", self.flags, 0, (1,))
