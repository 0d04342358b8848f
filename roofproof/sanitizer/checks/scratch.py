"""Finds a read of memory that came from `torch.empty` and was never written."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from roofproof.sanitizer.checks.base import Check, TracedAccess
from roofproof.sanitizer.empties import EmptyAllocations
from roofproof.sanitizer.findings import Finding, SourceLine, running_line, users_frames
from roofproof.sanitizer.marks import Marks, Unwritten
from roofproof.sanitizer.tags import Argument
from roofproof.sanitizer.void_storages import VoidStorages
from roofproof.sanitizer.watcher import Mask


class UnwrittenReads(Check):
    """A kernel's store writes such memory, and so does one of torch's operations."""

    def __init__(self) -> None:
        super().__init__()
        self.allocations = EmptyAllocations()

    def around_call(self) -> contextlib.AbstractContextManager[Any]:
        return self.allocations

    def on_access(self, traced: TracedAccess) -> None:
        argument, access = traced.argument, traced.access
        if argument is None or (allocation := self.allocations.of(argument.storage)) is None:
            return
        offsets = traced.addresses - argument.allocation.start
        if access.reads and not traced.reads_void:
            unwritten = ~allocation.is_written.are_set(offsets, access.size)
            if unwritten.any():
                self._on_unwritten(traced, _unwritten_read(traced, argument, unwritten), unwritten)
        if access.writes:
            allocation.is_written.set(offsets, access.size)

    def _on_unwritten(self, traced: TracedAccess, read: Finding, unwritten: Mask) -> None:
        """`unwritten` has an element for each of `traced.addresses`."""
        self.report(read)


class UsedUnwrittenReads(UnwrittenReads):
    """Reports such a read only if its value is stored, or decides an address, a mask or a branch.
    It needs the patch `followed_marks`, and `allocations` must be told of torch's operations."""

    def around_call(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def _on_unwritten(self, traced: TracedAccess, read: Finding, unwritten: Mask) -> None:
        if traced.access.writes:  # an atomic has used it already
            self.report(read)
            return
        elements = np.zeros(traced.mask.shape, bool)
        elements[traced.mask] = unwritten
        copied_from = traced.argument.allocation.start if traced.argument else None
        traced.result_marks.append(Marks(unwritten=Unwritten(elements, read, copied_from)))

    def on_access(self, traced: TracedAccess) -> None:
        access = traced.access
        index, stored = access.pointer_marks.unwritten, access.value_marks.unwritten
        if index and (index.elements & access.mask).any():
            self._report_use(index, "is an index")
        if access.mask_marks.unwritten:
            self._report_use(access.mask_marks.unwritten, "decides a mask")
        super().on_access(traced)
        is_stored = stored and (stored.elements & access.mask).any()
        if stored and is_stored and not self._note_a_move(traced, stored):
            self._report_use(stored, "is stored")

    def _note_a_move(self, traced: TracedAccess, stored: Unwritten) -> bool:
        """Whether the values only move within their allocation, as in a copy of a partly filled
        page. They then stay unwritten."""
        argument = traced.argument
        if argument is None or stored.copied_from != argument.allocation.start:
            return False
        allocation = self.allocations.of(argument.storage)
        if allocation is None or traced.access.is_atomic:
            return False
        offsets = traced.addresses[stored.elements[traced.mask]] - argument.allocation.start
        allocation.is_written.set(offsets, traced.access.size, to=False)
        return True

    def on_branch(self, condition: Marks) -> None:
        if condition.unwritten:
            self._report_use(condition.unwritten, "decides a branch")

    def _report_use(self, unwritten: Unwritten, use: str) -> None:
        message = f"{unwritten.read.message}, and a value from it {use} at {running_line()}"
        self.report(dataclasses.replace(unwritten.read, message=message))


class UnwrittenAccumulators(Check):
    """For a rehearsal, whose stores are not made. It finds an atomic update of unwritten memory, as
    in a split-K config that lacks a hook to zero its output."""

    def __init__(self, allocations: EmptyAllocations, void: VoidStorages) -> None:
        super().__init__()
        self._allocations, self._void = allocations, void
        self._stored_to: set[int] = set()  # by where the allocation starts

    def on_access(self, traced: TracedAccess) -> None:
        argument, access = traced.argument, traced.access
        if argument is None or not access.writes or argument.allocation.start in self._stored_to:
            return
        if not access.reads:
            self._stored_to.add(argument.allocation.start)
        elif allocation := self._allocations.of(argument.storage):
            offsets = traced.addresses - argument.allocation.start
            unwritten = ~allocation.is_written.are_set(offsets, access.size)
            is_void = self._void.has_any_at(argument.storage, offsets, access.size)
            if unwritten.any() and not is_void:
                self.report(_unwritten_read(traced, argument, unwritten))


def _unwritten_read(traced: TracedAccess, argument: Argument, unwritten: Mask) -> Finding:
    address = int(traced.addresses[unwritten][0])
    what = f"{traced.action()} {argument.describe(address)}, which nothing has written"
    return traced.finding("unwritten read", what, address)


class UnwrittenOutputs(Check):
    """Finds an element that a kernel's stores left out, and that then decides something on the
    host. Here it holds 0, so a sum over it passes a test that would be flaky on a GPU."""

    def __init__(self, allocations: EmptyAllocations) -> None:
        super().__init__()
        self._allocations = allocations
        self._stored_to: set[str] = set()  # the running launch's arguments

    def around_launch(self) -> contextlib.AbstractContextManager[Any]:
        self._stored_to.clear()
        return contextlib.nullcontext()

    def on_access(self, traced: TracedAccess) -> None:
        argument = traced.argument
        if argument is None or not traced.access.writes or argument.name in self._stored_to:
            return
        self._stored_to.add(argument.name)
        if allocation := self._allocations.of(argument.storage):
            allocation.store = traced.finding("unwritten output", "")
            allocation.first_byte = argument.tensor.data_ptr() - argument.allocation.start

    def used_in(self, tensors: Sequence[torch.Tensor]) -> Finding | None:
        """To be called as the host reads a result of these tensors."""
        store = self._allocations.store_that_left_out(tensors)
        if store is None or not (frames := users_frames()):
            return None
        message = (
            f"nothing writes some of `{store.tensor}`, such as element {store.element:,}, and a "
            f"value from that part is used at {SourceLine.of(frames[0])}"
        )
        return dataclasses.replace(store, message=message)
