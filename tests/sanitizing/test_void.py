"""What sampling left out causes no finding and no failure, and hides as little as it can."""

import copy
import io
import math
import pickle
import tempfile
import unittest

import numpy as np
import pytest
import safetensors.torch
import torch
import triton
import triton.language as tl

from roofproof.sanitizer.gpu.hardware import find_gpu
from roofproof.sanitizer.session import Observed, running_session
from roofproof.sanitizer.void_answers import EndlessLoopError
from roofproof.sanitizing.outcomes import why_sampled
from tests.sanitizing.conftest import faults
from tests.sanitizing.test_sampled_loops import total
from tests.sanitizing.test_sampling import SMALL, each_twin, fill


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


@pytest.mark.parametrize(
    ("size_of", "is_void"),
    [
        (lambda x: int(x[99, 0]), True),
        (lambda x: int(x[99, 0].item()), True),
        (lambda x: math.ceil(x[99, 0].item() / 2), True),
        (lambda x: round(x[99, 0].item()), True),
        (lambda x: len(torch.ones(256)[x[99] > 0]), True),
        (lambda x: len(x[99].nonzero()), True),
        (lambda x: len(x[99][torch.arange(256) > 0]), False),
        (lambda x: len(torch.ones(256)[x[99].long()]), False),
        (lambda x: len([round(x[99, 0].item(), 2)]), False),
    ],
)
def test_nor_with_a_size_from_void_floats(observe, size_of, is_void):
    def launch():
        reverse[(1,)](torch.empty(size_of(sampled_output()), device="cuda"), 1)

    observed = observe(launch, budget=SMALL)
    assert ("reverse" in observed.launches, faults(observed)) == (not is_void, set())


def saved_and_loaded(x):
    file = io.BytesIO()
    torch.save(x, file)
    return torch.load(io.BytesIO(file.getvalue()))


def through_a_safetensors_file(x):
    with tempfile.TemporaryDirectory() as folder:
        safetensors.torch.save_file({"x": x.clone()}, f"{folder}/x")
        return safetensors.torch.load_file(f"{folder}/x")["x"].clone()


@pytest.mark.parametrize(
    "through",
    [
        lambda x: torch.tensor(x.tolist()),
        lambda x: torch.from_numpy(x.cpu().numpy().copy()),
        saved_and_loaded,
        through_a_safetensors_file,
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: safetensors.torch.load(safetensors.torch.save({"x": x.clone()}))["x"],
        copy.deepcopy,
    ],
)
def test_an_index_stays_void_through_the_hosts_data(observe, through):
    def launch():
        indices = through(sampled_output()[99, :4]).long().cuda()
        scatter[(1,)](indices, torch.empty(256, device="cuda"), 0)

    observed = observe(launch, budget=SMALL)
    assert ("scatter" in observed.launches, faults(observed)) == (True, set())
