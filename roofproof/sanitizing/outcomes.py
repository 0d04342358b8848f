"""Tells a test's own failure from one that comes of the simulation or of sampling."""

import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import pytest

from roofproof.sanitizer.findings import SourceLine
from roofproof.sanitizer.limits import MadeUpFigure, MixedDevices, limit_behind, unwrapped
from roofproof.sanitizer.session import Observed
from roofproof.sanitizer.torch_memory import is_out_of_memory

# No value in a tensor causes these, so sampling does not excuse them.
_MISTAKES = (NameError, AttributeError, TypeError, ImportError, SyntaxError)
_WITHOUT_CUDA = (
    "Torch not compiled with CUDA",
    "Found no NVIDIA driver",
    "0 active drivers",
    "compiled without support for the specified device",
    "must be on supported devices",  # an optimizer with capturable=True
    "No activities specified for the profiler",  # if it is asked only for CUDA's
)
_EXPECTED_AN_ERROR = ("DID NOT RAISE", " not raised")  # as pytest and unittest put it
_NOT_THE_USERS = ("roofproof.", "torch.", "triton.", "_pytest.", "unittest.")
_LONGEST_MESSAGE = 160


class Excuse(NamedTuple):
    status: Literal["not run", "sampled"]
    reason: str


def excuse_for(
    error: BaseException | None, noted: Sequence[BaseException], observed: Observed
) -> Excuse | None:
    """Why a test has neither passed nor failed. None if its own outcome stands."""
    if gap := why_not_run(error, noted):
        return Excuse("not run", gap)
    if sampled := why_sampled(observed, error):
        return Excuse("sampled", sampled)
    if gap := _why_not_modelled(error, noted):
        return Excuse("not run", gap)
    return None


def why_not_run(error: BaseException | None, noted: Sequence[BaseException]) -> str | None:
    """`noted` may hold a limit that the test caught, and then took a path that a GPU would not."""
    for each in (*noted, *_with_its_causes(error)):
        if each.__traceback__ and (limit := limit_behind(each)):
            return limit.message
    if isinstance(error, NotImplementedError) and _is_raised_by_torch(error):
        return f"torch cannot do this on a CPU: {described(error)}"
    if is_out_of_memory(error):
        return "it needs more memory than this machine has"
    if isinstance(error, RuntimeError) and "storage that is not resizable" in str(error):
        return f"a large tensor is mapped here, and cannot be resized: {described(error)}"
    if error and any(words in str(error) for words in _WITHOUT_CUDA):
        return f"it needs a real GPU, or starts a process that does: {described(error)}"
    return None


def _why_not_modelled(error: BaseException | None, noted: Sequence[BaseException]) -> str | None:
    """For a test that ran in full, and failed in a way that the simulation may have caused."""
    if error is None:
        return None
    was_not_refused = isinstance(error, AssertionError | pytest.fail.Exception) and any(
        words in str(error) for words in _EXPECTED_AN_ERROR
    )
    was_about_a_value = isinstance(error, AssertionError | ArithmeticError)
    for each in noted:
        if (isinstance(each, MadeUpFigure) and was_about_a_value) or (
            isinstance(each, MixedDevices) and was_not_refused
        ):
            return f"it {each}, and then fails: {described(error)}"
    return None


def why_sampled(observed: Observed, error: BaseException | None) -> str | None:
    """None if the test's own outcome stands."""
    if not observed.void_because or (error and not _may_be_void(error, observed)):
        return None
    reasons = [observed.void_because]
    if observed.stopped_because:
        reasons.append(f"no launch ran after {observed.stopped_because}")
    if error:
        reasons.append(f"it ended early, at {described(error)}")
    return "; ".join(reasons)


def _may_be_void(error: BaseException, observed: Observed) -> bool:
    if isinstance(error, AssertionError | ArithmeticError | SystemExit | pytest.fail.Exception):
        return True
    if isinstance(unwrapped(error)[-1], _MISTAKES):
        return False
    if observed.was_misled:
        return True
    # A comparison may itself raise, as `assert math.log(error.item()) < 0` does.
    lines = {
        SourceLine(each.f_code.co_filename, line)
        for each, line in traceback.walk_tb(error.__traceback__)
    }
    return not lines.isdisjoint(observed.void_lines)


def described(error: BaseException) -> str:
    """In one line."""
    cause = unwrapped(error)[-1]
    text = f"{type(cause).__name__}: {' '.join(str(cause).split())}"[:_LONGEST_MESSAGE]
    places = [
        f"{Path(frame.f_code.co_filename).name}:{line}"
        for frame, line in traceback.walk_tb(cause.__traceback__)
        if not str(frame.f_globals.get("__name__")).startswith(_NOT_THE_USERS)
    ]
    return f"{places[-1]}: {text}".removesuffix(": ") if places else text


def _is_raised_by_torch(error: BaseException) -> bool:
    modules = [
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    return bool(modules) and str(modules[-1]).startswith("torch.")


def _with_its_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
