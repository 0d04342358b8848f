"""What a test's Python is told when it asks about void values.

A test usually compares its forward pass before it runs the backward one. So that it gets that far,
such a question gets the answer that a comparison hopes for: the values are equal, and their error
is 0. The test is then reported as sampled, whatever its assertions say.

No budget counts the test's own Python, so void values must not be able to keep that busy for ever.
"""

import contextlib
import difflib
import linecache
import re
from collections.abc import Iterator
from types import FrameType
from typing import Any
from unittest import mock

import torch

from roofproof.sanitizer import budget as costs
from roofproof.sanitizer.checks.void import USES_AN_EARLIER_SAMPLE
from roofproof.sanitizer.findings import SourceLine, users_frames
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
_MOST_QUESTIONS = 200  # from one line. It may ask more until it has used a whole further budget


class EndlessLoopError(AssertionError):
    """It ends a sampled test as any void assertion does."""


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
    frames = users_frames()
    if not frames or _is_in_a_comparison(frames):
        return
    sampling.has_misled_the_host = True
    at = SourceLine.of(frames[0])
    if is_an_integer:  # which may become a size or an offset
        sampling.stop(f"{at} reads an integer that sampling has made void")
    _end_an_endless_loop(sampling, at)


def _end_an_endless_loop(sampling: Sampling, at: SourceLine) -> None:
    """Such as `while error > tolerance:`, which gets the same answer on every turn."""
    budget = sampling.budget
    budget.spent += costs.PER_VOID_READ
    count, spent_before = sampling.void_reads.get(at, (0, budget.spent))
    sampling.void_reads[at] = count + 1, spent_before
    if count >= _MOST_QUESTIONS and budget.spent - spent_before > budget.limit:
        raise EndlessLoopError("this loop reads void values, and so it may never end")


@contextlib.contextmanager
def no_diffs_of_void_values(budget: costs.Budget) -> Iterator[None]:
    """unittest explains two unequal lists with a diff, and so does pytest on a CI server or under
    `-v`. Its time is cubic in the lines that differ: hours, for the output of a sampled launch."""
    usual = difflib.Differ.compare

    def compare(differ: difflib.Differ, *texts: Any, **named: Any) -> Iterator[str]:
        return iter(()) if budget.void_because else usual(differ, *texts, **named)

    with mock.patch.object(difflib.Differ, "compare", compare):
        yield


def holds_integers(tensor: torch.Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)


def _is_in_a_comparison(frames: list[FrameType]) -> bool:
    if "assert" in linecache.getline(frames[0].f_code.co_filename, frames[0].f_lineno):
        return True
    names = (frame.f_code.co_name for frame in frames[:2])
    return any(_COMPARES.search(name) and not name.startswith("test") for name in names)
