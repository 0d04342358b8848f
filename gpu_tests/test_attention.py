"""An attention kernel against its floor and its peers."""

import pytest

from roofproof.contracts.inputs import inputs_for
from roofproof.harness.errors import DeclinedError, ViolationError
from roofproof.tracking.timing import rounds, timer
from roofproof.tracking.timing.machine import ceilings, clocks


@pytest.mark.benchmark(group="attention", timer=timer.CLOCK.read)
def test_attention(timed_kernel, other_kernel, setbacks, benchmark, shape):
    device, graph = timed_kernel.settings.device, not setbacks.eager
    inputs, best = inputs_for(shape, timed_kernel), ceilings(device)
    work = inputs.work()
    # No sound time is under this, even with FP8 products.
    least = work.floor_seconds(best.bandwidth, 2 * best.peak_flops)
    contenders = [rounds.Contender(timed_kernel, inputs, least, graph=graph)]
    ready, left_out = rounds.checked_peers(inputs.problem(), device, setbacks)
    if other_kernel:
        try:
            inputs.require_covered_by(other_kernel)
            contenders.append(rounds.Contender(other_kernel, inputs, least, graph=graph))
        except DeclinedError as error:
            left_out[other_kernel.name] = str(error)
        except ViolationError as error:
            raise ViolationError(f"under --versus, {error}") from error.__cause__

    peer_seconds = rounds.time_in_turn(benchmark, inputs, contenders, ready)
    benchmark.extra_info.update(
        clocks(device),
        floor_seconds=work.floor_seconds(best.bandwidth, best.peak_flops),
        share_of_copy_bandwidth=work.bytes / benchmark.stats["median"] / best.copy_bandwidth,
        peers=peer_seconds,
        peers_left_out=left_out,
        eager=bool(setbacks.eager),
    )
    if contenders[1:]:
        benchmark.extra_info.update(versus=rounds.versus(*contenders))
