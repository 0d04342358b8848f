"""Finds an access through an offset that overflowed 32 bits."""

import contextlib
from typing import Any

from roofproof.sanitizer.checks.base import Check, TracedAccess
from roofproof.sanitizer.findings import running_line


class WrappedOffsets(Check):
    """The patch `tracked_overflow` follows an overflow from its line to the address that it spoils.

    Offsets wrap only in large launches, so this usually runs under `schedules.AddressSample`.
    """

    def around_call(self) -> contextlib.AbstractContextManager[Any]:
        from roofproof.sanitizer.interpreter.overflow import tracked_overflow  # it imports Triton

        return tracked_overflow.applied()

    def on_access(self, traced: TracedAccess) -> None:
        if wrapped_at := traced.access.wrapped_at:
            message = (
                f"an offset overflows 32 bits, and {traced.action()} through it at {running_line()}"
            )
            self.report(traced.finding("wrapped offset", message, at=wrapped_at))
