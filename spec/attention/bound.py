"""The FP8 bound: how far a correct kernel may be from the reference.

The constants are the acceptance test of the public kernel challenge for Muse Spark's attention.
"""

from functools import partial

import torch

from roofproof.spec.attention.reference import attend, e4m3_queries
from roofproof.spec.attention.step import MUSE_SPARK_SHAPES, Step, shape_of

STORED_TOLERANCE = 0.08
ROW_ALLOWANCE = 5  # one row may be off by this many times the tolerance
_LEAST_TOLERANCE, _CAP = 0.03, 0.15


def relative_error(got: torch.Tensor, want: torch.Tensor) -> float:
    difference = (got.double() - want.double()).norm()
    return float(difference / want.double().norm()) if difference else 0.0


def row_errors(got: torch.Tensor, want: torch.Tensor) -> torch.Tensor:
    """Each row's error against its own norm, or a tenth of the mean norm if that is larger."""
    norms = want.double().norm(dim=-1)
    scale = torch.maximum(norms, norms.mean() / 10).clamp(min=1e-300)
    errors: torch.Tensor = (got.double() - want.double()).norm(dim=-1) / scale
    return errors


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
        return min(_CAP, _tolerance_for(fp8_query_error(step)))
    return tolerance_for_few_queries(step)


def tolerance_for_few_queries(step: Step) -> float:
    """The cap assumes many heads. With few, a sound kernel can pass it, and one rounding is a poor
    guide to another, so this takes the worst of several grids, spaced over one binade."""
    return _tolerance_for(max(fp8_query_error(step, 2 ** (i / 5)) for i in range(5)))


def _tolerance_for(query_error: float) -> float:
    return max(_LEAST_TOLERANCE, 2.5 * query_error + 0.015)
