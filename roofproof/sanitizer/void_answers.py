"""What a test's Python is told when it asks about void values.

A test usually compares its forward pass before it runs the backward one. So that it gets that far,
such a question gets the answer that a comparison hopes for: the values are equal, and their error
is 0. The test is then reported as sampled, whatever its assertions say.
"""

import linecache
import re
import sys
from types import FrameType
from typing import Any

import torch

from roofproof.sanitizer.checks.void import USES_AN_EARLIER_SAMPLE
from roofproof.sanitizer.findings import SourceLine
from roofproof.sanitizer.sampling import Sampling

_aten = torch.ops.aten
QUESTIONS = (
    _aten.all.default,
    _aten.any.default,
    _aten.allclose.default,
    _aten.equal.default,
    _aten._local_scalar_dense.default,  # `item()`, and so `bool()`, `int()` and `float()`
)
_COMPARES = re.compile("assert|close|compare", re.IGNORECASE)  # in a function's name
_NOT_THE_USERS = ("torch.", "roofproof.", "contextlib")


def hoped_for(question: Any, tensor: torch.Tensor, sampling: Sampling) -> Any:
    """None if it must get the true answer."""
    is_for_a_number = question is _aten._local_scalar_dense.default and tensor.dtype != torch.bool
    is_for_an_integer = is_for_a_number and holds_integers(tensor)
    note_a_void_read(sampling, is_an_integer=is_for_an_integer)
    if question in (_aten.all.default, _aten.any.default):
        return torch.tensor(question is _aten.all.default, device="cpu")
    if is_for_an_integer:
        return None if sampling.stopped_because else 0
    return 0.0 if is_for_a_number else True


def note_a_void_read(sampling: Sampling, *, is_an_integer: bool) -> None:
    """Outside a comparison, it may change what the test does next."""
    sampling.budget.void(USES_AN_EARLIER_SAMPLE)
    frames = _users_frames()
    if not frames or _is_in_a_comparison(frames):
        return
    sampling.has_misled_the_host = True
    if is_an_integer:  # which may become a size or an offset
        at = SourceLine(frames[0].f_code.co_filename, frames[0].f_lineno)
        sampling.stop(f"{at} reads an integer that sampling has made void")


def holds_integers(tensor: torch.Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)


def _is_in_a_comparison(frames: list[FrameType]) -> bool:
    if "assert" in linecache.getline(frames[0].f_code.co_filename, frames[0].f_lineno):
        return True
    names = (frame.f_code.co_name for frame in frames[:2])
    return any(_COMPARES.search(name) and not name.startswith("test") for name in names)


def _users_frames() -> list[FrameType]:
    """Innermost first."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not str(frame.f_globals.get("__name__")).startswith(_NOT_THE_USERS):
            frames.append(frame)
        frame = frame.f_back
    return frames
