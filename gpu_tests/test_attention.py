"""The attention step against its floor and its peers."""

import pytest

from roofproof.gpu_tests.support import timing
from roofproof.gpu_tests.support.machine import ceilings
from roofproof.gpu_tests.support.peers import peers
from roofproof.properties.fused_step.steps import assert_step_within_bounds, assert_within_bound
from roofproof.properties.harness.errors import describe
from roofproof.spec.attention import floor, reference
from roofproof.spec.attention.step import shape_of


@pytest.mark.benchmark(group="attention", timer=timing.CLOCK.read)
def test_attention(timed_kernel, benchmark, case):
    kernel, device = timed_kernel, timed_kernel.settings.device
    step = case.make_step(device)
    assert_step_within_bounds(kernel, step)

    # The bare function: the guard around it would be timed too.
    subject = kernel.call(kernel.name, lambda: timing.Timed(lambda: kernel.target(step), device))
    ready, left_out = _checked_peers(step, device)
    peer_seconds = timing.record(benchmark, subject, ready)
    assert_within_bound(step, subject.output, "as timed, the output")

    work, best = floor.work(shape_of(step), step["seq_lens"].tolist()), ceilings(device)
    timing.hold_to_floor(benchmark, work.floor_seconds(best.bandwidth, best.peak_flops))
    benchmark.extra_info.update(
        share_of_copy_bandwidth=work.bytes / benchmark.stats["median"] / best.copy_bandwidth,
        peers=peer_seconds,
        peers_left_out=left_out,
    )


def _checked_peers(step, device):
    """A peer that is missing, broken or wrong here is named, and does not stop the run."""
    queries, ready, left_out = reference.scaled_queries(step).bfloat16(), {}, {}
    for name, peer in peers(device).items():
        try:
            timed = timing.Timed(peer(step, queries), device)
            timed.seconds()
            assert_within_bound(step, reference.gated(step, timed.output.float()).bfloat16())
        except ModuleNotFoundError as error:
            left_out[name] = f"{error.name} is not installed"
        except Exception as error:
            left_out[name] = describe(error)
        else:
            ready[name] = timed
    return ready, left_out
