"""A sample finds a fault at an edge, and never makes one up."""

import pytest
import torch
import triton
import triton.language as tl

from roofproof.sanitizing.outcomes import why_not_run
from tests.sanitizing.conftest import faults

SMALL = 0.02  # a budget
each_twin = pytest.mark.parametrize("is_sound", [True, False], ids=["sound", "faulty"])


@triton.jit
def fill(out, rows, columns, masks_columns: tl.constexpr):
    row = tl.program_id(0) * 4 + tl.arange(0, 4)[:, None]
    column = tl.program_id(1) * 4 + tl.arange(0, 4)[None, :]
    mask = (row < rows) & ((column < columns) | (not masks_columns))
    tl.store(out + row * columns + column, 1.0 * row, mask=mask)


@each_twin
def test_the_edges_of_a_large_grid_are_checked(observe, is_sound):
    def launch():
        fill[(250, 250)](torch.empty(999, 999, device="cuda"), 999, 999, is_sound)

    observed = observe(launch, budget=SMALL)
    assert observed.sampled_launches == {"fill": 1}
    assert observed.void_because == "a launch of fill was sampled"
    assert (("wild write", "out") in faults(observed)) != is_sound
    assert bool(faults(observed)) != is_sound


def test_tensors_of_a_gpus_size_take_no_time_or_memory(observe):
    def multiply():
        x = torch.randn(2**17, 2**17, device="cuda", dtype=torch.bfloat16, requires_grad=True)
        (x @ x).sum().backward()
        assert x.grad.shape == x.shape

    assert observe(multiply).void_because == "torch's randn did not fit the budget"


def test_what_cannot_be_done_with_a_mapped_tensor_is_a_gap(observe):
    observe(lambda: torch.zeros(10**7, device="cuda").resize_(10**7 + 1))
    with pytest.raises(RuntimeError) as raised:
        observe(lambda: torch.empty(10**7, device="cuda").untyped_storage().resize_(0))
    assert "cannot be resized" in why_not_run(raised.value, [])


def test_what_fits_the_budget_runs_in_full(observe):
    def launch():
        out = torch.empty(39, 39, device="cuda")
        fill[(10, 10)](out, 39, 39, True)
        assert out[:, 0].tolist() == list(range(39))

    observed = observe(launch)
    assert (observed.void_because, observed.sampled_launches) == (None, {})
