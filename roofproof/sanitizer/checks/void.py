"""Keeps track of the memory whose values are void, because sampling left out work that made them.

An index that is loaded from such memory may point anywhere, and that is no fault of the kernel. So
the value is marked, and the tracer shows no other check an access that depends on it.
"""

import contextlib
import weakref
from collections.abc import Iterator

import torch

from roofproof.sanitizer.empties import EmptyAllocations
from roofproof.sanitizer.marks import Marks
from roofproof.sanitizer.sampling import Sampling
from roofproof.sanitizer.tags import Argument
from roofproof.sanitizer.tracer import Check, TracedAccess
from roofproof.sanitizer.watcher import Access

VoidStorages = weakref.WeakSet[torch.UntypedStorage]
USES_AN_EARLIER_SAMPLE = "it uses a result of an earlier, sampled test"


class VoidMemory(Check):
    sees_void_accesses = True

    def __init__(
        self,
        storages: VoidStorages,
        sampling: Sampling,
        empties: EmptyAllocations,
    ) -> None:
        super().__init__()
        self._storages = storages
        self._sampling = sampling
        self._empties = empties
        # These are of the running launch, by where the allocation starts.
        self._arguments: list[Argument] = []
        self._accessed: set[int] = set()
        self._written: set[int] = set()
        self._took_a_void_branch = False  # and so may have left out any store, as a sample does

    def reads_void(self, argument: Argument, access: Access) -> bool:
        if access.writes and not self._sampling.makes_writes:  # an atomic that is not made
            return True
        if argument.storage in self._storages:
            self._sampling.budget.void(USES_AN_EARLIER_SAMPLE)
            return True
        return self._sampling.is_sampling and argument.allocation.start in self._written

    def on_argument(self, argument: Argument) -> None:
        self._arguments.append(argument)

    def on_branch(self, condition: Marks) -> None:
        self._took_a_void_branch |= condition.is_void

    def on_access(self, traced: TracedAccess) -> None:
        if traced.argument is None:
            return
        self._accessed.add(traced.argument.allocation.start)
        if traced.access.writes:  # even if it is all masked, since it may not be in other programs
            self._written.add(traced.argument.allocation.start)
            is_void = traced.is_void or traced.access.value_marks.is_void
            if is_void and self._sampling.makes_writes:
                self._storages.add(traced.argument.storage)

    @contextlib.contextmanager
    def around_launch(self) -> Iterator[None]:
        try:
            yield
        finally:
            is_partial = self._sampling.is_sampling or self._took_a_void_branch
            if is_partial and self._sampling.makes_writes:
                self._storages.update(
                    each.storage for each in self._arguments if self._is_spoiled(each)
                )
            self._arguments, self._accessed, self._written = [], set(), set()
            self._took_a_void_branch = False

    def _is_spoiled(self, argument: Argument) -> bool:
        """One that the sample never met may be written by the programs that were left out."""
        if argument.allocation.start in self._accessed:
            return argument.allocation.start in self._written
        is_an_empty = self._empties.flags_of(argument.storage) is not None
        return is_an_empty or not argument.tensor.is_floating_point()
