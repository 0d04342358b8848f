"""Holds each access to the tensor that its pointer came from.

A pointer argument gets a tag in its top 16 bits, which no address uses. The tag survives any
arithmetic and any cast, so an access is known to be stray even if it lands in another argument.
"""

import contextlib
import ctypes
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from roofproof.sanitizer.limits import WAITS_FOR_ANOTHER, InterpreterLimitError
from roofproof.sanitizer.watcher import Access, Addresses, Mask, Program, Watcher, kernels_line

VERBS = {
    "load": "reads",
    "store": "writes",
    "atomic": "updates",
    "atomic load": "atomically reads",
    "atomic store": "atomically writes",
}
_TAG_SHIFT, _MOST_TAGS = 48, 2**15 - 1
_HALF_A_TAG = 1 << (_TAG_SHIFT - 1)  # added first, so that a negative offset keeps its tag
_MOST_POLLS = 2000


class Argument:
    def __init__(self, name: str, tensor: torch.Tensor) -> None:
        self.name, self.tensor, self.start = name, tensor, tensor.data_ptr()
        storage, size = tensor.untyped_storage(), tensor.element_size()
        self.allocation = range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
        axes = zip(tensor.stride(), tensor.shape, strict=True)
        self._axes = sorted((stride * size, n) for stride, n in axes if stride and n > 1)
        span, overlaps = size, False
        for stride, count in self._axes:
            overlaps |= stride < span
            span += stride * (count - 1)
        self.end = self.start + (span if tensor.numel() else 0)
        self.has_gaps = not overlaps and span > size * np.prod([n for _, n in self._axes])

    def holds(self, addresses: Addresses) -> Mask:
        held = (self.start <= addresses) & (addresses < self.end)
        if not self.has_gaps:
            return held
        offsets = addresses - self.start
        for stride, count in reversed(self._axes):
            index, offsets = np.divmod(offsets, stride)
            held &= index < count
        return held & (offsets < self.tensor.element_size())

    def element(self, address: int) -> str:
        return f"element {(address - self.start) // self.tensor.element_size():,} of `{self.name}`"


@dataclass
class Tuning:
    """Which of a kernel's autotune configs is being judged."""

    turn: int = 0
    most_configs: int = 1
    chosen: dict[str, None] = field(default_factory=dict)


