"""Tells which tensor a pointer came from.

A pointer argument gets a tag in its top 16 bits, which no address uses. The tag survives any
arithmetic and any cast, so an access is known to be stray even if it lands in another argument.
The tag is taken off again just before memory is touched.
"""

import itertools
import math
import weakref
from typing import TypeVar

import numpy as np
import torch

from roofproof.sanitizer.limits import SimulationLimitError
from roofproof.sanitizer.watcher import Addresses, Mask

UNTAGGED = 0  # the tag of a pointer that the kernel made from a number
_SHIFT = 48
_MOST_TAGS = 2**15 - 1
_MOST_STORED_TAGS = 1024
_Pointers = TypeVar("_Pointers", int, Addresses)

exposed_storages = weakref.WeakValueDictionary[int, torch.UntypedStorage]()
"""Those whose address the host has read, as for a table of pointers. The key is that address."""


def tag_of(pointers: _Pointers) -> _Pointers:
    """Rounds to the nearest tag, so that a large negative offset does not change it."""
    return (pointers + (1 << (_SHIFT - 1))) >> _SHIFT


def tag_bits(tag: _Pointers) -> _Pointers:
    """What the tag adds to an address."""
    return tag << _SHIFT


class Argument:
    """A tensor that was passed to a launch. It is a view of some or all of an allocation."""

    def __init__(self, name: str, tensor: torch.Tensor) -> None:
        self.name = name
        self.tensor = tensor
        self.element_size = tensor.element_size()
        self.storage = storage = tensor.untyped_storage()
        self.allocation = range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())

        # The stride in bytes and the length of each axis that moves the address, innermost first.
        self._axes = sorted(
            (stride * self.element_size, length)
            for stride, length in zip(tensor.stride(), tensor.shape, strict=True)
            if stride and length > 1
        )
        span = self.element_size
        overlaps = False
        for stride, length in self._axes:
            if stride < span:
                overlaps = True
            span += stride * (length - 1)
        self.start = tensor.data_ptr()
        self.end = self.start + span if tensor.numel() else self.start
        elements = math.prod(length for _, length in self._axes)
        # A view whose axes overlap is taken to own all that it spans.
        self.has_gaps = not overlaps and span > elements * self.element_size

    def holds(self, addresses: Addresses) -> Mask:
        """Whether each address lies in an element of the view."""
        held = (self.start <= addresses) & (addresses < self.end)
        if not self.has_gaps:
            return held
        offsets = addresses - self.start
        for stride, length in reversed(self._axes):
            index, offsets = np.divmod(offsets, stride)
            held &= index < length
        return held & (offsets < self.element_size)

    def element_at(self, address: int) -> int:
        return (address - self.start) // self.element_size

    def describe(self, address: int) -> str:
        return f"element {self.element_at(address):,} of `{self.name}`"


class PointerTagger:
    """A tag ends with its launch, unless the kernel stored the pointer for a later one to load."""

    def __init__(self) -> None:
        self._arguments: dict[int, Argument] = {}  # of the running launch
        self._stored: dict[int, Argument] = {}  # the latest, in order
        self._tags_of_storages: dict[int, int] = {}
        self._next_tags = itertools.cycle(range(1, _MOST_TAGS + 1))

    def tagged_pointer(self, argument: Argument) -> int:
        if len(self._arguments) + len(self._stored) >= _MOST_TAGS:
            why = f"one launch reaches over {_MOST_TAGS - _MOST_STORED_TAGS:,} tensors"
            raise SimulationLimitError("many tensors", why)
        tag = next(each for each in self._next_tags if self.argument(each) is None)
        self._arguments[tag] = argument
        return argument.start + tag_bits(tag)

    def keep_any_pointers(self, stored: Addresses) -> None:
        for tag in self._arguments.keys() & set(np.unique(tag_of(stored)).tolist()):
            argument, addresses = self._arguments[tag], stored - tag_bits(tag)
            # A hash may have the same top bits, but it will not point near the tensor.
            if (np.abs(addresses - argument.start) <= len(argument.allocation)).any():
                self._stored[tag] = argument
        while len(self._stored) > _MOST_STORED_TAGS:
            del self._stored[next(iter(self._stored))]

    def end_launch(self) -> None:
        self._arguments.clear()
        self._tags_of_storages.clear()

    def tagged_by_address(self, pointers: Addresses, live: Mask) -> Addresses:
        """Gives each pointer that was made from a number the tag of the storage that it lies in."""
        for start, storage in list(exposed_storages.items()):
            is_inside = live & (start <= pointers) & (pointers < start + storage.nbytes())
            if not is_inside.any():
                continue
            if start not in self._tags_of_storages:
                whole = torch.empty(0, dtype=torch.uint8).set_(storage)
                argument = Argument("a tensor passed by its address", whole)
                self._tags_of_storages[start] = tag_of(self.tagged_pointer(argument))
            bits = tag_bits(self._tags_of_storages[start])
            pointers = np.where(is_inside, pointers + bits, pointers)
        return pointers

    def argument(self, tag: int) -> Argument | None:
        return self._arguments.get(tag) or self._stored.get(tag)
