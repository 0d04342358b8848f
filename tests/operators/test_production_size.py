"""What is concluded where a call is sampled, and what a real GPU's compiled code says."""

import pytest
import torch
import triton
import triton.language as tl

from roofproof.sanitizer.devices import faithful_to_a_gpu
from roofproof.sanitizer.gpu.hardware import find_gpu
from roofproof.sanitizer.gpu.jit_twins import compiled
from roofproof.sanitizer.products import precisions_in
from roofproof.sanitizer.watcher import LaunchRequest
from roofproof.testing import require
from tests.faults.operators import OFFSETS, RACES, RETURNED, VALUES
from tests.faults.trying import outcomes


@triton.jit
def reverse(order, rows):
    tl.store(order + tl.program_id(0), rows - 1 - tl.program_id(0))


@triton.jit
def gather(x, order, out, wide: tl.constexpr, cols: tl.constexpr):
    row = tl.load(order + tl.program_id(0))
    if wide:
        row = row.to(tl.int64)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + row * cols + tl.arange(0, cols))))


def through_a_table(is_wide, top):
    def op(x):
        order, out = x.new_empty(len(x), dtype=torch.int32), x.new_empty(len(x))
        reverse[(len(x),)](order, len(x))
        gather[(len(x),)](x, order, out, wide=is_wide(x), cols=4096)
        return out

    op.supports = {
        "inputs": lambda rows: {"x": torch.randn(rows, 4096, device="cuda")},
        "sizes": {"rows": range(1, top + 1)},
    }
    return op


@pytest.mark.parametrize(
    ("is_wide", "top", "status"),
    [
        (lambda x: False, 2**20, "failed"),
        (lambda x: False, 2**19, "passed"),
        (lambda x: True, 2**20, "passed"),
        (lambda x: x.numel() >= 2**31, 2**20, "passed"),
    ],
)
def test_a_wrap_behind_a_sampled_launch_is_foretold(is_wide, top, status):
    (outcome,) = outcomes("op", through_a_table(is_wide, top), laws=[OFFSETS])
    assert outcome.status == status, outcome.reason
    assert status == "passed" or "each row of `x` is computed in 32 bits" in outcome.reason


def test_sizes_that_no_gpu_could_hold_are_lowered():
    (outcome,) = outcomes("op", through_a_table(lambda x: False, 2**40), laws=[OFFSETS])
    assert "at rows=8388608, since more would not fit" in outcome.reason


def test_a_builder_that_takes_an_integer_from_an_unfilled_tensor_leaves_a_gap():
    def scaled(by):
        def inputs(rows):
            x = torch.randn(rows, 4096, device="cuda")
            return {"x": x * by(x.abs().max().item())}

        op = through_a_table(lambda x: False, 2**20)
        op.supports["inputs"] = inputs
        return next(outcomes("op", op, laws=[OFFSETS]))

    assert scaled(lambda top: top + 1).status == "failed"
    outcome = scaled(lambda top: int(top) + 1)
    assert (outcome.status, [*outcome.remarks.unsupported]) == ("passed", ["production size"])


def test_tops_that_the_builder_rules_out_are_lowered():
    def inputs(rows):
        require(rows <= 2**20, "too many")
        return {"x": torch.randn(rows, 4096, device="cuda")}

    op = through_a_table(lambda x: False, 2**22)
    op.supports["inputs"] = inputs
    (outcome,) = outcomes("op", op, laws=[OFFSETS])
    assert "at rows=1048576, since `inputs` rules out more" in outcome.reason


@triton.jit
def number(out):
    tl.store(out + tl.program_id(0) % 65535, tl.program_id(0))


def test_two_stores_that_meet_only_in_a_sampled_call_are_a_race():
    def op(rows):
        out = torch.zeros(rows, device="cuda", dtype=torch.int32)
        number[(rows,)](out)
        return out

    op.supports = {"inputs": lambda rows: {"rows": rows}, "sizes": {"rows": [4, 2**16]}}
    (outcome,) = outcomes("op", op, laws=[RACES])
    assert "program (65535, 0, 0) writes element 0 of `out`" in outcome.reason


@triton.jit
def square(x, out, precision: tl.constexpr):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
    tl.store(out + at, tl.dot(tl.load(x + at), tl.load(x + at), input_precision=precision))


@pytest.mark.parametrize(
    ("dtype", "precision", "noted"),
    [
        (torch.float32, "tf32", ["tf32"]),
        (torch.float32, "tf32x3", []),
        (torch.float32, "ieee", []),
        (torch.bfloat16, None, ["narrow"]),
    ],
)
def test_the_precision_of_a_compiled_product_is_read(dtype, precision, noted):
    tensors = [torch.zeros(32, 32, dtype=dtype)] * 2
    with faithful_to_a_gpu("cpu"):
        kernel = compiled(LaunchRequest(square, tensors, {"precision": precision}), find_gpu())
    assert list(precisions_in(kernel.asm["ttir"])) == noted


class Wrapped:
    """As FlagGems passes its tensors."""

    def __init__(self, tensor):
        self.dtype, self.address = tensor.dtype, tensor.data_ptr()

    def data_ptr(self):
        return self.address


@triton.jit
def fill(out, n):
    for start in range(tl.program_id(0) * 64, n, 2 * 64):
        at = start + tl.arange(0, 64)
        stored = tl.store(out + at, 1.0, at < n)  # noqa: F841 - as generated kernels have it


def test_a_sampled_output_that_is_passed_by_its_address_is_not_called_unwritten():
    def op(n):
        out = torch.empty(n, device="cuda")
        fill[(2,)](Wrapped(out), n)
        return out

    op.supports = {"inputs": lambda n: {"n": n}, "sizes": {"n": range(1, 2**21)}}
    (outcome,) = outcomes("op", op, laws=[RETURNED])
    assert (outcome.status, outcome.remarks.unsupported) == ("passed", {}), outcome.reason


@triton.jit
def count_programs(counter, total, out):
    tl.atomic_add(total, 1.0)
    if tl.atomic_add(counter, 1) == tl.num_programs(0) - 1:
        tl.store(out, tl.atomic_xchg(total, 0.0))
        tl.atomic_xchg(counter, 0)


def test_a_counter_that_is_kept_between_calls_survives_those_that_are_cut_short():
    counter, total = torch.zeros(1, dtype=torch.int32), torch.zeros(1)

    def op(n):
        out = torch.empty(1, device="cuda")
        count_programs[(n,)](counter, total, out)
        return out

    op.supports = {
        "inputs": lambda n: {"n": n},
        "sizes": {"n": [1, 3, 2**20]},
        "reference": lambda n: torch.tensor([float(n)]),
    }
    for outcome in outcomes("op", op, laws=[OFFSETS, VALUES]):
        assert outcome.status == "passed", outcome.reason


@triton.jit
def tally(counter):
    tl.atomic_add(counter, 1)


def test_both_orders_of_the_programs_are_compared_on_an_int64_output():
    def op(n):
        counter = torch.zeros(1, device="cuda", dtype=torch.int64)
        tally[(n,)](counter)
        return counter

    op.supports = {"inputs": lambda n: {"n": n}, "sizes": {"n": [3]}}
    (outcome,) = outcomes("op", op, laws=[RACES])
    assert outcome.status == "passed", outcome.reason
