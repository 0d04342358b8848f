"""`with sanitize():`."""

import os
import subprocess
import sys
import time
import unittest

import pytest
import torch
import triton
import triton.language as tl
from hypothesis import given, settings
from hypothesis import strategies as st

from roofproof.sanitizer.limits import SimulationLimitError
from roofproof.testing import SanitizerError, sanitize
from tests.sanitizing.test_as_on_a_gpu import zero
from tests.sanitizing.test_launches import doubled


@pytest.mark.parametrize("ending", [KeyError, pytest.skip.Exception, pytest.fail.Exception])
def test_it_raises_for_a_finding_however_the_block_ends(ending):
    def fail():
        with sanitize():
            doubled(torch.ones(20, device="cuda"), is_sound=False)
            raise ending

    with pytest.raises(SanitizerError, match=r"(?s)write in double.*element 20 of `out`") as raised:
        fail()
    assert isinstance(raised.value.__cause__, ending)


def test_a_blocks_own_failure_stands():
    with pytest.raises(AssertionError, match="not close"), sanitize():
        torch.testing.assert_close(doubled(torch.ones(4, device="cuda")), torch.ones(4).cuda())


def test_a_limit_is_a_note_until_max_elements_passes_it():
    with sanitize(max_elements=2**31) as result:
        doubled(torch.ones(20, device="cuda"))
    assert result.launches == {"double": 1}
    assert "passes 2,147,483,648 elements" in result.notes[0]
    with pytest.raises(SanitizerError, match="32-bit overflow"), sanitize(max_elements=2**31 + 1):
        doubled(torch.ones(20, device="cuda"))


def test_a_sampled_block_neither_passes_nor_fails():
    def fail():
        with sanitize(budget=0.01):
            doubled(torch.ones(2**16, device="cuda"))
            raise AssertionError

    with pytest.raises(unittest.SkipTest, match="a launch of double was sampled"):
        fail()


@triton.jit
def lane(out):
    at = tl.inline_asm_elementwise("mov.u32 $0, %laneid;", "=r", [], tl.int32, True, 1)
    tl.store(out, at)


def test_a_limit_that_the_block_catches_is_not_lost():
    def fall_back():
        with sanitize(), pytest.raises(Exception, match="laneid"):
            lane[(1,)](torch.zeros(1, device="cuda"))

    with pytest.raises(SimulationLimitError, match=r"cannot be run on a CPU.*test_block\.py"):
        fall_back()


@pytest.mark.parametrize("expecting", [pytest.raises, unittest.TestCase().assertRaises])
@pytest.mark.parametrize(
    ("call", "is_refused_by_cuda"),
    [
        (lambda x: zero[(1,)](x.cpu(), 4), True),
        (lambda x: x + x.cpu(), True),
        (lambda x: x.numpy(), True),
        (lambda x: doubled(x).cpu().numpy(), False),
    ],
)
def test_expecting_cuda_to_refuse_a_device_is_a_gap(expecting, call, is_refused_by_cuda):
    failures = (
        SimulationLimitError if is_refused_by_cuda else (AssertionError, pytest.fail.Exception)
    )
    with pytest.raises(failures, match=r"(?i)not raise"), sanitize(), expecting(RuntimeError):
        call(torch.ones(4, device="cuda"))


def test_mixing_devices_excuses_no_other_failure():
    with pytest.raises(AssertionError, match="not close"), sanitize():
        torch.testing.assert_close(doubled(ones := torch.ones(4).cuda()), ones * ones.cpu())


@pytest.mark.parametrize(
    ("n", "outcome"), [(4, SimulationLimitError), (2**16, unittest.SkipTest)], ids=str
)
def test_a_made_up_figure_is_a_gap_unless_the_block_was_sampled(n, outcome):
    def measure():
        with sanitize(budget=0.01):
            doubled(torch.ones(n, device="cuda"))
            assert torch.cuda.max_memory_allocated() > 0

    with pytest.raises(outcome):
        measure()


def test_a_block_with_no_launch_warns():
    with pytest.warns(UserWarning, match="no Triton launch"), sanitize():
        torch.ones(1, device="cuda")


def test_hypothesis_shrinks_to_the_smallest_size_that_fails():
    @settings(deadline=None, derandomize=True, database=None)
    @given(st.integers(16, 200))
    def any_size(n):
        with sanitize():
            doubled(torch.ones(n, device="cuda"), is_sound=False)

    with pytest.raises(SanitizerError, match=r"outside its shape \[17\]"):
        any_size()


@settings(deadline=500, database=None)
@given(st.just(20))
def test_a_slow_block_does_not_miss_a_deadline(n):
    with sanitize() as result:
        doubled(torch.ones(n, device="cuda"))
        time.sleep(1)  # well past the quarter more that Hypothesis allows at first
    assert result.launches == {"double": 1}


WITHOUT_THE_INTERPRETER = """
import os, sys
sys.modules["transformers"] = sys.modules["peft"] = None
import torch, triton, triton.language as tl
from roofproof.testing import sanitize

@triton.jit
def halved(x):
    return x / 2

@triton.jit
def kernel(x):
    tl.store(x, halved(tl.load(x + tl.arange(0, 4)).sum()))

def state():
    return triton.JITFunction.run, tl.load, tl.tensor.sum, torch.cuda.is_available, {**os.environ}

before = state()
with sanitize():
    x = torch.ones(4, device="cuda")
    kernel[(1,)](x)
assert x[0] == 2 and state() == before and type(kernel) is triton.JITFunction
"""


def test_it_needs_neither_the_interpreter_nor_transformers_and_leaves_no_trace(tmp_path):
    (tmp_path / "script.py").write_text(WITHOUT_THE_INTERPRETER)
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    ended = subprocess.run([sys.executable, tmp_path / "script.py"], env=environment, check=False)
    assert ended.returncode == 0
