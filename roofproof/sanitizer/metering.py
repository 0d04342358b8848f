"""Runs a call in full, or gives it up as soon as it is seen to be too large to interpret.

Work is counted as in `budget.py`, so the same calls are given up on every run and machine.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch

from roofproof.sanitizer import budget as costs
from roofproof.sanitizer.findings import Program
from roofproof.sanitizer.gpu.narrow_floats import (
    adds_narrow_floats,
    computed_in_fp32,
    may_add_narrow_floats,
)
from roofproof.sanitizer.host_work import is_a_matrix_product, work_of
from roofproof.sanitizer.schedules import Schedule
from roofproof.sanitizer.torch_memory import HostWatcher, is_a_view, is_an_empty, tensors_in
from roofproof.sanitizer.watcher import every_program

# Only accesses are counted here, so each also stands for the arithmetic around it.
_PER_ACCESS_IN_ALL = 3
_TURNS_TO_TELL = 4
_MOST_IN_AN_OPERATION = 0.3  # of torch. More would take gigabytes, whatever the limit


class TooMuchWork(BaseException):
    """Not an Exception, so that a kernel's own `except Exception` does not swallow it."""


class Meter(Schedule):
    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.spent = 0.0
        self._programs_left = 1

    def spend(self, amount: float) -> None:
        self._expect(amount)
        self.spent += amount

    def works(self, amount: float) -> None:
        self.spend(_PER_ACCESS_IN_ALL * amount)

    def programs(self, grid: Program) -> Iterator[Program]:
        self.spend(costs.PER_LAUNCH)
        started_at, total = self.spent, math.prod(grid)
        self._expect(total * costs.PER_ACCESS)
        for done, program in enumerate(every_program(grid)):
            self._programs_left = total - done
            if done:
                self._expect((self.spent - started_at) / done * self._programs_left)
            self.spend(costs.PER_ACCESS)
            yield program

    def iterations(self, loop: range) -> Iterator[int]:
        started_at = self.spent
        for turn, value in enumerate(loop):
            if turn == _TURNS_TO_TELL:
                # The other programs' loops may be shorter, as under a causal mask.
                programs = max(1, self._programs_left / 2)
                self._expect((self.spent - started_at) / turn * (len(loop) - turn) * programs)
            yield value

    def _expect(self, amount: float) -> None:
        if self.spent + amount > self.limit:
            raise TooMuchWork


class MeteredHost(HostWatcher):
    """Counts torch's operations before they run. `torch.empty` gives NaN or a large integer, and
    16-bit floats are added as a GPU adds them."""

    supports_higher_order_operators = True

    def __init__(self, meter: Meter) -> None:
        super().__init__()
        self.meter = meter
        self.product_types: set[torch.dtype] = set()  # of the operands of its matrix products

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(op, "namespace", None) != "aten" or is_a_view(op):
            return op(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            tensors = tensors_in([*args, *kwargs.values()])
            work = work_of(op)(args, tensors)
            if work > _MOST_IN_AN_OPERATION and self.meter.limit < math.inf:
                raise TooMuchWork
            self.meter.spend(work)
            if is_a_matrix_product(op):
                self.product_types.add(tensors[-1].dtype)
            if may_add_narrow_floats(op) and tensors[0].is_cpu and adds_narrow_floats(op, args):
                return computed_in_fp32(op, args, kwargs)
            result = op(*args, **kwargs)
            if is_an_empty(op) and not result.is_meta:
                result.untyped_storage().fill_(_poison_for(result.dtype))
        return result


def _poison_for(dtype: torch.dtype) -> int:
    """A byte."""
    if dtype == torch.bool:
        return 1
    return 0xFF if dtype.is_floating_point else 0x7F
