"""Counts a call's launches, traffic and arithmetic.

In a batch, requests of one size take the same work, so only one of each size needs to run: the
others' twin. The caller names the tensors whose rows divide by request, and a program is taken to
serve the request whose rows it reads first. If that request is left out, the program is ended
there, and the counts of the twin's programs stand for it.
"""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from roofproof.sanitizer.checks.base import Check, TracedAccess
from roofproof.sanitizer.limits import SimulationLimitError
from roofproof.sanitizer.torch_memory import HostWatcher
from roofproof.sanitizer.watcher import Addresses, EndOfProgram

LINE_BYTES = 128
_GATHERS = ("index", "index_select", "gather", "embedding", "take")
_SCATTERS = ("index_put_", "_index_put_impl_", "index_copy_", "index_add_", "scatter_")
_OVERWRITES = ("copy_", "fill_", "zero_")
_LAUNCH_NOTHING = ("_unsafe_view", "resize_", "record_stream")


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
class ProgramCounts:
    bytes: int = 0
    lines: int = 0
    flops: int = 0


@dataclass
class LaunchCounts:
    name: str = ""
    programs: int = 0
    working_programs: int = 0  # those that compute anything
    bytes: int = 0
    lines: int = 0
    flops: int = 0
    busiest_bytes: int = 0  # of one program

    def add(self, program: ProgramCounts, times: int) -> None:
        """`times` is how many programs this one stands for: 0 if it was left out."""
        self.programs += 1
        if not times:
            return
        if program.flops:
            self.working_programs += times
        self.bytes += times * program.bytes
        self.lines += times * program.lines
        self.flops += times * program.flops
        self.busiest_bytes = max(self.busiest_bytes, program.bytes)


class Sample(NamedTuple):
    twins: Sequence[int]  # for each request, the one that is run in its place
    rows: Sequence[tuple[torch.Tensor, Sequence[int]]]  # a tensor, and where each request starts


class UnevenLaunchError(BaseException):
    """The programs of this launch do not divide by request, so all of them must run."""


class Counts(Check):
    """It may end programs early, so run an `AtomicsLog` beside it and undo that afterwards."""

    def __init__(self, sample: Sample, whole_launches: Collection[int] = ()) -> None:
        """`whole_launches` are not sampled. They are numbered from 1."""
        super().__init__()
        self.triton: list[LaunchCounts] = []
        self.torch = _TorchLaunches()
        self._twins = sample.twins
        self._whole_launches = whole_launches
        self._stands_for = Counter(sample.twins)
        # The address at which each request's rows start, by where their allocation starts.
        self._row_starts = {
            rows.untyped_storage().data_ptr(): rows.data_ptr() + rows[0].nbytes * np.array(starts)
            for rows, starts in sample.rows
        }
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
        leaves_some_out = len(self._stands_for) < len(self._twins)
        self._is_sampling = leaves_some_out and self.launches not in self._whole_launches
        self._programs_serving.clear()
        self._program, self._request = ProgramCounts(), None
        with self.torch.paused():  # the interpreter uses torch too
            yield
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
        allocation = traced.argument.allocation.start
        if self._is_sampling and allocation in self._row_starts:
            self._note_the_request(self._row_starts[allocation], addresses)
        # A GPU's allocations start on a cache line, and a CPU's need not.
        lines = (addresses - allocation) // LINE_BYTES
        after_a_change = lines[1:][lines[1:] != lines[:-1]]  # far fewer, and so quicker to count
        self._program.lines += len({lines.item(0), *after_a_change.tolist()})
        self._program.bytes += addresses.size * traced.access.size

    def _note_the_request(self, row_starts: Addresses, addresses: Addresses) -> None:
        first, last = row_starts.searchsorted([addresses.min(), addresses.max()], "right") - 1
        if first != last or self._request not in (None, first):
            raise UnevenLaunchError
        self._request = int(first)
        if not self._stands_for[self._request]:
            raise EndOfProgram

    def on_arithmetic(self, flops: int) -> None:
        self._program.flops += flops

    def on_program_end(self) -> None:
        self._programs_serving[self._request] += 1
        times = 1 if self._request is None else self._stands_for[self._request]
        self.triton[-1].add(self._program, times)
        self._program, self._request = ProgramCounts(), None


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
            self.launches.append(LaunchCounts(f"torch.{name}", bytes=sum(sizes), lines=lines))
        return result


def _sizes(values: object) -> list[int]:
    return [each.nbytes for each in tree_leaves(values) if isinstance(each, torch.Tensor)]
