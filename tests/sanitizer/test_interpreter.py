"""Triton's interpreter computes what a GPU would, or the law is skipped as our limit."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.runtime import interpreter

from roofproof.sanitizer.devices import faithful_to_a_gpu, interpreter_is_on
from roofproof.sanitizer.interpreter.speed import gathered_loads, scattered_stores
from tests.faults import edited
from tests.faults.trying import outcomes
from tests.faults.unsafe import ARRIVE, BARRIER, BOUNDS, COUNTER, OFFSETS, RACES, kernel

BOUND = "paged_attention_is_within_the_bound"
DEFINED = "@triton.jit\ndef attend_split"
RAMP = torch.tensor([1.0, 2.0, 3.0, 4.0])


def computed(expression, x=RAMP):
    module = edited("one_expression.py", "y = x", f"y = {expression}")
    out = torch.empty(4)
    with faithful_to_a_gpu("cpu"):
        module.compute[(1,)](x, out)
    return out


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("expression", "want"),
    [
        ("tl.sum(x)", [-2] * 4),
        ("tl.max(x)", [3] * 4),
        ("tl.min(x)", [-4] * 4),
        ("tl.argmax(x, 0)", [2] * 4),
        ("tl.argmin(x, 0)", [3] * 4),
        ("tl.cumsum(x)", [1, -1, 2, -2]),
        ("tl.cumprod(x)", [1, -2, -6, 24]),
        ("tl.reduce(x, 0, add)", [-2] * 4),
        ("tl.associative_scan(x, 0, add)", [1, -1, 2, -2]),
        ("tl.abs(x)", [1, 2, 3, 4]),
        ("-x", [-1, 2, -3, 4]),
    ],
)
def test_16_bit_floats_are_numbers_and_not_bit_patterns(expression, want, dtype):
    assert computed(expression, torch.tensor([1, -2, 3, -4], dtype=dtype)).tolist() == want


@pytest.mark.parametrize(
    ("expression", "want"),
    [
        ("x > 1 and x < 4", [0, 1, 1, 0]),
        ("x < 2 or x > 3", [1, 0, 0, 1]),
        ("x > 1 and True and x < 4", [0, 1, 1, 0]),
        ("not x > 2", [1, 1, 0, 0]),
        ("min(x, 2.0)", [1, 2, 2, 2]),
        ("tl.maximum(x, float('nan'))", RAMP.tolist()),
        ("tl.sum((tl.constexpr(2.0) * x)[:, None], 1)", [2, 4, 6, 8]),
        ("tl.sum((tl.constexpr(2.5) < x)[:, None], 1)", [0, 0, 1, 1]),
        ("(x > 1) & (tl.max(x) > 0.5)", [0, 1, 1, 1]),
        ("tl.histogram(x.to(tl.int32), 4)", [0, 1, 1, 1]),
        ("exp2(x)", [2, 4, 8, 16]),
        ("total(x)", [10] * 4),
        ("libdevice.tanh(x)", RAMP.tanh().tolist()),
        ("libdevice.pow(x, 2.0)", [1, 4, 9, 16]),
        ("fast_expf(x)", RAMP.exp().tolist()),
    ],
)
def test_python_has_the_compilers_meaning(expression, want):
    assert computed(expression).tolist() == pytest.approx(want)


@triton.jit
def scaled_stride(out, stride: tl.int64, scale):
    tl.store(out, (stride * stride).to(tl.float32) * scale.to(tl.float32))


@pytest.mark.skipif(not interpreter_is_on(), reason="Triton compiles for a GPU here")
def test_a_scalar_argument_has_the_type_that_the_compiler_gives_it():
    out = torch.empty(1)
    with faithful_to_a_gpu("cpu"):
        scaled_stride[(1,)](out, 2**20, 0.5)
    assert out.item() == 2**39


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.float16, np.float32, np.int64])
@pytest.mark.parametrize("share_masked", [0, 0.5, 1])
@pytest.mark.parametrize("misalignment", [0, 1])
def test_a_large_load_gives_the_bits_that_tritons_own_does(dtype, share_masked, misalignment):
    random, shape, dtype = np.random.default_rng(0), (64, 32), np.dtype(dtype)
    # One is on the heap and one is mapped, so that much of what lies between them is unmapped.
    near, far = (random.integers(2, size=size, dtype=np.uint8) for size in (2**12, 2**22))
    starts = random.choice(np.array([near.ctypes.data, far.ctypes.data], np.uint64), shape)
    pointers = starts + random.integers(500, size=shape, dtype=np.uint64) * dtype.itemsize
    mask = random.random(shape) >= share_masked
    pointers = np.where(mask, pointers + misalignment, 0).T
    operands = pointers, mask.T, random.integers(2, size=pointers.shape).astype(dtype), dtype
    want = interpreter._interpreter.load(*operands)
    with gathered_loads.applied():
        got = interpreter._interpreter.load(*operands)
    assert (got.shape, got.dtype, got.tobytes()) == (want.shape, want.dtype, want.tobytes())


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
@pytest.mark.parametrize("misalignment", [0, 1])
def test_a_large_store_leaves_the_bits_that_tritons_own_does(dtype, misalignment):
    random, shape, size = np.random.default_rng(0), (64, 32), np.dtype(dtype).itemsize
    offsets = random.integers(500, size=shape, dtype=np.uint64) * size + misalignment
    values, mask = random.integers(100, size=shape).astype(dtype), random.random(shape) > 0.5
    want, got = np.zeros(4096, np.uint8), np.zeros(4096, np.uint8)
    interpreter._interpreter.store(want.ctypes.data + offsets, values, mask)
    with scattered_stores.applied():
        interpreter._interpreter.store(got.ctypes.data + offsets, values, mask)
    assert want.any()
    assert got.tobytes() == want.tobytes()


@triton.jit
def add_atomically(sums, olds):
    at = tl.arange(0, 8)
    tl.store(olds + at, tl.atomic_add(sums + at % 2, at.to(tl.bfloat16), mask=at < 7))


@pytest.mark.skipif(not interpreter_is_on(), reason="Triton compiles for a GPU here")
def test_bf16_is_added_atomically():
    sums, olds = torch.ones(2, dtype=torch.bfloat16), torch.zeros(8)
    with faithful_to_a_gpu("cpu"):
        add_atomically[(1,)](sums, olds)
    assert (sums.tolist(), olds[:7].tolist()) == ([13, 10], [1, 1, 1, 2, 3, 5, 7])


def judged(law, *edits):
    (outcome,) = outcomes("attention", kernel(*edits), laws=[law])
    return outcome


def test_a_sample_of_programs_leaves_a_kernels_own_counters_as_they_were():
    kept = ("torch.zeros(2 * batch * heads, dtype=torch.int32)", "KEPT")
    made = ("def attend(", "KEPT = torch.zeros(2**18, dtype=torch.int32)\n\n\ndef attend(")
    module = edited("triton_attention.py", *COUNTER, *kept, *made)
    (outcome,) = outcomes("attention", module.attend, laws=[OFFSETS])
    assert (outcome.status, module.KEPT.any()) == ("passed", False)


FLAGS = "counters + 2 * row + tl.arange(0, SPLITS)"
PEEK = f"tl.min(tl.atomic_load({FLAGS}, sem='acquire'))"
POLL = f"tl.min(tl.atomic_poll({FLAGS}, 1, timeout_ns=0).to(tl.int32))"
RAISE = "tl.atomic_store(counters + 2 * row + split, 1, sem='release')"
NEEDS_ATOMIC_LOADS = pytest.mark.skipif(not hasattr(tl, "atomic_load"), reason="since Triton 3.9")


def behind_flags(raising, looking):
    """Each split raises a flag, and one that then sees all the flags merges."""
    reset = "            tl.store(counters + row, 0)\n"
    return (*COUNTER, ARRIVE, f"0\n        {raising}\n        if {looking} == 1", reset, "")


@NEEDS_ATOMIC_LOADS
@pytest.mark.parametrize(
    ("raising", "looking", "status"),
    [
        (RAISE, PEEK, "passed"),
        (RAISE, POLL, "passed"),
        (RAISE.replace("release", "relaxed"), PEEK, "failed"),
        (RAISE, PEEK.replace("acquire", "relaxed"), "failed"),
        (RAISE, POLL.replace("timeout", "sem='relaxed', timeout"), "failed"),
        (RAISE, f"tl.min(tl.load({FLAGS}))", "failed"),
        (f"{RAISE}; {RAISE.replace('release', 'relaxed')}", PEEK, "failed"),
    ],
)
def test_atomic_loads_and_stores_keep_their_ordering(raising, looking, status):
    outcome = judged(RACES, *behind_flags(raising, looking))
    assert outcome.status == status, outcome.reason
    assert status == "passed" or "no release and acquire" in outcome.reason


@NEEDS_ATOMIC_LOADS
def test_a_poll_that_would_never_end_is_our_limit():
    outcome = judged(RACES, *behind_flags(RAISE, POLL.replace(", timeout_ns=0", "")))
    assert outcome.status == "skipped"
    assert "a program waits for another" in outcome.remarks.unsupported["waiting programs"]


def autotuned(*tiles, assertion="TILE > 0"):
    """A tile of over 128 positions counts some of them twice."""
    configs = ", ".join(f"triton.Config({{'TILE': {tile}}})" for tile in tiles)
    return (
        DEFINED,
        f"@triton.autotune([{configs}], key=[])\n{DEFINED}",
        "D: tl.constexpr\n",
        "D: tl.constexpr, TILE: tl.constexpr\n",
        "end, 128)",
        "end, min(TILE, 128))",
        "start + tl.arange(0, 128)",
        "start + tl.arange(0, TILE)",
        BARRIER,
        f"{BARRIER}    tl.static_assert({assertion})\n",
    )


def test_each_autotune_config_is_judged():
    outcome = judged(BOUND, *autotuned(128, 256))
    assert outcome.status == "failed"
    assert "with autotune config TILE=256" in outcome.reason


def test_a_config_that_would_not_compile_is_passed_over():
    edits = autotuned(256, 128, assertion="TILE <= 128")
    assert judged("needle_returns_its_value", *edits).status == "passed"


CANNOT_BE_RUN = {
    "cannot run inline assembly": [
        "weights, decay = tl.exp(scores - new_top)",
        "weights, decay = tl.inline_asm_elementwise("
        "'mov.u32 $0, %laneid;', '=r,r', [scores], tl.float32, True, 1)",
    ],
    "Triton compiles it": ["tl.log(total)", "tl.log(total) + 0 * tl.extra.cuda.num_warps()"],
    "does not emulate libdevice.lgamma": [
        "as tl\n",
        "as tl\nfrom triton.language.extra import libdevice\n",
        "tl.log(total)",
        "libdevice.lgamma(total)",
    ],
    "a program waits for another": [
        *COUNTER,
        "        if arrived == SPLITS - 1:\n            merge(partials, stats, out, row, "
        "size, SPLITS, D)\n            tl.store(counters + row, 0)",
        "        while tl.atomic_add(counters + row, 0) < SPLITS:\n            pass",
    ],
    "torch.cuda.current_blas_handle": [
        "    slots =",
        "    torch.cuda.current_blas_handle()\n    slots =",
    ],
}


@pytest.mark.parametrize(
    ("law", "cause"),
    [
        *((RACES, cause) for cause in CANNOT_BE_RUN),
        (BOUND, "cannot run inline assembly"),
        (BOUND, "does not emulate libdevice.lgamma"),
        (BOUND, "torch.cuda.current_blas_handle"),
        pytest.param(BOUND, "a program waits for another", marks=pytest.mark.nightly),
    ],
)
def test_what_cannot_be_run_is_our_limit(law, cause):
    outcome = judged(law, *CANNOT_BE_RUN[cause])
    assert outcome.status == "skipped"
    (reason,) = outcome.remarks.unsupported.values()
    assert cause in reason
    assert "triton_attention.py:" in reason


@pytest.mark.parametrize("edit", [("tl.log(total)", "tl.logarithm(total)"), (", D=padded", "")])
def test_a_kernels_own_mistake_is_no_limit(edit):
    outcome = judged(BOUNDS, *edit)
    assert (outcome.status, outcome.blame) == ("failed", "subject")
    assert "(triton_attention.py, line " in outcome.reason
