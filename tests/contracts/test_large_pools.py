"""Every contract's pages are moved equally far, and only a failed allocation is our limit."""

import sys

import pytest
import torch

from tests.faults import attention, kernels
from tests.faults.trying import outcomes

LAW = "paging_reaches_past_int32"


def test_a_fused_steps_offset_that_wraps_only_in_uint32_is_caught():
    wrapped = f"({kernels.ROWS}) * entry[0] * entry[1] % 2**32 // (entry[0] * entry[1])"
    (outcome,) = outcomes("kernel", kernels.plain(kernels.ROWS, wrapped), laws=[LAW])
    assert (outcome.status, outcome.blame) == ("failed", "subject")
    assert "at the end of a large pool" in outcome.reason


def outcome_with(kind, on_the_pool):
    """Of a sound kernel that first does something with its pool of keys."""
    sound = kernels.plain() if kind == "kernel" else attention.plain()

    def kernel(*arguments, **options):
        on_the_pool(arguments[0]["k_cache"] if kind == "kernel" else arguments[1])
        return sound(*arguments, **options)

    vars(kernel).update(vars(sound))
    (outcome,) = outcomes(kind, kernel, laws=[LAW])
    return outcome


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits what is allocated")
@pytest.mark.parametrize("kind", ["kernel", "attention"])
def test_a_kernel_that_copies_its_pool_is_skipped(kind):
    outcome = outcome_with(kind, torch.empty_like)
    assert outcome.status == "skipped"
    assert "copies the pool" in outcome.remarks.warnings[0]


@pytest.mark.parametrize("kind", ["kernel", "attention"])
def test_a_kernels_own_error_that_speaks_of_allocating_is_its_failure(kind):
    def refuse_a_large_one(pool):
        if pool.numel() > 2**31:
            raise RuntimeError("cannot allocate a page number")

    outcome = outcome_with(kind, refuse_a_large_one)
    assert (outcome.status, outcome.blame) == ("failed", "subject")
