"""Finds two programs of one launch that touch the same memory with nothing to order them.

The interpreter runs one program at a time, so a race never shows in its results. It is found from
a log of the launch instead. On a GPU, an access by program A is sure to come before one by program
B only if A goes on to release an atomic that B then acquires, directly or through other programs.
Vector clocks track that. The accesses are numbered as they run, and each program has a clock: for
each other program, the number of its last access that is sure to have happened. A release leaves
the program's clock, with its own number added, at the atomic's address, and an acquire merges the
clock that it finds there into the program's own. So A's access 7 comes before B's access exactly
if B's clock then held 7 or more for A. When the launch ends, its log is scanned forward and
backward, and at each address every access is compared with the nearest one of each kind that it
conflicts with. If the clocks do not order such a pair, it is a race.

Two reads never conflict, nor two stores of the same bits, nor two atomics, unless one of them is
atomic only within its program. Two stores of different bits may be harmless too, as when either
value marks a slot as unused, so those are kept apart for the caller to judge. So is a block that
another program relies on, with no barrier between its store and the release: see `barriers.py`.

A program that has discarded the result of each of its atomics, and has polled nothing, would do the
same if it ran first. So its acquires order nothing, though Triton's atomics acquire by default.
Otherwise the clocks describe only the order that ran, so a kernel that uses atomics should also be
run under `schedules.Backward`.
"""

import bisect
import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roofproof.sanitizer.checks.base import Check, TracedAccess
from roofproof.sanitizer.checks.clocks import Clock, VectorClocks
from roofproof.sanitizer.devices import sums_in_any_order
from roofproof.sanitizer.findings import Finding, Program, SourceLine, running_line
from roofproof.sanitizer.tags import Argument
from roofproof.sanitizer.watcher import (
    VERBS,
    Access,
    AccessKind,
    Addresses,
    LaunchRequest,
    running_launch,
)

_Indices = NDArray[np.intp]
_MOST_OWNED_BYTES = 2**30

_CONFLICTS: dict[AccessKind, tuple[AccessKind, ...]] = {
    "load": ("store", "atomic", "atomic store"),
    "store": ("load", "store", "atomic", "atomic load", "atomic store"),
    "atomic": ("load", "store"),
    "atomic load": ("store",),
    "atomic store": ("load", "store"),
}
_AS_PLAIN: dict[AccessKind, AccessKind] = {
    "atomic": "store",
    "atomic load": "load",
    "atomic store": "store",
}


def _kind_of(access: Access) -> AccessKind:
    """An atomic that is local to its program counts as a plain access. PTX orders a volatile load
    as a relaxed atomic one."""
    if access.is_local:
        return _AS_PLAIN[access.kind]
    return "atomic load" if access.kind == "load" and access.may_poll else access.kind


class UnfencedStore(NamedTuple):
    """It is a race, unless the compiler puts a barrier between the two lines."""

    launch: LaunchRequest
    store: SourceLine
    release: SourceLine
    finding: Finding


class _Event(NamedTuple):
    """One access in the log. It leaves out the pointers and masks, which would double its size."""

    number: int
    kernel: str
    program: Program
    clock: Clock
    kind: AccessKind  # as `_kind_of` gives it
    is_local: bool
    writes: bool
    argument: Argument
    first_address: int
    offsets: Addresses  # from that one. Events share them, since most tiles are alike
    size: int
    stored: NDArray[Any] | None
    stores_void: bool
    at: SourceLine

    @property
    def addresses(self) -> Addresses:
        return self.first_address + self.offsets

    @property
    def is_a_plain_store(self) -> bool:
        return self.kind == "store" and not self.is_local

    def happens_before(self, later: "_Event") -> bool:
        return self.program == later.program or later.clock.get(self.program, -1) >= self.number


