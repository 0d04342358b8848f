"""What the attention laws share: making a problem, and judging an answer."""

import functools
from typing import TYPE_CHECKING

import torch

from roofproof.harness.errors import InexactError, ViolationError, require
from roofproof.harness.settings import Example
from roofproof.properties.strategies.problems import (
    Contents,
    paged,
    random_contents,
    with_common_prefix,
)
from roofproof.spec.attention import reference
from roofproof.spec.attention.bound import (
    ROW_ALLOWANCE,
    Bound,
    attention_bound,
    relative_error,
    row_errors,
)
from roofproof.spec.attention.problem import Attended, Problem

if TYPE_CHECKING:  # the contract judges with this module
    from roofproof.contracts.attention import AttentionSubject

ATTENTION_REFERENCE = "the attention reference, spec/attention/reference.py"
# Two runs of a sound kernel may add in another order, which moves a few bf16 roundings.
RERUN_TOLERANCE = 0.004
RERUN = Bound(RERUN_TOLERANCE, ROW_ALLOWANCE * RERUN_TOLERANCE, RERUN_TOLERANCE)
_FEW_GRIDS = 4


def contents_for(attention: "AttentionSubject", workload: Example) -> Contents:
    return with_common_prefix(random_contents(attention.workload(workload)))


def problem_for(attention: "AttentionSubject", contents: Contents) -> Problem:
    is_zeroed = attention.supports.unused_rows == "zero"
    return paged(contents, "zero" if is_zeroed else "anything", device=attention.settings.device)


def assert_within_bound(attention: "AttentionSubject", contents: Contents) -> None:
    problem = problem_for(attention, with_common_prefix(contents))
    assert_answer_within_bound(problem, attention(problem), dict(attention.supports.rounds))


def assert_answer_within_bound(problem: Problem, got: Attended, rounds: dict[str, str]) -> None:
    want = reference.attention(problem)
    bound = attention_bound(problem, want, rounds)
    _assert_close(problem, got, want, bound, problem.live_rows(), "")


def assert_answer_is_close(problem: Problem, got: Attended, rounds: dict[str, str]) -> None:
    """For a context so long that each run of the reference takes a second. The bound comes from
    only a few, which may all be lucky, and so it is doubled."""
    want = reference.attention(problem)
    bound = attention_bound(problem, want, rounds, most_grids=_FEW_GRIDS)
    _assert_close(problem, got, want, Bound(*(2 * each for each in bound)), problem.live_rows(), "")


def between_two_runs(attention: "AttentionSubject", problem: Problem) -> Bound:
    """For runs that may take different paths through the kernel: each is within the bound."""
    bound = attention_bound(problem, reference.attention(problem), dict(attention.supports.rounds))
    return Bound(*(2 * each for each in bound))


def assert_same(
    problem: Problem,
    got: Attended,
    before: Attended,
    how: str,
    bound: Bound = RERUN,
    rows: torch.Tensor | None = None,
) -> None:
    """Both answers have the rows of `problem`. By default, all but its padding are compared."""
    rows = problem.live_rows() if rows is None else rows
    is_finite = all(each[rows].isfinite().all() for each in before if each is not None)
    require(is_finite, "the output that it compares with is not finite, which other laws report")
    _assert_close(problem, got, before, bound, rows, f"{how}, ")


def only_rows(answer: Attended, rows: torch.Tensor) -> Attended:
    return Attended(answer.out[rows], None if answer.lse is None else answer.lse[rows])


def where(problem: Problem, token: int, head: int) -> str:
    request = int(torch.searchsorted(problem.cu_seqlens_q, token, right=True)) - 1
    return f"request {request}, query {token - int(problem.cu_seqlens_q[request])}, head {head}"


def assert_finite(problem: Problem, out: torch.Tensor, rows: torch.Tensor, how: str = "") -> None:
    if (not_finite := ~out[rows].isfinite().all(-1)).any():
        raise ViolationError(
            f"{how}the output is not finite in {int(not_finite.sum()):,} of "
            f"{not_finite.numel():,} rows, first at {_where_worst(problem, rows, not_finite.int())}"
        )


def _where_worst(problem: Problem, rows: torch.Tensor, errors: torch.Tensor) -> str:
    token, head = divmod(int(errors.argmax()), errors.shape[1])
    return where(problem, int(rows.nonzero()[token]), head)


def _share(error: float) -> str:
    return f"{error:.2%}" if error < 100 else "over 100 times its size"


def _assert_close(
    problem: Problem, got: Attended, want: Attended, bound: Bound, rows: torch.Tensor, how: str
) -> None:
    worst = functools.partial(_where_worst, problem, rows)
    assert_finite(problem, got.out, rows, how)
    got, want = only_rows(got, rows), only_rows(want, rows)
    errors, whole = row_errors(got.out, want.out), relative_error(got.out, want.out)
    if errors.max() > bound.row or whole > bound.whole:
        raise InexactError(
            f"{how}the output is off by {_share(whole)} (the bound is {bound.whole:.2%}), and by "
            f"{_share(float(errors.max()))} at {worst(errors)} "
            f"(the bound for a row is {bound.row:.2%})",
            float(errors.max()),
        )
    if got.lse is not None and want.lse is not None:
        errors = (got.lse - want.lse).abs().nan_to_num(torch.inf, torch.inf)
        if errors.max() > bound.lse:
            raise ViolationError(
                f"{how}the lse is off by {errors.max():.3g} at {worst(errors)} "
                f"(the bound is {bound.lse:.3g})"
            )
