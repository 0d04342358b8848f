"""Makes Triton's interpreter compute what a GPU would, so that a sound kernel passes on a CPU.

These patch the interpreter's private parts, and never a kernel.
"""

import contextlib

from roofproof.compat.patch import applied
from roofproof.sanitizer.interpreter import language, launch, numbers, speed
from roofproof.sanitizer.interpreter.access import watched_accesses
from roofproof.sanitizer.interpreter.assembly import inline_assembly
from roofproof.sanitizer.interpreter.libdevice import library_functions
from roofproof.sanitizer.interpreter.replay import replayed_builtins
from roofproof.sanitizer.interpreter.scans import combining_whole_slices

PATCHES = (
    *numbers.ALL,
    *launch.ALL,
    watched_accesses,
    inline_assembly,
    library_functions,
    *language.ALL,
    combining_whole_slices,
    *speed.ALL,
    replayed_builtins,
)


def patched_interpreter() -> contextlib.AbstractContextManager[None]:
    return applied(*PATCHES)
