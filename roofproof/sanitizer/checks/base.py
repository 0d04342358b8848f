"""What a check is shown of each access, and the hooks through which it is shown."""

import contextlib
from typing import Any, NamedTuple

from roofproof.sanitizer.findings import Finding, FindingKind, Program, SourceLine, running_line
from roofproof.sanitizer.marks import Marks
from roofproof.sanitizer.tags import Argument
from roofproof.sanitizer.watcher import VERBS, Access, Addresses, Mask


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
    is_void: bool  # where it goes, or whether it is made, depends on work that was left out
    reads_void: bool  # what it finds there does
    result_marks: list[Marks]  # a check may add marks for the value that is read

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
        kernel, writes = self.launch.kernel, self.access.writes
        return Finding(kind, kernel, file, line, self.program, tensor, element, message, writes)


class Check:
    """Looks for one kind of fault, or keeps one tally. A subclass overrides the hooks it needs."""

    # If no check needs the accesses that stay in their allocation, the tracer is much faster.
    # Atomics are always shown.
    needs_every_access = True
    sees_void_accesses = False

    def __init__(self) -> None:
        self._findings: dict[tuple[FindingKind, str, int, str | None], Finding] = {}

    @property
    def findings(self) -> list[Finding]:
        """The first of each kind, line and tensor, in the order in which they were found."""
        return list(self._findings.values())

    def report(self, finding: Finding) -> None:
        self._findings.setdefault(
            (finding.kind, finding.file, finding.line, finding.tensor), finding
        )

    def take_findings(self) -> list[Finding]:
        """Gives them, and forgets them."""
        findings = self.findings
        self._findings.clear()
        return findings

    def around_call(self) -> contextlib.AbstractContextManager[Any]:
        """Entered for the whole of `checking`, and so around torch's operations too."""
        return contextlib.nullcontext()

    def around_launch(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def on_argument(self, argument: Argument) -> None:
        pass

    def on_grid(self, launch: Launch, grid: Program) -> None:
        """Called before any program of the launch runs."""

    def reads_void(self, argument: Argument, access: Access, addresses: Addresses) -> bool:
        """Asked only of a check that sees void accesses."""
        return False

    def on_access(self, traced: TracedAccess) -> None:
        """Called before the access is made."""

    def on_branch(self, condition: Marks) -> None:
        """Called only under the patch `followed_marks`."""

    def on_barrier(self, program: Program) -> None:
        pass

    def on_dependency_wait(self) -> None:
        pass

    def on_arithmetic(self, flops: int, product_bits: int) -> None:
        """Called only under the patch `counted_arithmetic`."""

    def on_program_end(self) -> None:
        pass
