"""Finds two programs of one launch that touch the same memory with nothing to order them.

One access happens before another if the first program then releases an atomic that the second
acquires, directly or through others. That is tracked with vector clocks. Two atomics never race,
and nor do two stores of the same bits. Two stores of different bits may be harmless too, as when
both mark a split as empty, so those are kept apart for the law to try.
"""

import contextlib
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roofproof.sanitizer.checks.bounds import VERBS, Argument, Bounds
from roofproof.sanitizer.devices import interpreter_is_on
from roofproof.sanitizer.watcher import Access, Addresses, Mask, Program, kernels_line

Clock = dict[Program, int]
"""For each program, the number of its last access that is known to have happened."""

_LOADS = ("load", "atomic load")
_CONFLICTS = {
    "load": ("store", "atomic", "atomic store"),
    "store": tuple(VERBS),
    "atomic": ("load", "store"),
    "atomic load": ("store",),
    "atomic store": ("load", "store"),
}


class _Event(NamedTuple):
    number: int
    program: Program
    clock: Clock
    kind: str
    argument: Argument
    addresses: Addresses
    size: int
    stored: NDArray[Any] | None
    line: str

    def precedes(self, later: "_Event") -> bool:
        return self.program == later.program or later.clock.get(self.program, -1) >= self.number


class Races(Bounds):
    """A merge that relies on the order of the programs looks sound in one order, so use both."""

    inspects = True

    def __init__(self, *, backward: bool) -> None:
        super().__init__()
        self._backward = backward
        self.race: str | None = None  # one of the two accesses is no store
        self.overwrites: dict[int, str] = {}  # both are stores; by allocation
        self.consumed: set[int] = set()  # those allocations, if a later launch read them
        self.synchronizes = False  # it has used an atomic

    def host(self) -> contextlib.AbstractContextManager[Any]:
        if not interpreter_is_on() or "triton" not in sys.modules:
            return super().host()
        from roofproof.sanitizer.interpreter.numbers import rows_alike_in_a_dot

        return rows_alike_in_a_dot.applied()

    def order(self, grid: Program) -> Iterable[Program]:
        forward = [*super().order(grid)]
        return reversed(forward) if self._backward else forward

    @contextlib.contextmanager
    def launch(self) -> Iterator[None]:
        self._count, self._events = 0, defaultdict[int, list[_Event]](list)
        self._clocks, self._released = dict[Program, Clock](), dict[int, Clock]()
        with super().launch():
            yield
        for allocation, events in self._events.items():
            if allocation in self.overwrites and any(each.kind in _LOADS for each in events):
                self.consumed.add(allocation)
            for first, second, address in () if self.race else _conflicts(events):
                if first.kind != "store" or second.kind != "store":
                    self.race = _describe(first, second, address)
                    break
                self.overwrites.setdefault(allocation, _describe(first, second, address))

    def inspect(self, argument: Argument, access: Access, addresses: Addresses, live: Mask) -> None:
        if self.race or not live.any():
            return
        self._count += 1
        self.synchronizes |= access.is_atomic
        touched = addresses[live]
        if access.kind == "atomic store":  # unlike an update, it ends what others released there
            for place in touched.tolist():
                self._released.pop(place, None)
        if access.acquires or access.releases:
            self._synchronize(access, touched.tolist())
        stored = None if access.stored is None else np.broadcast_to(access.stored, live.shape)[live]
        who = self._count, self.program, self._clocks.get(self.program, {})
        event = _Event(*who, access.kind, argument, touched, access.size, stored, kernels_line())
        self._events[argument.allocation.start].append(event)

    def _synchronize(self, access: Access, places: list[int]) -> None:
        """Clocks are never changed in place, so that events and places can share them."""
        own, before = self._clocks.get(self.program, {}), [*map(self._released.get, places)]
        distinct = {id(clock): clock or {} for clock in before}
        if access.acquires:
            own = self._clocks[self.program] = _joined(own, *distinct.values())
        if access.releases:
            own = own | {self.program: self._count}
            after = {key: _joined(own, clock) for key, clock in distinct.items()}
            self._released |= {at: after[id(old)] for at, old in zip(places, before, strict=True)}


def _joined(first: Clock, *others: Clock) -> Clock:
    joined = dict(first)
    for clock in others:
        joined |= {who: number for who, number in clock.items() if number > joined.get(who, -1)}
    return joined


def _conflicts(events: list[_Event]) -> Iterator[tuple[_Event, _Event, int]]:
    """Each access is held against the nearest one of each conflicting kind, on either side."""
    if all(each.kind in _LOADS for each in events):
        return
    grain = min(each.size for each in events)
    cells = [(e.addresses[:, None] + np.arange(0, e.size, grain)).ravel() for e in events]
    written = np.unique(
        np.concatenate([own for own, e in zip(cells, events, strict=True) if e.kind not in _LOADS])
    )
    bits, is_stored = np.zeros(len(written), f"u{grain}"), np.zeros(len(written), bool)
    touches, changes = [], []  # each event's places in `written`, and those that it is judged on
    for event, own in zip(events, cells, strict=True):
        places = np.searchsorted(written, own).clip(max=len(written) - 1)
        touches.append(places[written[places] == own])
        repeats = np.zeros(len(touches[-1]), bool)
        if event.stored is not None:
            new = np.ascontiguousarray(event.stored).view(bits.dtype)
            repeats = is_stored[places] & (bits[places] == new)
            bits[places], is_stored[places] = new, True
        changes.append(touches[-1][~repeats])
    # Going forward, a repeated store is one that a later load may rely on. Going back, it is none.
    for order, marks in ((range(len(events)), touches), (range(len(events))[::-1], changes)):
        nearest = {kind: np.full(len(written), -1) for kind in VERBS}
        for index in (each for each in order if len(touches[each])):
            event, places = events[index], changes[index]
            for kind in _CONFLICTS[event.kind]:
                others = nearest[kind][places]
                for other in np.unique(others[others >= 0]).tolist():
                    first, second = events[min(index, other)], events[max(index, other)]
                    if not first.precedes(second):
                        yield first, second, int(written[places[others == other][0]])
            nearest[event.kind][marks[index]] = index


def _describe(first: _Event, second: _Event, address: int) -> str:
    return (
        f"{second.line}: program {second.program} {VERBS[second.kind]} "
        f"{second.argument.element(address)}, which program {first.program} {VERBS[first.kind]} "
        f"at {first.line}, with no release and acquire between them"
    )
