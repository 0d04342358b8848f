"""A shortened loop has its last turn checked, at the address that it would really have."""

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime.errors import InterpreterError

from roofproof.compat.versions import installed
from roofproof.sanitizing.outcomes import why_not_run
from tests.sanitizing.conftest import faults
from tests.sanitizing.test_sampling import SMALL, each_twin


@triton.jit
def total(x, out, n, masked: tl.constexpr, how: tl.constexpr):
    at = tl.arange(0, 8)
    pointers, sums = x + at, tl.zeros([8], tl.float32)
    if how == "block pointer":
        block = tl.make_block_ptr(x, (1, n), (n, 1), (0, 0), (1, 8), (1, 0))
    for start in range(0, n, 8):
        if how == "pointer":
            sums += tl.load(pointers, mask=(start + at < n) | (not masked), other=0)
            pointers += 8
        else:
            sums += tl.sum(tl.load(block, boundary_check=(1,) if masked else ()), 0)
            block = tl.advance(block, (0, 8))
    tl.store(out, tl.sum(sums))


@each_twin
@pytest.mark.filterwarnings("ignore:tl.make_block_ptr is deprecated")
@pytest.mark.parametrize("how", ["pointer", "block pointer"])
def test_the_last_turn_of_a_long_loop_has_its_own_address(observe, how, is_sound):
    if how == "block pointer" and installed("triton") >= (3, 9):
        pytest.skip("Triton 3.9 has no block pointers")

    def launch():
        x, out = torch.ones(80_003, device="cuda"), torch.empty(1, device="cuda")
        total[(1,)](x, out, 80_003, is_sound, how)

    observed = observe(launch, budget=SMALL)
    assert observed.sampled_launches == {"total": 1}
    assert [each.element for each in observed.findings.values()] == ([] if is_sound else [80_003])


@triton.jit
def walk(x, n, masked: tl.constexpr, how: tl.constexpr):
    at, start, left = tl.arange(0, 8), 0, n
    if how == "up":
        while start < n:
            tl.load(x + start + at, mask=(start + at < n) | (not masked))
            start += 8
    elif how == "inclusive":
        while n - 1 >= start * 8:
            tl.load(x + start * 8 + at, mask=(start * 8 + at < n) | (not masked))
            start += 1
    else:
        while left > 0:
            tl.load(x + at, mask=(at < left) | (not masked))
            x += 8
            left -= 8


@each_twin
@pytest.mark.parametrize("how", ["up", "inclusive", "down"])
def test_the_last_turn_of_a_long_while_loop_is_checked(observe, how, is_sound):
    n = 8 * 10**5 + 1
    observed = observe(lambda: walk[(1,)](torch.ones(n), n, is_sound, how), budget=SMALL)
    assert observed.sampled_launches == {"walk": 1}
    found = [each.element for each in observed.findings.values() if each.element]
    assert found == ([] if is_sound else [n])


@triton.jit
def take_steps(steps, out, end):
    place, turns = 0, 0
    while place < end:
        place += tl.load(steps + turns)
        turns += 1
    tl.store(out, turns)


@pytest.mark.parametrize(
    ("steps", "turns"),
    [([9], 1), ([3, 3, 3], 3), ([1] * 9, 9), ([1, 1, 1, 9], 4), ([3, 3, 0, 0, 1, 1, 1], 7)],
)
def test_a_while_loop_ends_on_its_own_condition_whatever_its_first_steps(observe, steps, turns):
    def launch():
        out = torch.zeros(1, dtype=torch.int32)
        take_steps[(1,)](torch.tensor(steps, dtype=torch.int32), out, 9)
        assert out.item() == turns

    assert not faults(observe(launch))


@triton.jit
def ring(x, size, turns, how: tl.constexpr):
    slot = 0
    for turn in range(turns):
        tl.load(x + slot)
        if how == "remainder":
            slot = (slot + 1) % size
        elif how == "saturating":
            slot = tl.minimum(slot + 1, size - 1)
        elif how == "reset":
            slot += 1
            if slot == size:
                slot = 0
        else:
            slot += (turn < size - 1).to(tl.int32)


@triton.jit
def ring_by_a_varying_step(x, size, turns):
    slot = 0
    for turn in range(turns):
        tl.load(x + slot)
        step = (turn < size - 1).to(tl.int32)
        slot += step


@pytest.mark.parametrize("how", ["remainder", "saturating", "reset", "stopping", None])
def test_an_index_that_grows_only_at_first_is_not_moved_out_of_bounds(observe, how):
    kernel, options = (ring, [how]) if how else (ring_by_a_varying_step, [])
    observed = observe(lambda: kernel[(1,)](torch.ones(100), 100, 10**6, *options), budget=SMALL)
    assert (observed.sampled_launches.total(), faults(observed)) == (1, set())


@triton.jit
def step_over_the_end(x, n):
    start = 0
    while start != n:
        start += 2


@pytest.mark.parametrize("elements", [37, 10**6])
def test_a_loop_that_outlasts_its_tensors_is_a_gap(observe, elements):
    def launch():
        step_over_the_end[(1,)](torch.ones(elements), elements)

    if elements == 37:
        with pytest.raises(InterpreterError) as raised:
            observe(launch, budget=SMALL)
        assert why_not_run(raised.value, []).startswith("a loop may never end")
    else:
        assert observe(launch, budget=SMALL).sampled_launches == {"step_over_the_end": 1}


@triton.jit
def persistent(x, n, masked: tl.constexpr, how: tl.constexpr):
    tiles = tl.cdiv(n, 8)
    if how == "for":
        for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
            at = tile * 8 + tl.arange(0, 8)
            tl.load(x + at, mask=(at < n) | (not masked))
    else:
        tile = tl.program_id(0)
        while tile >= 0 and tile <= tl.cdiv(n, 8) - 1:
            at = tile * 8 + tl.arange(0, 8)
            tl.load(x + at, mask=(at < n) | (not masked))
            tile += tl.num_programs(0)


@each_twin
@pytest.mark.parametrize("how", ["for", "while"])
def test_the_program_that_gets_the_last_tile_is_in_the_sample(observe, how, is_sound):
    n = 8 * (132 * 500 + 77) + 3

    def launch():
        persistent[(132,)](torch.ones(n, device="cuda"), n, is_sound, how)

    found = observe(launch, budget=SMALL).findings.values()
    assert [each.program for each in found if each.element] == ([] if is_sound else [(77, 0, 0)])
