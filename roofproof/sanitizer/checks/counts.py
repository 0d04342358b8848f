"""Counts a call's launches, traffic and arithmetic.

In a batch, requests of one size take the same work, so only one of each size needs to run: the
others' twin. The caller names the tensors whose rows divide by request, and a program is taken to
serve the request whose rows it reads first. If that request is left out, the program is ended
there, and the counts of the twin's programs stand for it.
"""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from roofproof.sanitizer.checks.base import Check, TracedAccess
from roofproof.sanitizer.findings import SourceLine, running_host_line, running_line
from roofproof.sanitizer.gpu.graphs import is_replaying
from roofproof.sanitizer.limits import SimulationLimitError
from roofproof.sanitizer.tags import Argument
from roofproof.sanitizer.torch_memory import HostWatcher
from roofproof.sanitizer.watcher import Addresses, EndOfProgram, Mask

LINE_BYTES = 128
SECTOR_BYTES = 32  # the least that a GPU fetches from its memory
_GATHERS = ("index", "index_select", "gather", "embedding", "take")
_SCATTERS = ("index_put_", "_index_put_impl_", "index_copy_", "index_add_", "scatter_")
_OVERWRITES = ("copy_", "fill_", "zero_")
_LAUNCH_NOTHING = ("_unsafe_view", "resize_", "record_stream")

DroppedLoads = Mapping[int, Collection[SourceLine]]
"""The lines whose loads the compiler drops, so that they are not counted, by launch from 1."""
NONE_DROPPED: DroppedLoads = {}


class LaunchCounter(Check):
    """Counts only the Triton launches, which costs nothing."""

    needs_every_access = False

    def __init__(self) -> None:
        super().__init__()
        self.launches = 0

    def around_launch(self) -> contextlib.AbstractContextManager[Any]:
        self.launches += 1
        return contextlib.nullcontext()


@dataclass
class Tally:
    """What one line of source, or one program, asks of the GPU."""

    bytes: int = 0
    lines: int = 0
    flops: int = 0

    def add(self, other: "Tally", times: int = 1) -> None:
        self.bytes += times * other.bytes
        self.lines += times * other.lines
        self.flops += times * other.flops


@dataclass
class ProgramCounts:
    by_source: defaultdict[SourceLine, Tally] = field(default_factory=lambda: defaultdict(Tally))
    flops_by_bits: Counter[int] = field(default_factory=Counter)
    accesses: int = 0
    sectors: list[tuple[Argument, Addresses]] = field(default_factory=list)  # of each access


@dataclass
class LaunchCounts(Tally):
    """Made as the launch is, so that it can note where that comes from."""

    name: str = ""
    source: SourceLine = field(default_factory=running_host_line)
    is_replayed: bool = field(default_factory=is_replaying.get)  # by a CUDA graph
    programs: int = 0
    working_programs: int = 0  # those that compute anything
    fresh_bytes: int = 0  # of the sectors that it is the first of the call's launches to touch
    busiest_bytes: int = 0  # of one program
    busiest_by_source: Mapping[SourceLine, Tally] = field(default_factory=dict)
    most_accesses: int = 0  # of one program
    by_source: defaultdict[SourceLine, Tally] = field(default_factory=lambda: defaultdict(Tally))
    # By the width of a matrix product's operands. Other arithmetic is under 0.
    flops_by_bits: Counter[int] = field(default_factory=Counter)

    def add_program(self, program: ProgramCounts, times: int) -> None:
        """`times` is how many programs this one stands for."""
        total = Tally()
        for source, tally in program.by_source.items():
            total.add(tally)
            self.by_source[source].add(tally, times)
        self.add(total, times)
        if total.flops:
            self.working_programs += times
        for bits, flops in program.flops_by_bits.items():
            self.flops_by_bits[bits] += times * flops
        if total.bytes > self.busiest_bytes:
            self.busiest_bytes, self.busiest_by_source = total.bytes, program.by_source
        self.most_accesses = max(self.most_accesses, program.accesses)