class Races(Check):
    def __init__(self) -> None:
        super().__init__()
        self.saw_an_atomic = False
        # These are by where the allocation starts, and are not among the findings.
        self.conflicting_stores: dict[int, Finding] = {}
        self.equal_stores: dict[int, Finding] = {}
        self.read_later: set[int] = set()  # a later launch read from it, after those stores
        self.unfenced_stores: dict[tuple[SourceLine, SourceLine], UnfencedStore] = {}
        self._start_a_log()

    def _start_a_log(self) -> None:
        self._accesses = 0
        self._clocks = VectorClocks()
        self._barriers = defaultdict[Program, list[int]](list)  # the accesses before each
        self._scalar_releases: dict[int, SourceLine] = {}  # by the number of the access
        self._offsets: dict[tuple[SourceLine, int], Addresses] = {}  # the latest of each size
        self._log = defaultdict[int, list[_Event]](list)  # by where the allocation starts

    def take_findings(self) -> list[Finding]:
        """With the stores that are otherwise kept apart."""
        stores = [*self.conflicting_stores.values(), *self.equal_stores.values()]
        self.conflicting_stores.clear()
        self.equal_stores.clear()
        self.read_later.clear()
        return super().take_findings() + stores

    def around_call(self) -> contextlib.AbstractContextManager[Any]:
        return sums_in_any_order("cpu")

    @contextlib.contextmanager
    def around_launch(self) -> Iterator[None]:
        try:
            yield
            for allocation, events in self._log.items():
                self._judge(allocation, events)
        finally:
            self._start_a_log()

    def on_access(self, traced: TracedAccess) -> None:
        access = traced.access
        if traced.argument is None or not traced.addresses.size:
            return
        self._accesses += 1
        self.saw_an_atomic |= access.is_atomic
        self._clocks.on_access(traced.program, access)
        # Programs do not signal through a block of float sums, and its clocks would be slow.
        if access.is_atomic and not (access.adds_floats and access.pointers.size > 1):
            self._clocks.synchronize(traced.program, self._accesses, access, traced.addresses)
        if access.releases and access.pointers.size == 1:
            self._scalar_releases[self._accesses] = running_line()
        stored = None
        if access.stored is not None:
            stored = np.broadcast_to(access.stored, traced.mask.shape)[traced.mask]
        at = running_line()
        event = _Event(
            number=self._accesses,
            kernel=traced.launch.kernel,
            program=traced.program,
            clock=self._clocks.of(traced.program),
            kind=_kind_of(access),
            is_local=access.is_local,
            writes=access.writes,
            argument=traced.argument,
            first_address=int(traced.addresses[0]),
            offsets=self._shared_offsets(traced.addresses, at),
            size=access.size,
            stored=stored,
            stores_void=access.value_marks.is_void,
            at=at,
        )
        self._log[traced.argument.allocation.start].append(event)

    def _shared_offsets(self, addresses: Addresses, at: SourceLine) -> Addresses:
        offsets: Addresses = addresses - addresses[0]
        earlier = self._offsets.get((at, offsets.size))
        if earlier is not None and (earlier == offsets).all():
            return earlier
        self._offsets[at, offsets.size] = offsets
        return offsets

    def on_barrier(self, program: Program) -> None:
        self._barriers[program].append(self._accesses)

    def _judge(self, allocation: int, events: list[_Event]) -> None:
        """Reports the allocation's first race, since one cause may give thousands."""
        if allocation in self.conflicting_stores and not all(event.writes for event in events):
            self.read_later.add(allocation)
        if not _may_share_written_memory(events):
            return
        footprints = _footprints(events)
        if footprints.equal_stores:
            self.equal_stores.setdefault(allocation, _equal_stores(*footprints.equal_stores))
        for first, second, address in _conflicts(events, footprints):
            if first.happens_before(second):
                self._note_if_unfenced(first, second, address)
            elif not (first.is_a_plain_store and second.is_a_plain_store):
                self.report(_finding(first, second, address))
                return
            elif allocation not in self.conflicting_stores:
                self.conflicting_stores[allocation] = _finding(first, second, address)

    def _note_if_unfenced(self, first: _Event, second: _Event, address: int) -> None:
        """A release by `first`'s program orders the two."""
        number, launch = second.clock[first.program], running_launch.get()
        release = self._scalar_releases.get(number)
        if not (launch and release and first.is_a_plain_store and first.offsets.size > 1):
            return
        barriers = self._barriers[first.program]
        is_fenced = bisect.bisect_left(barriers, first.number) < bisect.bisect_left(
            barriers, number
        )
        if not is_fenced and (first.at, release) not in self.unfenced_stores:
            why = (
                f"with no barrier before the atomic at {release}, which one thread does. "
                "So nothing is sure to release the other threads' stores: add tl.debug_barrier()"
            )
            finding = _finding(first, second, address, why)
            self.unfenced_stores[first.at, release] = UnfencedStore(
                launch, first.at, release, finding
            )


class _Footprints(NamedTuple):
    """Where each event of one allocation meets the memory that the launch writes.

    Memory is divided into cells as large as the smallest element that any event accesses.
    """

    cells: Addresses  # of every cell that is written, in order
    touched: list[_Indices]  # for each event, the indices in `cells` that it accesses
    judged: list[_Indices]  # the same, less the cells where it stores the bits already stored
    equal_stores: tuple[_Event, _Event, int] | None  # the first such pair that nothing orders