class Bounds(Watcher):
    """An access outside its allocation is left out: a read gives zero, or its `other`."""

    inspects = False  # whether `inspect` is to be called

    def __init__(self) -> None:
        self.launches, self.tuning = 0, Tuning()
        self.program: Program = ()
        self.wild_read: str | None = None  # the first that left its allocation
        self.wild_write: str | None = None
        self._arguments, self._first_of_launch = list[Argument](), 0
        self._polls = Counter[int]()

    def host(self) -> contextlib.AbstractContextManager[Any]:
        """This is entered around the whole call, and so around its torch operations too."""
        return contextlib.nullcontext()

    def inspect(self, argument: Argument, access: Access, addresses: Addresses, live: Mask) -> None:
        """Called before an access through `argument`, for the elements that go ahead."""

    @contextlib.contextmanager
    def launch(self) -> Iterator[None]:
        self.launches, self._first_of_launch = self.launches + 1, len(self._arguments)
        yield

    def pointer_to(self, name: str, tensor: torch.Tensor) -> int:
        if len(self._arguments) == _MOST_TAGS:
            raise InterpreterLimitError(f"one call passes over {_MOST_TAGS:,} tensors to launches")
        self._arguments.append(Argument(name, tensor))
        return tensor.data_ptr() + (len(self._arguments) << _TAG_SHIFT)

    def programs(self, grid: Program) -> Iterator[Program]:
        for program in self.order(grid):
            self.program = program
            self._polls.clear()
            yield program

    def order(self, grid: Program) -> Iterable[Program]:
        return super().programs(grid)

    def autotuned(self, configs: Sequence[Any]) -> Iterator[Any]:
        tuning = self.tuning
        tuning.most_configs = max(tuning.most_configs, len(configs))
        for turn in range(tuning.turn, tuning.turn + len(configs)):
            config = configs[turn % len(configs)]
            shown = config.kwargs | {"num_warps": config.num_warps}
            tuning.chosen[name := ", ".join(f"{k}={v}" for k, v in shown.items())] = None
            yield config
            del tuning.chosen[name]  # it did not compile

    def access(self, access: Access) -> tuple[Addresses, Mask]:
        pointers, live = access.pointers, access.mask
        is_scalar = pointers.size == 1
        low = pointers.item() if is_scalar else int(pointers.min())
        high = low if is_scalar else int(pointers.max())
        if access.may_poll:
            self._count_poll(low)
        tag = (low + _HALF_A_TAG) >> _TAG_SHIFT
        if 0 < tag <= len(self._arguments) and not self.inspects:
            allocation, untag = self._arguments[tag - 1].allocation, tag << _TAG_SHIFT
            if allocation.start <= low - untag and high - untag + access.size <= allocation.stop:
                return pointers - untag, live
        tags = (pointers + _HALF_A_TAG) >> _TAG_SHIFT
        addresses = pointers - (tags << _TAG_SHIFT)
        is_one = tag == (high + _HALF_A_TAG) >> _TAG_SHIFT
        for each in [tag] if is_one else np.unique(tags[live]).tolist():
            own = live if is_one else live & (tags == each)
            if each:  # or else it was made from a number, and nothing is known of it
                live = live & ~self._left_out(each, access, addresses, own)
        return addresses, live

    def _left_out(self, tag: int, access: Access, addresses: Addresses, own: Mask) -> Mask:
        if not 0 < tag <= len(self._arguments):
            wild, message = own, f"{self.doing(access)} a pointer that is in no tensor"
        else:
            argument = self._arguments[tag - 1]
            first, last = argument.allocation.start, argument.allocation.stop - access.size
            wild = own & ((addresses < first) | (addresses > last))
            message = self.describe(argument, access, addresses[wild]) if wild.any() else ""
            if self.inspects:
                self.inspect(argument, access, addresses, own & ~wild)
        if wild.any() and not access.writes:
            self.wild_read = self.wild_read or message
        elif wild.any():
            self.wild_write = self.wild_write or message
        return wild

    def _count_poll(self, pointer: int) -> None:
        self._polls[pointer] += 1
        if self._polls[pointer] > _MOST_POLLS:
            raise InterpreterLimitError(WAITS_FOR_ANOTHER)

    def doing(self, access: Access) -> str:
        return f"{kernels_line()}: program {self.program} {VERBS[access.kind]}"

    def describe(self, argument: Argument, access: Access, strays: Addresses) -> str:
        others = (each for each in self._arguments[self._first_of_launch :] if each is not argument)
        landing = next((each for each in others if each.holds(strays[:1]).all()), None)
        shape, strides = [*argument.tensor.shape], [*argument.tensor.stride()]
        return (
            f"{self.doing(access)} {argument.element(int(strays[0]))}, outside its shape {shape}"
            + (f" with strides {strides}" if argument.has_gaps else "")
            + (f", and inside `{landing.name}`" if landing else "")
        )


class ExactBounds(Bounds):
    """Also finds an access that stays within the allocation, but leaves the view."""

    inspects = True
    _in_allocation: str | None = None

    @property
    def stray(self) -> str | None:
        return self.wild_write or self._in_allocation or self.wild_read

    def inspect(self, argument: Argument, access: Access, addresses: Addresses, live: Mask) -> None:
        first = addresses[live]
        held = argument.holds(first)
        if access.size > argument.tensor.element_size():
            held &= argument.holds(first + (access.size - 1))
        if not (self._in_allocation or held.all()):
            self._in_allocation = self.describe(argument, access, first[~held])


class PartialRun(Bounds):
    """For a watcher that leaves programs out. A kernel may keep counters between calls, which its
    last program resets, so `undo_atomics` must follow."""

    inspects = True

    def __init__(self) -> None:
        super().__init__()
        self._before: dict[int, tuple[Argument, bytes]] = {}  # the argument keeps the memory alive

    def inspect(self, argument: Argument, access: Access, addresses: Addresses, live: Mask) -> None:
        for address in addresses[live].tolist() if access.is_atomic and access.writes else ():
            self._before.setdefault(address, (argument, ctypes.string_at(address, access.size)))

    def undo_atomics(self) -> None:
        for address, (_, before) in reversed(self._before.items()):
            ctypes.memmove(address, before, len(before))
        self._before.clear()
