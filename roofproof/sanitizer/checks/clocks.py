"""The vector clocks of one launch's programs, which `races.py` explains."""

import dis
import functools
from types import CodeType

from roofproof.sanitizer import budget, watcher
from roofproof.sanitizer.findings import Program, running_frame
from roofproof.sanitizer.watcher import Access, Addresses

Clock = dict[Program, int]  # never changed in place, so that events and addresses can share one


class VectorClocks:
    def __init__(self) -> None:
        self._of_program: dict[Program, Clock] = {}
        self._released_at: dict[int, Clock] = {}  # by the atomic's address
        self._may_have_waited: set[Program] = set()

    def on_access(self, program: Program, access: Access) -> None:
        """Notes whether the program may learn from it how far the others have come."""
        if program in self._may_have_waited or not (access.may_poll or access.is_atomic):
            return
        if not (access.writes and _result_is_discarded()):
            self._may_have_waited.add(program)

    def of(self, program: Program) -> Clock:
        return self._of_program.get(program, {})

    def synchronize(self, program: Program, number: int, atomic: Access, at: Addresses) -> None:
        addresses = at.tolist()
        if atomic.kind == "atomic store":  # unlike an update, it ends what others released there
            for address in addresses:
                self._released_at.pop(address, None)

        # The addresses of a block mostly share one clock, so each distinct clock is merged once.
        nothing: Clock = {}
        found = [self._released_at.get(address, nothing) for address in addresses]
        distinct = {id(clock): clock for clock in found}
        entries = len(self.of(program)) + sum(map(len, distinct.values()))
        watcher.current.get().works(entries * budget.PER_CLOCK_ENTRY)
        acquires = atomic.acquires and program in self._may_have_waited
        if acquires:
            self._of_program[program] = _merged(self.of(program), *distinct.values())
        if atomic.releases:
            own = self.of(program) | {program: number}
            released = {
                key: own if acquires else _merged(own, clock) for key, clock in distinct.items()
            }
            for address, clock in zip(addresses, found, strict=True):
                self._released_at[address] = released[id(clock)]


def _result_is_discarded() -> bool:
    """Whether the call that the kernel is now making is a statement of its own."""
    frame = running_frame()
    return _next_instruction(frame.f_code, frame.f_lasti) == "POP_TOP"


@functools.cache
def _next_instruction(code: CodeType, offset: int) -> str | None:
    return next((each.opname for each in dis.get_instructions(code) if each.offset > offset), None)


def _merged(*clocks: Clock) -> Clock:
    largest, *others = sorted(clocks, key=len, reverse=True)
    if not any(others):
        return largest
    merged = dict(largest)
    for clock in others:
        for program, number in clock.items():
            if number > merged.get(program, -1):
                merged[program] = number
    return merged
