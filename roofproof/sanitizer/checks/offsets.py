"""Runs a sample of a production-sized launch, to find a 32-bit offset that wraps.

Only addresses matter here. So a large tensor is mapped and never filled, most programs are left
out, and so is the middle of each loop.
"""

import contextlib
import math
import random
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from roofproof.sanitizer.checks.bounds import VERBS, PartialRun
from roofproof.sanitizer.limits import InterpreterLimitError
from roofproof.sanitizer.torch_memory import HostWatcher, untouched
from roofproof.sanitizer.watcher import Access, Addresses, EndOfProgram, Mask, Program, kernels_line

_LARGE_BYTES, _MOST_INDEX_BYTES = 2**24, 2**29
_PROGRAMS, _SAMPLED_LAUNCHES, _MOST_ACCESSES = 12, 16, 2000


class _UnfilledTensors(HostWatcher):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.is_view or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        may_be_large = "device" in kwargs or "new_" in op.__name__ or "repeat" in op.__name__
        if may_be_large or any(each.nbytes >= _LARGE_BYTES for each in tensors):
            result = _on_the_meta_device(op, args, kwargs)
            if isinstance(result, torch.Tensor) and result.nbytes >= _LARGE_BYTES:
                if result.dtype not in (torch.int32, torch.int64, torch.bool):
                    is_in_place = op._schema.is_mutable
                    return kwargs.get("out", args[0]) if is_in_place else _unfilled(result)
                if result.nbytes > _MOST_INDEX_BYTES:
                    raise InterpreterLimitError(f"it builds indices of {result.nbytes:,} bytes")
        return op(*args, **kwargs)


def _on_the_meta_device(op: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = tree_map_only(torch.Tensor, lambda each: each.to("meta"), (args, kwargs))
    takes_a_device = any(each.name == "device" for each in op._schema.arguments)
    with contextlib.suppress(RuntimeError):  # the size of its result depends on values
        return op(*args, **kwargs | ({"device": "meta"} if takes_a_device else {}))


def _unfilled(like: torch.Tensor) -> torch.Tensor:
    return untouched([like.numel()], like.dtype).as_strided(like.shape, like.stride())


class Offsets(PartialRun):
    def __init__(self) -> None:
        super().__init__()
        self.wrap: str | None = None
        self._accesses = 0

    @contextlib.contextmanager
    def host(self) -> Iterator[None]:
        from roofproof.sanitizer.interpreter.overflow import tracked_overflow  # it imports Triton

        try:
            with tracked_overflow.applied(), _UnfilledTensors():
                yield
        finally:
            self.undo_atomics()

    def order(self, grid: Program) -> Iterator[Program]:
        """The last program, and some that are late on one axis. Many of those may return early."""
        if self.wrap or not math.prod(grid):
            return
        draw = random.Random(0).randrange
        sample = [tuple(n - 1 for n in grid)]
        for number in range(_PROGRAMS if self.launches <= _SAMPLED_LAUNCHES else 0):
            for late in range(len(grid)):
                early = [draw(n) if number % 2 else draw(min(n, 2)) for n in grid]
                from_the_end = number if number < 4 else draw(grid[late]) // 4
                early[late] = max(0, grid[late] - 1 - from_the_end)
                sample.append(tuple(early))
        for program in dict.fromkeys(sample):
            self._accesses = 0
            yield program

    def turns(self, loop: range) -> Iterable[int]:
        return dict.fromkeys([*loop[:1], *loop[-1:]])

    def access(self, access: Access) -> tuple[Addresses, Mask]:
        if access.wrapped_at and not self.wrap:
            self.wrap = (
                f"{access.wrapped_at}: an offset overflows 32 bits, and program {self.program} "
                f"{VERBS[access.kind]} through it at {kernels_line()}"
            )
        self._accesses += 1
        if self.wrap or self._accesses > _MOST_ACCESSES:
            raise EndOfProgram  # a `while` loop cannot be shortened
        return super().access(access)
