"""Follows void memory through a launch.

An index that is loaded from such memory may point anywhere, and that is no fault of the kernel. So
the value is marked, and the tracer shows no other check an access that depends on it.
"""

import contextlib
from collections.abc import Iterator

from roofproof.sanitizer.checks.base import Check, TracedAccess
from roofproof.sanitizer.empties import EmptyAllocations
from roofproof.sanitizer.marks import Marks
from roofproof.sanitizer.sampling import Sampling
from roofproof.sanitizer.tags import Argument
from roofproof.sanitizer.void_storages import USES_AN_EARLIER_SAMPLE, VoidStorages
from roofproof.sanitizer.watcher import Access, Addresses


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

    def reads_void(self, argument: Argument, access: Access, addresses: Addresses) -> bool:
        if access.writes and not self._sampling.makes_writes:  # an atomic that is not made
            return True
        offsets = addresses - argument.allocation.start
        if self._storages.has_any_at(argument.storage, offsets, access.size):
            self._sampling.budget.void(USES_AN_EARLIER_SAMPLE)
            return True
        return self._sampling.is_sampling and argument.allocation.start in self._written

    def on_argument(self, argument: Argument) -> None:
        self._arguments.append(argument)

    def on_branch(self, condition: Marks) -> None:
        self._took_a_void_branch |= condition.is_void

    def on_access(self, traced: TracedAccess) -> None:
        argument, access = traced.argument, traced.access
        if argument is None:
            return
        if argument.allocation.start not in self._accessed and argument not in self._arguments:
            self._arguments.append(argument)  # it was passed by its address
        self._accessed.add(argument.allocation.start)
        if not access.writes:
            return
        # Even if it is all masked, since it may not be in other programs.
        self._written.add(argument.allocation.start)
        if not self._sampling.makes_writes:
            return
        if traced.is_void or access.value_marks.is_void:
            self._storages.add(argument.storage)
        elif not access.reads:
            offsets = traced.addresses - argument.allocation.start
            self._storages.mend_at(argument.storage, offsets, access.size)

    @contextlib.contextmanager
    def around_launch(self) -> Iterator[None]:
        try:
            yield
        finally:
            is_partial = self._sampling.is_sampling or self._took_a_void_branch
            if is_partial and self._sampling.makes_writes:
                for argument in filter(self._is_spoiled, self._arguments):
                    self._storages.add(argument.storage)
            self._arguments, self._accessed, self._written = [], set(), set()
            self._took_a_void_branch = False

    def _is_spoiled(self, argument: Argument) -> bool:
        """One that the sample never met may be written by the programs that were left out."""
        if argument.allocation.start in self._accessed:
            return argument.allocation.start in self._written
        is_an_empty = self._empties.of(argument.storage) is not None
        return is_an_empty or not argument.tensor.is_floating_point()
