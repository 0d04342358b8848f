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
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from roofproof.sanitizer import watcher
from roofproof.sanitizer.findings import Finding, FindingKind, Program, SourceLine, running_line
from roofproof.sanitizer.limits import WaitingError
from roofproof.sanitizer.schedules import Autotuning, Schedule
from roofproof.sanitizer.tags import UNTAGGED, Argument, PointerTagger, tag_bits, tag_of
from roofproof.sanitizer.watcher import VERBS, Access, Addresses, EndOfProgram, Mask, Watcher

_MOST_POLLS = 2000  # of one address by one program, before it is taken to wait forever
_NO_ADDRESSES: Addresses = np.empty(0, np.int64)


class Launch(NamedTuple):
    kernel: str
    arguments: list[Argument]


class TracedAccess(NamedTuple):
    """The elements of one access whose pointers came from the same tensor: usually all of them."""

    access: Access
    launch: Launch
    program: Program
    argument: Argument | None  # None if the pointers came from no tensor
    mask: Mask  # the elements of the access that go ahead
    addresses: Addresses  # of those elements, flat and with no tag
    wild: Addresses  # of the elements that are left out

    def action(self) -> str:
        """Such as "program (0, 1, 0) reads"."""
        return f"program {self.program} {VERBS[self.access.kind]}"

    def finding(
        self,
        kind: FindingKind,
        message: str,
        address: int | None = None,
        at: SourceLine | None = None,
    ) -> Finding:
        """By default, it points to the line that is running."""
        file, line = at or running_line()
        tensor = element = None
        if self.argument:
            tensor = self.argument.name
            if address is not None:
                element = self.argument.element_at(address)
        return Finding(kind, self.launch.kernel, file, line, self.program, tensor, element, message)


class Check:
    """Looks for one kind of fault, or keeps one tally. A subclass overrides the hooks it needs."""

    # If no check needs the accesses that stay in their allocation, the tracer is much faster.
    needs_every_access = True

    def __init__(self) -> None:
        self._findings: dict[tuple[FindingKind, str, int], Finding] = {}

    @property
    def findings(self) -> list[Finding]:
        """The first of each kind on each line, in the order in which they were found."""
        return list(self._findings.values())

    def report(self, finding: Finding) -> None:
        self._findings.setdefault((finding.kind, finding.file, finding.line), finding)

    def around_call(self) -> contextlib.AbstractContextManager[Any]:
        """Entered for the whole of `checking`, and so around torch's operations too."""
        return contextlib.nullcontext()

    def around_launch(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def on_access(self, traced: TracedAccess) -> None:
        """Called before the access is made."""

    def on_barrier(self, program: Program) -> None:
        pass

    def on_dependency_wait(self) -> None:
        pass

    def on_arithmetic(self, flops: int) -> None:
        """Called only under the patch `counted_arithmetic`."""

    def on_program_end(self) -> None:
        pass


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

    @contextlib.contextmanager
    def launch(self, kernel: str) -> Iterator[None]:
        self._launch = Launch(kernel, [])
        with contextlib.ExitStack() as stack:
            for check in self.checks:
                stack.enter_context(check.around_launch())
            yield

    def pointer_to(self, name: str, tensor: torch.Tensor) -> int:
        argument = Argument(name, tensor)
        self._launch.arguments.append(argument)
        return self.tagger.tagged_pointer(argument)

    def programs(self, grid: Program) -> Iterator[Program]:
        for program in self.schedule.programs(grid):
            self._program = program
            self._polls.clear()
            yield program
            for check in self.checks:
                check.on_program_end()

    def iterations(self, loop: range) -> Iterable[int]:
        return self.schedule.iterations(loop)

    def autotune_configs(self, configs: Sequence[Any]) -> Iterable[Any]:
        return self.autotuning.candidates(configs)

    def barrier(self) -> None:
        for check in self.checks:
            check.on_barrier(self._program)

    def dependency_wait(self) -> None:
        for check in self.checks:
            check.on_dependency_wait()

    def computes(self, flops: int) -> None:
        for check in self.checks:
            check.on_arithmetic(flops)

    def access(self, access: Access) -> tuple[Addresses, Mask]:
        pointers = access.pointers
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
            if self._shows_every_access:
                self._show(access, argument, mask, addresses[mask], _NO_ADDRESSES)
        else:
            addresses, mask = self._trace_each_element(access, is_one_tag=tag == tag_of(highest))

        if not self.schedule.allows_access():
            raise EndOfProgram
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
            if self._shows_every_access or wild.any():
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
        traced = TracedAccess(access, self._launch, self._program, argument, mask, addresses, wild)
        for check in self.checks:
            check.on_access(traced)

    def _count_poll(self, pointer: int) -> None:
        self._polls[pointer] += 1
        if self._polls[pointer] > _MOST_POLLS:
            raise WaitingError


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
