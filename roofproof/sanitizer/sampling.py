"""Runs each launch in full if the test's budget allows it, and otherwise a sample of it.

A launch starts in order. As soon as the work so far shows that the rest will not fit, it goes on
with only the programs at the edges of the grid, their neighbours and a few others. Each long loop
then runs its first three turns and its last two. Most faults show there: a missing mask in the last
program or turn, and a race between two programs that differ on one axis.
"""

import itertools
import math
import random
from collections import Counter
from collections.abc import Iterator

from roofproof.sanitizer import budget as costs
from roofproof.sanitizer.budget import Budget
from roofproof.sanitizer.findings import Program, SourceLine
from roofproof.sanitizer.schedules import Schedule
from roofproof.sanitizer.watcher import every_program, running_kernel

_FIRST_TURNS, _LAST_TURNS = 3, 2
_RANDOM_PROGRAMS = 16
_MOST_LAST_TILES = 3
_WIDE_SAMPLES = 3  # of one kernel in one test. After that, only its first and last programs run
# These are amounts of work, as `Budget` counts it.
_SMALL_LAUNCH = 0.05  # runs in full even when the budget is spent, so that indices stay real
_SMALL_LOOP = 0.01
_FOR_A_SAMPLE = 0.15  # after this much, only the edges still run
_FOR_ALL_SAMPLES = 1.0  # of a test, over its budget
_FOR_A_PROGRAM = 1.0  # of a sample. A loop that cannot be shortened has its program cut off
# The first programs may be the slowest by far, so a launch that seems too large by less goes on.
_DOUBT = 4


class Sampling(Schedule):
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.is_sampling = False  # the running launch
        self.ran_a_program = False
        self.stopped_because: str | None = None
        self.has_misled_the_host = False  # so a void value may be the cause of any later error
        self.has_given_void_arrays = False  # to the host, which may make any tensor of them
        # How often each line of the host has read one, and the work that came before its first.
        self.void_reads: dict[SourceLine, tuple[int, float]] = {}
        self._samples = Counter[str]()  # by kernel
        self._limit = 0.0  # what `budget.spent` may reach in the running launch
        self._grid: Program = ()
        self._last_tiles: list[Program] = []  # the programs that get them, in a persistent kernel
        self._programs_left = 0
        self._program_started_at = 0.0

    def renew(self) -> None:
        self.budget.renew()
        self._samples.clear()
        self.void_reads.clear()
        self.stopped_because = None
        self.has_misled_the_host = False
        self.has_given_void_arrays = False

    def stop(self, reason: str) -> None:
        """No more of this test's launches run, since their sizes may be wrong."""
        self.stopped_because = self.stopped_because or reason

    def works(self, amount: float) -> None:
        self.budget.spent += amount

    def programs(self, grid: Program) -> Iterator[Program]:
        self.is_sampling = bool(self.stopped_because)
        self.ran_a_program = not self.stopped_because and math.prod(grid) > 0
        if not self.ran_a_program:
            return
        self.works(costs.PER_LAUNCH)
        self._grid, self._last_tiles = grid, []
        started_at, allowed = self.budget.spent, max(self.budget.left, _SMALL_LAUNCH)
        self._limit = started_at + allowed
        total = math.prod(grid)
        for done, program in enumerate(every_program(grid)):
            used = self.budget.spent - started_at
            can_tell = used > allowed / 50
            expected = used / max(1, done) * total
            is_too_large = expected > allowed * (1 if used > allowed / _DOUBT else _DOUBT)
            if done and (self.is_sampling or (can_tell and is_too_large)):
                self._start_sampling()
                yield from self._sample(grid, after=program)
                return
            self._programs_left, self._program_started_at = total - done, self.budget.spent
            yield program

    def _sample(self, grid: Program, after: Program) -> Iterator[Program]:
        """The programs before `after` have run."""
        self._samples[running_kernel()] += 1
        edges, others = _edges(grid), _neighbours_and_others(grid)
        if self._samples[running_kernel()] > _WIDE_SAMPLES:
            edges, others = edges[:1], []
        elif self.budget.spent > self.budget.limit + _FOR_ALL_SAMPLES:
            others = others[: len(grid)]
        edges += self._last_tiles
        enough = self.budget.spent + _FOR_A_SAMPLE
        for program in dict.fromkeys([*edges, *others]):
            if program >= after and (program in edges or self.budget.spent < enough):
                self._program_started_at = self.budget.spent
                yield program

    def iterations(self, loop: range) -> Iterator[int]:
        started_at = self.budget.spent
        if (
            self._programs_left == math.prod(self._grid)
            and len(self._last_tiles) < _MOST_LAST_TILES
        ):
            self._last_tiles += _owners_of_the_last_tile(loop, self._grid)
        for turn, value in enumerate(loop):
            if turn >= _FIRST_TURNS and len(loop) - turn > _LAST_TURNS:
                rest = (self.budget.spent - started_at) / turn * (len(loop) - turn)
                in_every_program = rest * max(1, self._programs_left / _DOUBT)
                fits = self.budget.spent + in_every_program <= self._limit
                if rest > _SMALL_LOOP and (self.is_sampling or not fits):
                    self._start_sampling()
                    yield from loop[-_LAST_TURNS:]
                    return
            yield value

    def allows_access(self) -> bool:
        spent = self.budget.spent
        if spent - self._program_started_at < _FOR_A_PROGRAM:
            return True
        if spent > self._limit:
            self._start_sampling()
        return not self.is_sampling

    def _start_sampling(self) -> None:
        self.is_sampling = True
        self.budget.void(f"a launch of {running_kernel()} was sampled")


class Rehearsal(Sampling):
    """Runs the edges of a launch and makes none of its writes, so that the real one can follow."""

    makes_writes = False

    def __init__(self) -> None:
        super().__init__(Budget(0))
        self.is_sampling = True

    def programs(self, grid: Program) -> Iterator[Program]:
        if math.prod(grid):
            for program in dict.fromkeys([(0, 0, 0), *_edges(grid)]):
                self._program_started_at = self.budget.spent
                yield program


def _edges(grid: Program) -> list[Program]:
    """The last program, and the last on each axis alone."""
    last = tuple(size - 1 for size in grid)
    return [last, *(_moved((0, 0, 0), axis, last[axis]) for axis in range(len(grid)))]


def _owners_of_the_last_tile(loop: range, grid: Program) -> Iterator[Program]:
    """A persistent kernel steps through its tiles by the size of the grid, or a multiple of it."""
    for axis, size in enumerate(grid):
        if size > 1 and loop.step > 0 and loop.step % size == 0 and loop.stop > 0:
            yield _moved((0, 0, 0), axis, (loop.stop - 1) // (loop.step // size) % size)


def _neighbours_and_others(grid: Program) -> list[Program]:
    last = tuple(size - 1 for size in grid)
    axes = [axis for axis, size in enumerate(grid) if size > 1]
    below = random.Random(0).randrange
    return [
        *(_moved((0, 0, 0), axis, 1) for axis in axes),
        *(_moved(last, axis, last[axis] - 1) for axis in axes),
        *itertools.product(*((0, index) for index in last)),
        *(tuple(map(below, grid)) for _ in range(_RANDOM_PROGRAMS)),
    ]


def _moved(program: Program, axis: int, index: int) -> Program:
    return (*program[:axis], index, *program[axis + 1 :])
