"""What a test's Python is told when it asks about void values.

A test usually compares its forward pass before it runs the backward one. So that it gets that far,
such a question gets the answer that a comparison hopes for: the values are equal, and their error
is 0. The test is then reported as sampled, whatever its assertions say.
"""

from typing import Any

import torch

from roofproof.sanitizer import budget as costs
from roofproof.sanitizer.findings import SourceLine, users_frames
from roofproof.sanitizer.sampling import Sampling
from roofproof.sanitizer.void_comparisons import is_in_a_comparison
from roofproof.sanitizer.void_storages import USES_AN_EARLIER_SAMPLE

_aten = torch.ops.aten
ASKED_WITHIN_TORCH = (_aten.all.default, _aten.any.default)  # their answer is a tensor
QUESTIONS = (
    *ASKED_WITHIN_TORCH,
    _aten.allclose.default,
    _aten.equal.default,
    _aten._local_scalar_dense.default,  # `item()`, and so `bool()`, `int()` and `float()`
)
_MOST_QUESTIONS = 200  # from one line. It may ask more until it has used a whole further budget


class EndlessLoopError(AssertionError):
    """`while error > tolerance:` gets the same answer on every turn, so this ends the test."""


def hoped_for(question: Any, tensor: torch.Tensor, sampling: Sampling) -> Any:
    """None if it must get the true answer."""
    is_for_a_number = question is _aten._local_scalar_dense.default and tensor.dtype != torch.bool
    is_for_an_integer = is_for_a_number and holds_integers(tensor)
    note_a_void_read(sampling, is_an_integer=is_for_an_integer)
    if question in ASKED_WITHIN_TORCH:
        return torch.tensor(question is _aten.all.default, device="cpu")
    if is_for_an_integer:
        return None if sampling.stopped_because else 0
    return 0.0 if is_for_a_number else True


def note_a_void_read(sampling: Sampling, *, is_an_integer: bool) -> None:
    """Outside a comparison, it may change what the test does next."""
    sampling.budget.void(USES_AN_EARLIER_SAMPLE)
    if not (frames := users_frames()):
        return
    at, budget = SourceLine.of(frames[0]), sampling.budget
    budget.spent += costs.PER_VOID_READ
    count, spent_before = sampling.void_reads.get(at, (0, budget.spent))
    sampling.void_reads[at] = count + 1, spent_before
    if is_in_a_comparison(frames):
        return
    sampling.has_misled_the_host = True
    if is_an_integer:  # which may become a size or an offset
        sampling.stop(f"{at} reads an integer that sampling has made void")
    if count >= _MOST_QUESTIONS and budget.spent - spent_before > budget.limit:
        raise EndlessLoopError("this loop reads void values, and so it may never end")


def holds_integers(tensor: torch.Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)
