"""Programs run in order here, and an atomic must not make that order look guaranteed."""

import pytest
import torch
import triton
import triton.language as tl

from tests.sanitizing.conftest import faults


@triton.jit
def mean(total, counter, out, how: tl.constexpr):
    program, last = tl.program_id(0), tl.num_programs(0) - 1
    if how == "the first zeroes the total" and program == 0:
        tl.store(total, 0.0)
    tl.atomic_add(total, 1.0)
    if how == "the highest reads it":
        if program == last:
            tl.store(out, tl.load(total) / 4)
    elif how == "the last to arrive reads it":
        if tl.atomic_add(counter, 1) == last:
            tl.store(out, tl.load(total) / 4)
    elif how == "an unlocked update lies between atomics":
        tl.store(out, tl.load(out) + 1)
        tl.atomic_max(total, 1.0)
    elif how == "an update is locked":
        while tl.atomic_cas(counter, 0, 1) == 1:
            pass
        tl.store(out, tl.load(out) + 1)
        tl.atomic_xchg(counter, 0)
    elif how != "the first zeroes the total":
        while tl.load(counter, volatile=True) < program:
            pass
        if how == "each polls, and then acquires":
            tl.atomic_add(counter, 0, sem="acquire")
        tl.store(out, tl.load(out) + 1)
        tl.atomic_add(counter, 1, sem="release")


@pytest.mark.parametrize(
    ("how", "raced"),
    [
        ("the first zeroes the total", "total"),
        ("the highest reads it", "total"),
        ("the last to arrive reads it", None),
        ("an unlocked update lies between atomics", "out"),
        ("an update is locked", None),
        ("each polls, and then acquires", None),
        ("each only polls", "out"),
    ],
)
def test_an_acquire_orders_only_a_program_that_may_have_waited(observe, how, raced):
    def launch():
        total, out = torch.zeros(1, device="cuda"), torch.zeros(1, device="cuda")
        mean[(4,)](total, torch.zeros(1, device="cuda", dtype=torch.int32), out, how)

    assert faults(observe(launch)) == ({("race", raced)} if raced else set())
