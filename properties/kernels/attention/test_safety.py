"""What a Triton attention kernel does to memory, as the interpreter sees it."""

import functools

from roofproof.contracts.attention_judging import contents_for, problem_for
from roofproof.harness.declaring.law import law
from roofproof.harness.sampling.cases import ranked
from roofproof.properties.kernels import safety
from roofproof.properties.kernels.attention.listed import long_and_given, widest_long_and_given
from roofproof.properties.kernels.safety import (
    PRODUCTION_HEADS,
    PRODUCTION_REQUESTS,
    PRODUCTION_TOKENS,
    USUAL_CONTEXT,
    USUAL_ROOM,
    WATCHED,
)
from roofproof.properties.strategies.problems import production_problem
from roofproof.properties.strategies.regimes import (
    EVERY_REGIME,
    SHORT,
    decode,
    long_context,
    odd_group,
    split_decodes,
    ungrouped,
    workloads_of,
)

SPLIT_AND_UNSPLIT = workloads_of(*SHORT, ungrouped, odd_group, long_context, split_decodes)


def _call(attention, workload):
    return functools.partial(attention, problem_for(attention, contents_for(attention, workload)))


@law(
    **WATCHED,
    workload=workloads_of(*EVERY_REGIME),
    examples=28,
    for_the_subject=widest_long_and_given,
)
def test_accesses_stay_in_bounds(attention, workload):
    """Every load, store and atomic is to an element of the tensor that its pointer came from."""
    safety.assert_in_bounds(attention, _call(attention, workload))


@law(**WATCHED, workload=SPLIT_AND_UNSPLIT, examples=14, for_the_subject=long_and_given)
def test_scratch_is_written_before_it_is_read(attention, workload):
    """No program reads memory from `torch.empty` that nothing has written."""
    safety.assert_scratch_is_written(attention, _call(attention, workload))


@law(**WATCHED, workload=SPLIT_AND_UNSPLIT, examples=14, for_the_subject=long_and_given)
def test_programs_do_not_race(attention, workload):
    """If a program writes what another in its launch reads or writes, a release and an acquire
    order the two."""
    safety.assert_no_race(attention, _call(attention, workload))


@law(
    **WATCHED,
    workload=workloads_of(decode, never=["strided", "empty_requests", "shared_pages"]),
    size=ranked(["requests"], ["context"], ["prefill"], ["ungrouped"], ["requests"]),
    examples=10,
)
def test_offsets_do_not_wrap(attention, workload, size):
    """No 32-bit offset overflows with a pool of 2³² elements, 128 query heads, and 1,024 requests
    or a million tokens."""
    small = attention.workload(workload)
    requests, new, length = PRODUCTION_REQUESTS, 1, USUAL_CONTEXT
    if size == "context":
        requests, length = 1, PRODUCTION_TOKENS
    elif size == "prefill":
        new = PRODUCTION_TOKENS // PRODUCTION_REQUESTS
        new = min(new, attention.supports.max_q_len or new)
    kv_heads = PRODUCTION_HEADS if size == "ungrouped" else 8
    if small.layout == "latent":
        kv_heads = 1
    large = small._replace(
        q_lens=[new] * requests,
        lengths=[length] * requests,
        kv_heads=kv_heads,
        group=PRODUCTION_HEADS // kv_heads,
        window=small.window and length // 2,
        room=max(0, USUAL_ROOM - length),
    )
    safety.assert_no_offset_wraps(
        attention,
        _call(attention, workload),
        lambda: attention.unchecked(production_problem(large)),
        f"q_lens=[{new}] * {requests}, lengths=[{length}] * {requests}, kv_heads={kv_heads} and "
        f"group={large.group} in place of the workload's",
    )
