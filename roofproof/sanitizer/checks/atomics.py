"""Undoes a call's atomics, for a run that leaves programs out."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roofproof.sanitizer.checks.base import Check, TracedAccess
from roofproof.sanitizer.tags import Argument
from roofproof.sanitizer.watcher import Addresses


class AtomicsLog(Check):
    """A kernel may keep counters between calls, and have its last program reset them. If only some
    programs run, the counters are left half way, and would spoil the next call."""

    needs_every_access = False
    sees_void_accesses = True

    def __init__(self) -> None:
        super().__init__()
        # What each atomic found, in order. The argument is kept so that its memory is not freed.
        self._found: list[tuple[Argument, Addresses, NDArray[Any]]] = []

    def on_access(self, traced: TracedAccess) -> None:
        argument, access = traced.argument, traced.access
        if argument and access.is_atomic and access.writes and traced.addresses.size:
            places = (traced.addresses - argument.allocation.start) // access.size
            self._found.append((argument, places, _elements_of(argument, access.size)[places]))

    def undo(self) -> None:
        while self._found:
            argument, places, values = self._found.pop()
            _elements_of(argument, values.itemsize)[places] = values


def _elements_of(argument: Argument, size: int) -> NDArray[Any]:
    """Its whole allocation, as integers of that size."""
    memory = (ctypes.c_char * len(argument.allocation)).from_address(argument.allocation.start)
    return np.frombuffer(memoryview(memory), f"u{size}", len(argument.allocation) // size)
