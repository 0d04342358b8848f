"""Counts a call's launches, traffic and arithmetic.

Requests of one size take the same work, so only one of each size needs to run. A program is taken
to serve the request whose queries or page table it reads first. One that serves a request left out
is ended there, and its twin's counts stand for it.
"""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from roofproof.sanitizer.checks.bounds import Argument, PartialRun
from roofproof.sanitizer.limits import InterpreterLimitError
from roofproof.sanitizer.torch_memory import HostWatcher
from roofproof.sanitizer.watcher import Access, Addresses, EndOfProgram, Mask, Program

LINE_BYTES = 128
_GATHERS = ("index", "index_select", "gather", "embedding", "take")
_SCATTERS = ("index_put_", "_index_put_impl_", "index_copy_", "index_add_", "scatter_")
_OVERWRITES = ("copy_", "fill_", "zero_")
_LAUNCH_NOTHING = ("_unsafe_view", "resize_", "record_stream")


@dataclass
class Launch:
    name: str = ""
    programs: int = 0
    working_programs: int = 0  # those that compute anything
    bytes: int = 0
    lines: int = 0
    flops: int = 0
    busiest_bytes: int = 0  # of one program

    def add(self, program: "Launch", times: int) -> None:
        self.working_programs += times * bool(program.flops)
        self.bytes += times * program.bytes
        self.busiest_bytes = max(self.busiest_bytes, program.bytes * bool(times))
        self.lines += times * program.lines
        self.flops += times * program.flops


class Sample(NamedTuple):
    twins: Sequence[int]  # for each request, the one that is run in its place
    rows: Sequence[tuple[torch.Tensor, Sequence[int]]]  # a tensor, and where each request starts


class UnevenLaunchError(BaseException):
    """The programs of this launch do not divide by request, so all of them must run."""


class Counts(PartialRun):
    def __init__(
        self, sample: Sample, whole_launches: Collection[int] = (), too_large: Collection[str] = ()
    ) -> None:
        super().__init__()
        self.triton: list[Launch] = []
        self.configs: dict[str, None] = {}  # the autotune configs that ran
        self.torch = _TorchLaunches()
        self._twins, self._whole_launches = sample.twins, whole_launches
        self._too_large = too_large
        self._copies = Counter(sample.twins)
        self._starts = {
            rows.untyped_storage().data_ptr(): rows.data_ptr() + rows[0].nbytes * np.array(starts)
            for rows, starts in sample.rows
        }

    @contextlib.contextmanager
    def host(self) -> Iterator[None]:
        from roofproof.sanitizer.interpreter.arithmetic import (
            counted_arithmetic,  # it imports Triton
        )

        with counted_arithmetic.applied(), self.torch:
            yield

    @contextlib.contextmanager
    def launch(self) -> Iterator[None]:
        self.triton.append(Launch())
        self._served = Counter[int | None]()
        with super().launch(), self.torch.paused():
            self._is_sampled = (
                len(self._copies) < len(self._twins) and self.launches not in self._whole_launches
            )
            yield
        if any(self._served[own] != self._served[twin] for own, twin in enumerate(self._twins)):
            raise UnevenLaunchError

    def programs(self, grid: Program) -> Iterator[Program]:
        for program in super().programs(grid):
            self._own = Launch()
            self._request: int | None = None
            yield program
            self._served[self._request] += 1
            self.triton[-1].programs += 1
            self.triton[-1].add(
                self._own, 1 if self._request is None else self._copies[self._request]
            )

    def autotuned(self, configs: Sequence[Any]) -> Iterator[Any]:
        for config in (each for each in configs if str(each) not in self._too_large):
            shown = ", ".join(f"{key}={value}" for key, value in config.all_kwargs().items())
            self.configs[shown] = None
            yield config
            del self.configs[shown]  # it did not compile

    def computes(self, flops: int) -> None:
        self._own.flops += flops

    def access(self, access: Access) -> tuple[Addresses, Mask]:
        self._is_counted = False
        allowed = super().access(access)
        if not (self._is_counted or self.wild_read or self.wild_write) and access.mask.any():
            raise InterpreterLimitError(
                "it makes a pointer from a number, so its tensor is unknown"
            )
        return allowed

    def inspect(self, argument: Argument, access: Access, addresses: Addresses, live: Mask) -> None:
        self._is_counted, touched = True, addresses[live]
        if not touched.size:
            return
        if self._is_sampled and argument.allocation.start in self._starts:
            self._serve(self._starts[argument.allocation.start], touched)
        super().inspect(argument, access, addresses, live)
        # A GPU's allocations start on a line, and a CPU's need not.
        lines = (touched - argument.allocation.start) // LINE_BYTES
        self._own.lines += len({lines.item(0), *lines[1:][lines[1:] != lines[:-1]].tolist()})
        self._own.bytes += touched.size * access.size

    def _serve(self, starts: Addresses, touched: Addresses) -> None:
        first, last = starts.searchsorted([touched.min(), touched.max()], "right") - 1
        if first != last or self._request not in (None, first):
            raise UnevenLaunchError
        self._request = int(first)
        if not self._copies[self._request]:
            raise EndOfProgram


class HostCounts(Counts):
    """Runs no program."""

    def order(self, grid: Program) -> Iterable[Program]:
        return ()


class _TorchLaunches(HostWatcher):
    """Each operation that moves data is a launch. It reads and writes each tensor once."""

    def __init__(self) -> None:
        super().__init__()
        self.launches: list[Launch] = []
        self._is_paused = False

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = op(*args, **(kwargs or {})), op.overloadpacket.__name__
        is_free = op.is_view or torch.Tag.inplace_view in op.tags or name in _LAUNCH_NOTHING
        if self._is_paused or is_free or "empty" in name:
            return result
        read, written = _sizes(args), _sizes(result)
        if name in _GATHERS:
            read[0] = sum(written)
        elif name in _SCATTERS:
            read, written = read[1:], read[-1:]
        elif name in _OVERWRITES or name.startswith("new_") or name.endswith("_like"):
            read = read[1:]
        if sizes := [each for each in (*read, *written) if each]:
            lines = sum(-(-each // LINE_BYTES) for each in sizes)
            self.launches.append(Launch(f"torch.{name}", bytes=sum(sizes), lines=lines))
        return result


def _sizes(values: object) -> list[int]:
    return [each.nbytes for each in tree_leaves(values) if isinstance(each, torch.Tensor)]