def _may_share_written_memory(events: list[_Event]) -> bool:
    """A quick test that clears most allocations: each written cell is one program's alone."""
    writes = [event for event in events if event.writes]
    if not writes or all(event.kind == "atomic" for event in events):
        return False
    size, allocation = events[0].size, events[0].argument.allocation
    if len(allocation) > _MOST_OWNED_BYTES or any(event.size != size for event in events):
        return True
    numbers: dict[Program, int] = {}
    owners = np.zeros(len(allocation) // size + 1, np.int32)  # only touched pages take memory
    for event in sorted(events, key=lambda event: not event.writes):
        number = numbers.setdefault(event.program, len(numbers) + 1)
        cells = (event.first_address - allocation.start + event.offsets) >> (size.bit_length() - 1)
        found = owners[cells]
        if ((found != 0) & (found != number)).any():
            return True
        if event.writes:
            owners[cells] = number
    return False


def _conflicts(
    events: list[_Event], footprints: _Footprints
) -> Iterator[tuple[_Event, _Event, int]]:
    """Each pair from two programs, in the order in which they ran, and an address of both."""
    forward = range(len(events))
    # A store of unchanged bits counts as a write in the forward scan, since a later load may rely
    # on it. It is ignored in the backward one, since it changes nothing for an earlier access.
    yield from _scan(events, footprints, forward, remembered=footprints.touched)
    yield from _scan(events, footprints, reversed(forward), remembered=footprints.judged)


def _footprints(events: list[_Event]) -> _Footprints:
    cell_size = min(event.size for event in events)
    accessed = [
        (event.addresses[:, None] + np.arange(0, event.size, cell_size)).ravel() for event in events
    ]
    written = [own for own, event in zip(accessed, events, strict=True) if event.writes]
    cells = np.unique(np.concatenate(written))

    bits = np.zeros(len(cells), f"u{cell_size}")  # what the last plain store left in each cell
    stored_by = np.full(len(cells), -1)  # that store's place among the events
    is_void = np.zeros(len(cells), bool)  # so the bits say nothing, and are taken to be equal
    touched, judged, equal_stores = [], [], None
    for place, (event, own) in enumerate(zip(events, accessed, strict=True)):
        indices = np.searchsorted(cells, own).clip(max=len(cells) - 1)
        indices = indices[cells[indices] == own]
        touched.append(indices)
        if event.stored is None:
            judged.append(indices)
            continue
        new_bits = np.ascontiguousarray(event.stored).view(bits.dtype)
        may_be_equal = (bits[indices] == new_bits) | is_void[indices] | event.stores_void
        is_unchanged = (stored_by[indices] >= 0) & may_be_equal
        judged.append(indices[~is_unchanged])
        if equal_stores is None:
            repeated = indices[is_unchanged]
            for earlier, at in zip(*np.unique(stored_by[repeated], return_index=True), strict=True):
                if not events[earlier].happens_before(event):
                    equal_stores = events[earlier], event, int(cells[repeated[at]])
        bits[indices], stored_by[indices], is_void[indices] = new_bits, place, event.stores_void
    return _Footprints(cells, touched, judged, equal_stores)


def _scan(
    events: list[_Event],
    footprints: _Footprints,
    order: Iterable[int],
    remembered: list[_Indices],
) -> Iterator[tuple[_Event, _Event, int]]:
    # For each kind of access and each cell, the event that the scan met there last, or -1.
    nearest = {kind: np.full(len(footprints.cells), -1) for kind in {each.kind for each in events}}
    for index in order:
        event, judged = events[index], footprints.judged[index]
        if not footprints.touched[index].size:
            continue
        for kind in _CONFLICTS[event.kind]:
            if kind not in nearest:
                continue
            rivals = nearest[kind][judged]
            for rival in np.unique(rivals[rivals >= 0]).tolist():
                first, second = events[min(index, rival)], events[max(index, rival)]
                if first.program != second.program:
                    yield first, second, int(footprints.cells[judged[rivals == rival][0]])
        nearest[event.kind][remembered[index]] = index


def _equal_stores(first: _Event, second: _Event, address: int) -> Finding:
    why = "with the same value"
    if first.stores_void or second.stores_void:
        why = "and since the test was sampled, it is not known whether their values differ"
    return dataclasses.replace(_finding(first, second, address, why), kind="equal stores")


def _finding(first: _Event, second: _Event, address: int, why: str | None = None) -> Finding:
    if first.is_local or second.is_local:
        why = why or 'and an atomic with scope="cta" is atomic only within one program'
    are_stores = first.is_a_plain_store and second.is_a_plain_store
    return Finding(
        kind="conflicting stores" if are_stores and not why else "race",
        kernel=second.kernel,
        file=second.at.file,
        line=second.at.line,
        program=second.program,
        tensor=second.argument.name,
        element=second.argument.element_at(address),
        message=(
            f"program {second.program} {VERBS[second.kind]} {second.argument.describe(address)}, "
            f"which program {first.program} {VERBS[first.kind]} at {first.at}, "
            f"{why or 'with no release and acquire between them'}"
        ),
        writes=second.writes,
    )
