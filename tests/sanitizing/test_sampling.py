"""A sample finds a fault at an edge, and never makes one up."""

import math
import unittest

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.runtime.errors import InterpreterError

from roofproof.compat.versions import installed
from roofproof.sanitizer.gpu.hardware import find_gpu
from roofproof.sanitizer.session import Observed, running_session
from roofproof.sanitizer.void_answers import EndlessLoopError
from roofproof.sanitizing.outcomes import why_not_run, why_sampled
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


@triton.jit
def reverse(indices, n):
    tl.store(indices + tl.program_id(0), n - tl.program_id(0))


@triton.jit
def scatter(indices, out, extra):
    """Each index counts from 1, so one that was never computed is out of bounds."""
    program = tl.program_id(0)
    tl.store(out + tl.load(indices + program) - 1, program)
    tl.load(indices + program + extra)


@each_twin
def test_a_void_index_is_not_judged_and_the_other_accesses_are(observe, is_sound):
    def launch():
        indices = torch.empty(5000, device="cuda", dtype=torch.int32)
        reverse[(5000,)](indices, 5000)
        scatter[(5000,)](indices.long(), torch.empty_like(indices), 0 if is_sound else 1)

    found = faults(observe(launch, budget=SMALL))
    assert found == (set() if is_sound else {("wild read", "indices")})


@triton.jit
def fill_if_set(flags, out):
    if tl.load(flags + 99) != 0:
        tl.store(out, 1)


def test_a_store_that_a_void_branch_leaves_out_is_not_missed(observe):
    def launch():
        flags = torch.empty(5000, device="cuda", dtype=torch.int32)
        reverse[(5000,)](flags, 5000)
        index = torch.empty(1, device="cuda", dtype=torch.int32)
        fill_if_set[(1,)](flags, index)
        scatter[(1,)](index, torch.empty(1, device="cuda"), 0)

    assert not faults(observe(launch, budget=SMALL))


def sampled_output():
    out = torch.empty(256, 256, device="cuda")
    fill[(64, 64)](out, 256, 256, True)
    return out


def test_a_loop_that_waits_on_a_void_value_is_ended(observe):
    def launch():
        error = sampled_output().abs().max()
        while error > 1e-3:
            error = error / 2

    with pytest.raises(EndlessLoopError):
        observe(launch, budget=SMALL)


def takes_a_logarithm(out):
    assert math.log(out[99].sum().item()) > 0


def inverts(out):
    torch.linalg.inv(out[96:100, :4])


def has_a_mistake_after_a_comparison(out):
    assert out[99].sum().item() > 0
    out.view(3, 3)


@pytest.mark.parametrize("test", [takes_a_logarithm, inverts, has_a_mistake_after_a_comparison])
def test_an_error_is_excused_only_if_a_void_value_may_be_its_cause(test):
    observed = Observed()
    with (
        running_session(find_gpu(), SMALL) as session,
        session.observing(observed),
        pytest.raises((ValueError, RuntimeError)) as raised,
    ):
        test(sampled_output())
    is_a_mistake = test is has_a_mistake_after_a_comparison
    assert (why_sampled(observed, raised.value) is None) == is_a_mistake


@pytest.mark.parametrize(("written", "is_void"), [(8, False), (4, True)])
@pytest.mark.parametrize("by", ["a kernel", "torch"])
def test_what_a_later_test_writes_to_a_void_workspace_is_sound(by, written, is_void):
    later = Observed()
    with running_session(find_gpu(), SMALL) as session:
        with session.observing(Observed()):
            workspace = sampled_output().view(-1)
        with session.observing(later):
            if by == "torch":
                workspace[:written] = 1
            else:
                reverse[(written,)](workspace, 9)
            total[(1,)](workspace, workspace[8:], 8, True, "pointer")
            workspace[8].item()
    assert bool(later.void_because) == is_void


def test_void_lists_get_no_diff_and_others_do(observe):
    """For the whole output, it would take hours."""

    def compare(output):
        with pytest.raises(AssertionError) as raised:
            unittest.TestCase().assertEqual(output()[:2, 0].tolist(), [1, 2])  # noqa: PT009
        has_a_diff.append("+ [1, 2]" in str(raised.value))

    has_a_diff = []
    observe(compare, sampled_output, budget=SMALL)
    observe(compare, lambda: torch.zeros(2, 2))
    assert has_a_diff == [False, True]


def test_a_test_gets_past_its_comparisons_to_its_next_launch(observe):
    def launch():
        out = torch.empty(999, 999, device="cuda")
        fill[(250, 250)](out, 999, 999, True)
        expected = torch.arange(999.0, device="cuda")[:, None].expand(999, 999)
        torch.testing.assert_close(out, expected)
        assert torch.allclose(out, expected)
        assert (out - expected).abs().max() < 1e-3
        assert (out != expected).sum().item() == 0
        assert not (out != expected).any()
        np.testing.assert_allclose(out.cpu().numpy(), expected.cpu().numpy())
        assert np.allclose(out.cpu().numpy(), expected.cpu().numpy())
        similarity = torch.cosine_similarity(out, expected).mean().item()
        assert 1 - similarity < 0.01 < similarity / similarity
        assert out.sum().item() == pytest.approx(expected.sum().item())
        reverse[(1,)](torch.empty(1, device="cuda"), 1)

    assert observe(launch, budget=SMALL).launches == {"fill": 1, "reverse": 1}


@pytest.mark.parametrize("read", [lambda x: x[99].item(), lambda x: x.tolist()[99]])
def test_no_launch_runs_with_a_size_that_is_void(observe, read):
    def launch():
        sizes = torch.empty(5000, device="cuda", dtype=torch.int32)
        reverse[(5000,)](sizes, 5000)
        reverse[(1,)](torch.empty(read(sizes), device="cuda"), 1)

    observed = observe(launch, budget=SMALL)
    assert "reads an integer that sampling has made void" in observed.stopped_because
    assert (observed.launches, faults(observed)) == ({"reverse": 1}, set())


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
