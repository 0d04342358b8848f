"""How far a correct kernel may be from the reference.

There is one derivation: run the reference again, rounding what the kernel may round, and allow a
multiple of the error that this makes. One rounding is a poor guide to another, so it is repeated
on several grids, spaced over one binade, and the worst is taken.
"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import torch

from roofproof.spec.attention.problem import FORMATS, Attended, Problem, rounded_to
from roofproof.spec.attention.reference import attend, attention, e4m3_queries
from roofproof.spec.attention.step import MUSE_SPARK_SHAPES, Step, shape_of


class Allowance(NamedTuple):
    factor: float
    offset: float
    least: float = 0.0

    def for_error(self, error: float) -> float:
        return max(self.least, self.factor * error + self.offset)


class Bound(NamedTuple):
    whole: float  # on the relative error of the output
    row: float  # the same, for one head of one token
    lse: float  # absolute


# The factor is that of FlashAttention's tests. The offset is for TF32, and fast exp and tanh.
_ATTENTION = Allowance(2, 0.002)
# The acceptance test of the public kernel challenge for Muse Spark's fused step.
_FUSED_STEP, _CAP = Allowance(2.5, 0.015, least=0.03), 0.15
STORED_TOLERANCE = 0.08
ROW_ALLOWANCE = 5  # one row may be off by this many times the tolerance

_ROWS_SAMPLED, _FEWEST_GRIDS, _MOST_GRIDS = 256, 2, 48
# Such coarse rounding changes which key wins in a rare row, so the worst row varies much more.
_FEWEST_GRIDS_AT_8_BITS = 8
_LEAST_SCALE = 2.0**-32
_TOP_FP8_WEIGHT = 256  # a sound kernel scales its weights up before it rounds them to 8 bits


def relative_error(got: torch.Tensor, want: torch.Tensor) -> float:
    difference = (got.double() - want.double()).norm()
    return float(difference / want.double().norm()) if difference else 0.0


def row_errors(got: torch.Tensor, want: torch.Tensor) -> torch.Tensor:
    """Each row's error against its own norm, or a tenth of the mean norm if that is larger."""
    norms = want.double().norm(dim=-1)
    scale = torch.maximum(norms, norms.mean() / 10).clamp(min=1e-300)
    errors: torch.Tensor = (got.double() - want.double()).norm(dim=-1) / scale
    return errors


def formats_of(part: str, problem: Problem, rounds: Mapping[str, str]) -> list[torch.dtype]:
    """What a kernel may round a part to: the queries' 16 bits, and whatever it declares."""
    cache = problem.k_cache.dtype
    declared = FORMATS.get(rounds[part], cache) if part in rounds else problem.q.dtype
    has_the_caches_bits = declared.itemsize == cache.itemsize == 1
    return [*dict.fromkeys([problem.q.dtype, cache if has_the_caches_bits else declared, declared])]


def attention_bound(
    problem: Problem, want: Attended, rounds: Mapping[str, str], most_grids: int = _MOST_GRIDS
) -> Bound:
    """`want` is the reference's answer. The fewer its rows, the more grids are tried."""

    def rounding(grid: float, part: str, exact: torch.Tensor) -> torch.Tensor:
        dtype = max(formats_of(part, problem, rounds), key=lambda each: torch.finfo(each).eps)
        stored_at = _TOP_FP8_WEIGHT / grid if part == "p" and dtype.itemsize == 1 else grid
        while exact.abs().max() * stored_at > torch.finfo(dtype).max and stored_at > _LEAST_SCALE:
            stored_at /= 2  # a sound kernel scales what would saturate
        return rounded_to(exact * stored_at, dtype).float() / stored_at

    live, errors = problem.live_rows(), []
    has_8_bits = any(f.itemsize == 1 for part in rounds for f in formats_of(part, problem, rounds))
    fewest = _FEWEST_GRIDS_AT_8_BITS if has_8_bits else _FEWEST_GRIDS
    grids = min(max(_ROWS_SAMPLED // want.out[live, :, 0].numel(), fewest), most_grids)
    for grid in _grids(grids):
        out, lse = attention(problem, partial(rounding, grid))
        pair = out[live].to(problem.q.dtype), want.out[live]
        assert lse is not None
        assert want.lse is not None
        in_lse = (lse - want.lse).abs().max()
        errors.append((relative_error(*pair), float(row_errors(*pair).max()), float(in_lse)))
    return Bound(*(_ATTENTION.for_error(max(each)) for each in zip(*errors, strict=True)))


def _grids(count: int) -> list[float]:
    return [2 ** (i / count) for i in range(count)]


def mismatch(got: torch.Tensor, want: torch.Tensor, tolerance: float) -> str | None:
    """Why `got` is not within `tolerance` of `want`, or None if it is."""
    if got.shape != want.shape or got.dtype != want.dtype:
        return f"is {got.dtype} {list(got.shape)}, not {want.dtype} {list(want.shape)}"
    if not_finite := int((~got.float().isfinite()).sum()):
        return f"has {not_finite:,} values that are not finite"
    if not (error := relative_error(got, want)) <= tolerance:
        return f"is off by {error:.3g}; the bound is {tolerance:.3g}"
    errors = row_errors(got, want)
    if errors.max() > ROW_ALLOWANCE * tolerance:
        row = [int(i) for i in torch.unravel_index(errors.argmax(), errors.shape)]
        return (
            f"is off by {errors.max():.3g} in row {row}; "
            f"the bound for a row is {ROW_ALLOWANCE * tolerance:.3g}"
        )
    return None


def fp8_query_error(step: Step, stored_at: float = 1.0) -> float:
    """What rounding its queries to E4M3 costs the reference, on a step already stored."""
    rounded = attend(step, partial(e4m3_queries, stored_at=stored_at))
    return relative_error(rounded.bfloat16(), attend(step).bfloat16())


def output_tolerance(step: Step) -> float:
    """The bound on the output of a step whose new tokens are already stored."""
    if shape_of(step) in MUSE_SPARK_SHAPES:
        return min(_CAP, _FUSED_STEP.for_error(fp8_query_error(step)))
    return tolerance_for_few_queries(step)


def tolerance_for_few_queries(step: Step) -> float:
    """The challenge's cap and single grid assume many heads: with few, a sound kernel fails."""
    return _FUSED_STEP.for_error(max(fp8_query_error(step, grid) for grid in _grids(5)))
