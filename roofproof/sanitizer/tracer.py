"""Traces each access to its tensor, and shows it to a list of checks.

    scratch, races = UnwrittenReads(), Races()
    with faithful_to_a_gpu("cpu"), checking(scratch, races):
        kernel[grid](...)
    for finding in scratch.findings + races.findings:
        print(finding)

Whatever the checks are, an access outside its tensor's allocation is left out, so that a faulty
kernel cannot corrupt this process. A load that is left out gives zero, or its `other`.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from roofproof.sanitizer import budget, watcher
from roofproof.sanitizer.checks.base import Check, Launch, TracedAccess
from roofproof.sanitizer.findings import Program
from roofproof.sanitizer.limits import UnendingError, WaitingError
from roofproof.sanitizer.marks import NO_MARKS, VOID, Marks
from roofproof.sanitizer.schedules import Autotuning, Schedule
from roofproof.sanitizer.tags import UNTAGGED, Argument, PointerTagger, tag_bits, tag_of
from roofproof.sanitizer.watcher import Access, Addresses, Call, EndOfProgram, Mask, Watcher

_MOST_POLLS = 2000  # of one address by one program, before it is taken to wait forever
_NO_ADDRESSES: Addresses = np.empty(0, np.int64)


class Tracer(Watcher):
    def __init__(
        self,
        checks: Sequence[Check],
        schedule: Schedule,
        autotuning: Autotuning,
        tagger: PointerTagger,
    ) -> None:
        self.checks = checks
        self.schedule = schedule
        self.autotuning = autotuning
        self.tagger = tagger
        self._shows_every_access = any(check.needs_every_access for check in checks)
        self._launch = Launch("", [])
        self._program: Program = ()
        self._polls = Counter[int]()
        self._void_checks = [check for check in checks if check.sees_void_accesses]
        self._took_a_void_branch = False  # the running program
        self._branches = 0
        self._result_marks: list[Marks] = []

    @contextlib.contextmanager
    def launch(self, kernel: str) -> Iterator[None]:
        self._launch = Launch(kernel, [])
        with contextlib.ExitStack() as stack:
            stack.callback(self._launch.arguments.clear)
            stack.callback(self.tagger.end_launch)
            for check in self.checks:
                stack.enter_context(check.around_launch())
            yield

    def pointer_to(self, name: str, tensor: torch.Tensor) -> int:
        argument = Argument(name, tensor)
        self._launch.arguments.append(argument)
        for check in self.checks:
            check.on_argument(argument)
        return self.tagger.tagged_pointer(argument)

    def programs(self, grid: Program) -> Iterator[Program]:
        for check in self.checks:
            check.on_grid(self._launch, grid)
        for program in self.schedule.programs(grid):
            self._program = program
            self._polls.clear()
            self._took_a_void_branch = False
            self._branches = 0
            yield program
            for check in self.checks:
                check.on_program_end()

    def iterations(self, loop: range) -> Iterable[int]:
        return self.schedule.iterations(loop)

    def autotune_configs(self, configs: Sequence[Any]) -> Iterable[Any]:
        return self.autotuning.candidates(configs)

    def rehearse(self, call: Call, configs: Sequence[Any], launch: Callable[[Any], Any]) -> None:
        self.autotuning.rehearse(call, configs, launch)

    def works(self, amount: float) -> None:
        self.schedule.works(amount)

    def marks_of_the_last_read(self) -> Marks:
        given = self._result_marks
        if not given:
            return NO_MARKS
        unwritten = next((each.unwritten for each in given if each.unwritten), None)
        return Marks(any(each.is_void for each in given), unwritten)

    def branches_on(self, condition: Marks) -> None:
        self._took_a_void_branch |= condition.is_void
        for check in self._void_checks if self._took_a_void_branch else self.checks:
            check.on_branch(condition)
        self._branches += 1
        self._end_a_program_that_is_too_long()

    def _end_a_program_that_is_too_long(self) -> None:
        if self.schedule.allows_access():
            return
        # A loop that has run more turns than there are elements is not merely large.
        elements = sum(each.tensor.numel() for each in self._launch.arguments)
        if self._branches > elements and not self._took_a_void_branch:
            raise UnendingError(self._branches)
        raise EndOfProgram

    def is_void(self) -> bool:
        return self._took_a_void_branch

    def barrier(self) -> None:
        for check in self.checks:
            check.on_barrier(self._program)

    def dependency_wait(self) -> None:
        for check in self.checks:
            check.on_dependency_wait()

    def computes(self, flops: int, product_bits: int) -> None:
        for check in self.checks:
            check.on_arithmetic(flops, product_bits)

    def access(self, access: Access) -> tuple[Addresses, Mask]:
        pointers = access.pointers
        self.schedule.works(budget.PER_ACCESS + pointers.size * budget.PER_ACCESSED_ELEMENT)
        self._result_marks = []
        if access.size == 8 and access.stored is not None and access.stored.dtype.kind != "f":
            self.tagger.keep_any_pointers(access.stored.view(np.int64))
        if pointers.size == 1:
            lowest = highest = pointers.item()
        else:
            lowest, highest = int(pointers.min()), int(pointers.max())
        if access.may_poll:
            self._count_poll(lowest)

        # The usual case: every pointer, masked or not, lies in one tensor's allocation.
        tag = tag_of(lowest)
        argument, bits = self.tagger.argument(tag), tag_bits(tag)
        if (
            argument
            and argument.allocation.start <= lowest - bits
            and highest - bits + access.size <= argument.allocation.stop
        ):
            addresses, mask = pointers - bits, access.mask
            if self._shows_every_access or access.is_atomic:
                self._show(access, argument, mask, addresses[mask], _NO_ADDRESSES)
        else:
            addresses, mask = self._trace_each_element(access, is_one_tag=tag == tag_of(highest))

        self._end_a_program_that_is_too_long()
        if access.writes and not self.schedule.makes_writes:
            return addresses, np.zeros_like(mask)
        return addresses, mask

    def _trace_each_element(self, access: Access, *, is_one_tag: bool) -> tuple[Addresses, Mask]:
        pointers, tags = access.pointers, tag_of(access.pointers)
        # Only the simulated GPU sees which tensors' addresses the host has taken.
        knows_every_tensor = watcher.running_launch.get() is not None
        if knows_every_tensor and (access.mask & (tags == UNTAGGED)).any():
            pointers, is_one_tag = self.tagger.tagged_by_address(pointers, access.mask), False
            tags = tag_of(pointers)
        addresses = pointers - tag_bits(tags)
        if is_one_tag:
            masks = {tags.item(0): access.mask}
        else:
            live_tags = np.unique(tags[access.mask]).tolist()
            masks = {tag: access.mask & (tags == tag) for tag in live_tags}

        going_ahead = access.mask
        for tag, mask in masks.items():
            argument = self.tagger.argument(tag)
            if argument:
                first, last = argument.allocation.start, argument.allocation.stop - access.size
                wild = mask & ((addresses < first) | (addresses > last))
            elif tag == UNTAGGED and not knows_every_tensor:  # so it is trusted
                wild = np.zeros_like(mask)
            else:  # it is in no tensor, or an offset was so large that it changed the tag
                wild = mask
            going_ahead = going_ahead & ~wild
            if self._shows_every_access or access.is_atomic or wild.any():
                tame = mask & ~wild
                self._show(access, argument, tame, addresses[tame], addresses[wild])
        return addresses, going_ahead

    def _show(
        self,
        access: Access,
        argument: Argument | None,
        mask: Mask,
        addresses: Addresses,
        wild: Addresses,
    ) -> None:
        is_void = (
            self._took_a_void_branch or access.pointer_marks.is_void or access.mask_marks.is_void
        )
        reads_void = is_void
        if access.reads and argument and not is_void:
            reads_void = any(
                check.reads_void(argument, access, addresses) for check in self._void_checks
            )
        if reads_void:
            self._result_marks.append(VOID)
        traced = TracedAccess(
            access,
            self._launch,
            self._program,
            argument,
            mask,
            addresses,
            wild,
            is_void,
            reads_void,
            self._result_marks,
        )
        for check in self._void_checks if is_void else self.checks:
            check.on_access(traced)

    def _count_poll(self, pointer: int) -> None:
        self._polls[pointer] += 1
        if self._polls[pointer] > _MOST_POLLS:
            # It may be waiting for a program that was left out.
            raise EndOfProgram if self._took_a_void_branch else WaitingError


@contextlib.contextmanager
def checking(
    *checks: Check, schedule: Schedule | None = None, autotuning: Autotuning | None = None
) -> Iterator[None]:
    """Within this, `checks` see each launch in the patched interpreter.

    It nests. The outer checks go on seeing everything, and the outer schedule and autotuning hold
    unless new ones are given.
    """
    outer = watcher.current.get()
    if not isinstance(outer, Tracer):
        outer = Tracer([], Schedule(), Autotuning(), PointerTagger())
    added = [check for check in checks if check not in outer.checks]
    tracer = Tracer(
        [*outer.checks, *added],
        schedule or outer.schedule,
        autotuning or outer.autotuning,
        outer.tagger,
    )
    with watcher.watched_by(tracer), contextlib.ExitStack() as stack:
        # The schedule may stand in for torch's allocations, so the checks are nested inside it.
        if schedule:
            stack.enter_context(schedule.around_call())
        for check in added:
            stack.enter_context(check.around_call())
        yield