class _Footprint:
    """The memory that a call touches, each sector once: what no cache could spare it."""

    def __init__(self) -> None:
        self._is_touched: dict[range, Mask] = {}  # by allocation, and then by sector
        self._sectors = Counter[range]()
        self._kept: list[Argument] = []  # so that no later tensor gets the same addresses

    @property
    def bytes(self) -> int:
        # Each request's share of a tensor that they all read would add up to more than the tensor.
        return sum(min(SECTOR_BYTES * n, len(each)) for each, n in self._sectors.items())

    def add_program(self, program: ProgramCounts, times: int) -> None:
        for argument, sectors in program.sectors:
            allocation = argument.allocation
            if allocation not in self._is_touched:
                self._kept.append(argument)
                self._is_touched[allocation] = np.zeros(len(allocation) // SECTOR_BYTES + 1, bool)
            is_touched = self._is_touched[allocation]
            self._sectors[allocation] += times * (sectors.size - int(is_touched[sectors].sum()))
            is_touched[sectors] = True


class Sample(NamedTuple):
    twins: Sequence[int]  # for each request, the one that is run in its place
    rows: Sequence[tuple[torch.Tensor, Sequence[int]]]  # a tensor, and where each request starts


class UnevenLaunchError(BaseException):
    """The programs of this launch do not divide by request, so all of them must run."""


class Counts(Check):
    """It may end programs early, so run an `AtomicsLog` beside it and undo that afterwards."""

    def __init__(
        self,
        sample: Sample,
        whole_launches: Collection[int] = (),
        dropped_loads: DroppedLoads = NONE_DROPPED,
    ) -> None:
        """`whole_launches` are not sampled. They are numbered from 1."""
        super().__init__()
        self.triton: list[LaunchCounts] = []
        self.torch = _TorchLaunches()
        self._twins = sample.twins
        self._whole_launches = whole_launches
        self._dropped_loads = dropped_loads
        self._stands_for = Counter(sample.twins)
        # The address at which each request's rows start, by where their allocation starts.
        self._row_starts = {
            rows.untyped_storage().data_ptr(): rows.data_ptr() + rows[0].nbytes * np.array(starts)
            for rows, starts in sample.rows
        }
        self._footprint = _Footprint()
        self._is_sampling = False
        self._programs_serving = Counter[int | None]()  # by request
        self._program = ProgramCounts()
        self._request: int | None = None  # that the running program serves, if that is known

    @property
    def launches(self) -> int:
        return len(self.triton)

    @contextlib.contextmanager
    def around_call(self) -> Iterator[None]:
        from roofproof.sanitizer.interpreter.arithmetic import counted_arithmetic  # imports Triton

        with counted_arithmetic.applied(), self.torch:
            yield

    @contextlib.contextmanager
    def around_launch(self) -> Iterator[None]:
        self.triton.append(LaunchCounts())
        touched_before = self._footprint.bytes
        leaves_some_out = len(self._stands_for) < len(self._twins)
        self._is_sampling = leaves_some_out and self.launches not in self._whole_launches
        self._programs_serving.clear()
        self._program, self._request = ProgramCounts(), None
        with self.torch.paused():  # the interpreter uses torch too
            yield
        self.triton[-1].fresh_bytes = self._footprint.bytes - touched_before
        for request, twin in enumerate(self._twins):
            if self._programs_serving[request] != self._programs_serving[twin]:
                raise UnevenLaunchError

    def on_access(self, traced: TracedAccess) -> None:
        addresses = traced.addresses
        if not addresses.size:
            return
        if traced.argument is None:
            raise SimulationLimitError(
                "a pointer from a number",
                "it makes a pointer from a number, so its tensor is unknown",
            )
        allocation = traced.argument.allocation
        if self._is_sampling and allocation.start in self._row_starts:
            self._note_the_request(self._row_starts[allocation.start], addresses)
        line = running_line()
        if traced.access.kind == "load" and line in self._dropped_loads.get(self.launches, ()):
            return
        # A GPU's allocations start on a cache line, and a CPU's need not.
        sectors = _distinct((addresses - allocation.start) // SECTOR_BYTES)
        tally = self._program.by_source[line]
        tally.lines += _without_repeats(sectors // (LINE_BYTES // SECTOR_BYTES)).size
        tally.bytes += addresses.size * traced.access.size
        self._program.accesses += 1
        self._program.sectors.append((traced.argument, sectors))

    def _note_the_request(self, row_starts: Addresses, addresses: Addresses) -> None:
        first, last = row_starts.searchsorted([addresses.min(), addresses.max()], "right") - 1
        if first != last or self._request not in (None, first):
            raise UnevenLaunchError
        self._request = int(first)
        if not self._stands_for[self._request]:
            raise EndOfProgram

    def on_arithmetic(self, flops: int, product_bits: int) -> None:
        if flops:
            self._program.by_source[running_line()].flops += flops
            self._program.flops_by_bits[product_bits] += flops

    def on_program_end(self) -> None:
        self._programs_serving[self._request] += 1
        times = 1 if self._request is None else self._stands_for[self._request]
        self.triton[-1].programs += 1
        if times:
            self.triton[-1].add_program(self._program, times)
            self._footprint.add_program(self._program, times)
        self._program, self._request = ProgramCounts(), None


def _distinct(values: Addresses) -> Addresses:
    """As `np.unique`, but quicker where most values repeat their neighbour."""
    return _without_repeats(np.sort(_without_repeats(values)))


def _without_repeats(values: Addresses) -> Addresses:
    is_new = np.ones(values.size, bool)
    np.not_equal(values[1:], values[:-1], out=is_new[1:])
    return values[is_new]


class _TorchLaunches(HostWatcher):
    """Each operation that moves data is a launch. It reads and writes each tensor once."""

    def __init__(self) -> None:
        super().__init__()
        self.launches: list[LaunchCounts] = []
        self._is_paused = False

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        name = op.overloadpacket.__name__
        is_free = op.is_view or torch.Tag.inplace_view in op.tags or name in _LAUNCH_NOTHING
        if self._is_paused or is_free or "empty" in name:
            return result
        read, written = _sizes(args), _sizes(result)
        if name in _GATHERS:  # it reads only as much of its source as it returns
            read[0] = sum(written)
        elif name in _SCATTERS:  # it writes only as much of its target as it is given
            read, written = read[1:], read[-1:]
        elif name in _OVERWRITES or name.startswith("new_") or name.endswith("_like"):
            read = read[1:]
        sizes = read + written
        if any(sizes):
            lines = sum(-(-size // LINE_BYTES) for size in sizes)
            launch = LaunchCounts(sum(sizes), lines, name=f"torch.{name}")
            launch.by_source[launch.source].add(launch)
            self.launches.append(launch)
        return result


def _sizes(values: object) -> list[int]:
    return [each.nbytes for each in tree_leaves(values) if isinstance(each, torch.Tensor)]
