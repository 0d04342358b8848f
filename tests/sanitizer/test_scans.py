"""Reductions and scans with a kernel's own combine function, and Triton's that are built so."""

import pytest
import torch
import triton
import triton.language as tl

from roofproof.sanitizer.devices import faithful_to_a_gpu, interpreter_is_on
from tests.faults import edited

pytestmark = pytest.mark.skipif(not interpreter_is_on(), reason="Triton compiles for a GPU here")

CALLS = []


@triton.jit
def compose(scale, shift, next_scale, next_shift):
    CALLS.append(None)
    return scale * next_scale, shift * next_scale + next_shift


@triton.jit
def compose_with_a_branch(scale, shift, next_scale, next_shift):
    if next_scale < 0 and tl.abs(next_scale) == 1:
        return -scale, next_shift - shift
    return compose(scale, shift, next_scale, next_shift)


@triton.jit
def recur(
    scales,
    shifts,
    scanned,
    reduced,
    combine: tl.constexpr,
    axis: tl.constexpr,
    reverse: tl.constexpr,
):
    at = tl.arange(0, 4)[:, None] * 8 + tl.arange(0, 8)[None, :]
    steps = tl.load(scales + at), tl.load(shifts + at)
    _, states = tl.associative_scan(steps, axis, combine, reverse=reverse)
    _, last = tl.reduce(steps, axis, combine, keep_dims=True)
    tl.store(scanned + at, states)
    tl.store(reduced + at, last)


def states_of(scales, shifts, axis):
    states = [torch.zeros(())]
    for scale, shift in zip(scales.unbind(axis), shifts.unbind(axis), strict=True):
        states.append(states[-1] * scale + shift)
    return torch.stack(states[1:], axis)


@pytest.mark.parametrize("combine", [compose, compose_with_a_branch])
@pytest.mark.parametrize(("axis", "reverse"), [(0, False), (1, True), (-1, False)])
def test_a_linear_recurrence_keeps_its_order(combine, axis, reverse):
    random = torch.Generator().manual_seed(0)
    scales = torch.tensor([-1.0, 1.0, 2.0])[torch.randint(3, (4, 8), generator=random)]
    shifts = torch.randint(-9, 9, (4, 8), generator=random).float()
    scanned, reduced = torch.empty(4, 8), torch.empty(4, 8)
    CALLS.clear()
    with faithful_to_a_gpu("cpu"):
        recur[(1,)](scales, shifts, scanned, reduced, combine, axis, reverse)
    flipped = [axis] if reverse else []
    want = states_of(scales.flip(flipped), shifts.flip(flipped), axis).flip(flipped)
    assert scanned.equal(want)
    assert (reduced == states_of(scales, shifts, axis).narrow(axis, -1, 1)).all()
    assert combine is compose_with_a_branch or len(CALLS) <= 6


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32])
@pytest.mark.parametrize(
    ("expression", "want"),
    [
        ("tl.reduce(x.reshape(2, 2), None, add)", [5] * 4),
        ("tl.reduce(x.reshape(2, 2), None, add, keep_dims=True).reshape(1)", [5] * 4),
        ("tl.reduce(x[:, None], 1, add)", [3, -4, 7, -1]),
        ("tl.argmax(x, 0, tie_break_left=False)", [2] * 4),
        ("tl.argmin(x, 0, tie_break_left=False)", [1] * 4),
        ("tl.xor_sum(x.to(tl.int32), 0)", [3 ^ -4 ^ 7 ^ -1] * 4),
        ("tl.sort(x)", [-4, -1, 3, 7]),
        ("tl.sort(x, descending=True)", [7, 3, -1, -4]),
        ("tl.flip(x, 0)", [-1, 7, -4, 3]),
        ("tl.sum(tl.topk(x, 2))", [10] * 4),
        ("tl.cumsum(x, reverse=True)", [5, 2, 6, -1]),
        ("tl.histogram(x.to(tl.int32) & 3, 4)", [1, 0, 0, 3]),
    ],
)
def test_tritons_own_functions(expression, want, dtype):
    module, out = edited("one_expression.py", "y = x", f"y = {expression}"), torch.empty(4)
    with faithful_to_a_gpu("cpu"):
        module.compute[(1,)](torch.tensor([3, -4, 7, -1], dtype=dtype), out)
    assert out.tolist() == want
