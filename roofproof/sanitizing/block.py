"""`with sanitize():`, for one test."""

import contextlib
import time
import unittest
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn

import hypothesis
import pytest
from hypothesis.internal.conjecture import junkdrawer

from roofproof.sanitizer.budget import DEFAULT_BUDGET, checked_budget
from roofproof.sanitizer.gpu.hardware import DEFAULT_GPU, find_gpu
from roofproof.sanitizer.limits import SimulationLimitError, noting_errors
from roofproof.sanitizing.known import read_known
from roofproof.sanitizing.records import Record
from roofproof.sanitizing.report import explained
from roofproof.sanitizing.running import Run
from roofproof.sanitizing.verdict import Report, Verdict

if TYPE_CHECKING:
    from os import PathLike

# Hypothesis would fail a test whose examples are all rejected, so after this many it is skipped.
_MOST_REJECTED_IN_A_ROW = 8
_rejected_in_a_row = 0


class SanitizerError(AssertionError):
    """A launch in the block did something that is unsafe on a GPU."""


class Sanitized:
    """What the block's launches showed. It is filled in as the block ends."""

    def __init__(self) -> None:
        self.launches: dict[str, int] = {}  # by kernel
        self.notes: list[str] = []


@contextlib.contextmanager
def sanitize(
    *,
    gpu: str = DEFAULT_GPU,
    max_elements: int | None = None,
    known_failures: "str | PathLike[str] | None" = None,
    budget: float = DEFAULT_BUDGET,
) -> Iterator[Sanitized]:
    """Runs the block on the simulated GPU, and checks each Triton launch in it.

    As it ends, it raises SanitizerError for what was found. If the block was too large and was
    sampled, its values are void, so the test is skipped; under Hypothesis, only that example is.
    The keywords are the options of `roofproof sanitize`, whose own GPU and budget hold if it is
    running this test.
    """
    with _outside_any_deadline():  # these import Triton, which `roofproof.testing` leaves alone
        from roofproof.sanitizer.session import Observed, current_session, running_session
        from roofproof.sanitizing.outcomes import excuse_for

    __tracebackhide__ = True
    known = read_known([str(known_failures)] if known_failures else [])
    result, observed = Sanitized(), Observed()
    error = None
    with _outside_any_deadline(), contextlib.ExitStack() as stack:
        session = current_session.get() or stack.enter_context(
            running_session(find_gpu(gpu), checked_budget(budget))
        )
        try:
            with session.observing(observed), noting_errors() as noted:
                yield result
        except (Exception, pytest.skip.Exception, pytest.fail.Exception) as raised:
            error = raised
        session.observed.take_in_the_launches_of(observed)

    record = Record(
        "", "passed", launches=observed.launches, findings=[*observed.findings.values()]
    )
    verdict = Verdict(Run([record], 0, is_pytest=False), known, max_elements)
    result.launches = dict(observed.launches)
    result.notes = [_in_words(each) for each in verdict.notes]
    if verdict.faults:
        raise SanitizerError("\n".join(map(_in_words, verdict.faults))) from error
    if excuse := excuse_for(error, noted, observed):
        if excuse.status == "sampled":
            _neither_pass_nor_fail(f"sampled: {excuse.reason}")
        why = f"it cannot be run on a CPU: {excuse.reason}"
        raise SimulationLimitError("this test", why) from error
    global _rejected_in_a_row
    _rejected_in_a_row = 0
    if error:
        raise error
    if not observed.launches:
        warnings.warn("sanitize() watched no Triton launch", stacklevel=3)


@contextlib.contextmanager
def _outside_any_deadline() -> Iterator[None]:
    """The interpreter is far slower than a GPU. Hypothesis leaves the time of garbage collection
    out of an example's, and has no public way to leave out any other."""
    if not hypothesis.currently_in_test_context():
        yield
        return
    started, left_out = time.perf_counter(), junkdrawer.gc_cumulative_time()
    try:
        yield
    finally:
        junkdrawer._gc_cumulative_time = left_out + time.perf_counter() - started


def _in_words(report: Report) -> str:
    report.tests.clear()
    return "\n".join(explained(report, verbose=True))


def _neither_pass_nor_fail(reason: str) -> NoReturn:
    global _rejected_in_a_row
    if hypothesis.currently_in_test_context() and _rejected_in_a_row < _MOST_REJECTED_IN_A_ROW:
        _rejected_in_a_row += 1
        hypothesis.event("sampled by roofproof")
        hypothesis.reject()
    _rejected_in_a_row = 0
    raise unittest.SkipTest(reason)
