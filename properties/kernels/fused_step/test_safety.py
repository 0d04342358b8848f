"""What a Triton kernel does to memory in a fused step, as the interpreter sees it."""

from roofproof.contracts.fused_step_judging import production_step, step_for
from roofproof.harness.declaring.law import law
from roofproof.harness.sampling.cases import ranked
from roofproof.properties.kernels import safety
from roofproof.properties.kernels.safety import (
    PRODUCTION_HEADS,
    PRODUCTION_REQUESTS,
    PRODUCTION_TOKENS,
    USUAL_CONTEXT,
    USUAL_ROOM,
    WATCHED,
)
from roofproof.properties.strategies.scenarios import (
    AT_THE_WINDOW,
    SHORT,
    SHORT_EDGES,
    long_context,
    scenarios_of,
    short_decode,
    short_drafts,
    wide_batch,
)
from roofproof.spec.attention.step import Shape, copy_step

SPLIT_AND_UNSPLIT = scenarios_of(*SHORT, *AT_THE_WINDOW, long_context)


def _call(kernel, scenario):
    step = step_for(kernel, scenario)
    return lambda: kernel(copy_step(step))


@law(
    **WATCHED,
    scenario=scenarios_of(*SHORT, *AT_THE_WINDOW, long_context, wide_batch),
    pinned=SHORT_EDGES,
    examples=8,
)
def test_accesses_stay_in_bounds(kernel, scenario):
    """Every load, store and atomic is to an element of the tensor that its pointer came from."""
    safety.assert_in_bounds(kernel, _call(kernel, scenario))


@law(**WATCHED, scenario=SPLIT_AND_UNSPLIT, pinned=SHORT_EDGES[2:3], examples=6)
def test_scratch_is_written_before_it_is_read(kernel, scenario):
    """No program reads memory from `torch.empty` that nothing has written."""
    safety.assert_scratch_is_written(kernel, _call(kernel, scenario))


@law(**WATCHED, scenario=SPLIT_AND_UNSPLIT, pinned=SHORT_EDGES[2:3], examples=6)
def test_programs_do_not_race(kernel, scenario):
    """If a program writes what another in its launch reads or writes, a release and an acquire
    order the two."""
    safety.assert_no_race(kernel, _call(kernel, scenario))


@law(
    **WATCHED,
    scenario=scenarios_of(short_decode, short_decode, short_drafts, short_drafts),
    size=ranked(["requests"], ["context"]),
    pinned=[SHORT_EDGES[1] | {"size": "requests"}],
    examples=4,
)
def test_offsets_do_not_wrap(kernel, scenario, size):
    """No 32-bit offset overflows with a pool of 2³² elements, 128 query heads, and 1,024 requests
    or a million tokens."""
    shape = Shape(**scenario["shape"])._replace(num_q_heads=PRODUCTION_HEADS, num_kv_heads=16)
    many = size == "requests"
    requests, length = (PRODUCTION_REQUESTS, USUAL_CONTEXT) if many else (1, PRODUCTION_TOKENS)
    safety.assert_no_offset_wraps(
        kernel,
        _call(kernel, scenario),
        lambda: kernel.unjudged(production_step(shape, requests, length, USUAL_ROOM)),
        f"lengths=[{length}] * {requests} and 128/16 heads in place of the scenario's",
    )
