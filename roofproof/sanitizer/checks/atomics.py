"""Undoes a call's atomics, for a run that leaves programs out."""

import ctypes

from roofproof.sanitizer.checks.base import Check, TracedAccess
from roofproof.sanitizer.tags import Argument


class AtomicsLog(Check):
    """A kernel may keep counters between calls, and have its last program reset them. If only some
    programs run, the counters are left half way, and would spoil the next call."""

    def __init__(self) -> None:
        super().__init__()
        # What each address held at first. The argument is kept so that its memory is not freed.
        self._originals: dict[int, tuple[bytes, Argument]] = {}

    def on_access(self, traced: TracedAccess) -> None:
        access = traced.access
        if traced.argument and access.is_atomic and access.writes:
            for address in traced.addresses.tolist():
                original = ctypes.string_at(address, access.size)
                self._originals.setdefault(address, (original, traced.argument))

    def undo(self) -> None:
        for address, (original, _) in reversed(self._originals.items()):
            ctypes.memmove(address, original, len(original))
        self._originals.clear()
