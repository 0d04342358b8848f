"""What attention returns."""

import math

import torch

from roofproof.contracts.attention_judging import (
    ATTENTION_REFERENCE,
    assert_answer_is_close,
    assert_answer_within_bound,
    assert_finite,
    assert_within_bound,
    contents_for,
    problem_for,
    where,
)
from roofproof.harness.declaring.law import law
from roofproof.harness.errors import require
from roofproof.harness.sampling.cases import cases, ranked
from roofproof.properties.kernels.attention.listed import (
    blocks_in_long_contexts,
    given_in_miniature,
    largest_and_given,
)
from roofproof.properties.strategies.problems import paged, with_common_prefix
from roofproof.properties.strategies.regimes import (
    AT_BOUNDARIES,
    EVERY_REGIME,
    SHORT,
    decode,
    long_context,
    longest_context,
    longest_prefill,
    mixed,
    split_decodes,
    split_drafts,
    ungrouped,
    window_across_tiles,
    workloads_of,
)
from roofproof.spec.attention import reference
from roofproof.spec.attention.bound import formats_of

AGAINST_THE_REFERENCE = {
    "authority": "mathematics",
    "own_oracle": ATTENTION_REFERENCE,
    "effort": "few examples",
}
OVERFLOWING_SCORE = 200  # exp() overflows fp32 at 89
_VERY_LONG = 2**16
_IN_BF16 = {"cache": "bf16", "k_scale": 1.0, "v_scale": 1.0}


@law(
    **AGAINST_THE_REFERENCE,
    is_the_plainest=True,
    workload=workloads_of(*EVERY_REGIME, only_plain=[longest_prefill]),
    examples=37,
    for_the_subject=largest_and_given,
)
def test_paged_attention_is_within_the_bound(attention, workload):
    """The error of the output and of the log-sum-exp is at most 2·x + 0.002, where x is the
    reference's own error when it rounds what the kernel may round."""
    assert_within_bound(attention, contents_for(attention, workload))


@law(
    **AGAINST_THE_REFERENCE,
    workload=workloads_of(*EVERY_REGIME, only_plain=[longest_context]),  # which takes seconds
    examples=34,
    for_the_subject=given_in_miniature,
)
def test_census_counts_every_token_once(attention, workload):
    """With zero queries and one-hot values, the output counts each attended token exactly once."""
    contents, vote = contents_for(attention, workload), 256.0
    w = contents.workload._replace(k_scale=1.0, v_scale=1.0)
    # A very long context is run only here. Equal weights would hide a wrong merge of its splits,
    # so its last head keeps its queries, and is compared with the reference.
    counting = w.heads - 1 if max(w.lengths) > _VERY_LONG and w.heads > 1 else w.heads
    for q, keys, values in contents.requests:
        # Votes for and against keep the tallies small, so that bf16 shows one vote in 100,000.
        voters = (*values.shape[:2], 1)
        choices = torch.randint(w.value_size, voters, generator=contents.random)
        q[:, :counting] = 0
        if counting < w.heads:  # the top scores come late, so splits differ in weight and maximum
            q[:, counting:] *= 1.5 / w.spread
            keys[-len(keys) // 8 :] *= 2
            if w.layout == "latent":  # the votes are columns of its keys, and must not be scored
                q[..., : w.value_size] = 0
                q *= math.sqrt(w.key_size / max(1, w.key_size - w.value_size))
        values.zero_().scatter_(2, choices, vote * contents.normal(*voters).sign())
    # Under these slopes and sinks, every token still has about one vote.
    slopes = torch.rand(w.heads, generator=contents.random) / (2 * w.span) if w.alibi else None
    sinks = 3 * torch.rand(w.heads, generator=contents.random) if w.sinks else None
    contents = contents._replace(workload=w, alibi_slopes=slopes, sinks=sinks)
    problem = problem_for(attention, with_common_prefix(contents))

    want, got = reference.attention(problem), attention(problem)
    assert_finite(problem, got.out, problem.live_rows())
    voters = want.lse.exp()[..., None]
    tally, counted = (out.float() * voters / vote for out in (want.out, got.out))
    rounds = dict(attention.supports.rounds)
    inexact = {"p"} if w.alibi or w.sinks else set()  # or else each weight is exactly 1
    roundoff = sum(
        max(torch.finfo(each).eps / 2 for each in formats_of(part, problem, rounds))
        for part in inexact | rounds.keys() & {"v"}
    )
    noise = roundoff * (tally.abs() + 2 * (voters / w.value_size).sqrt())
    wrong = ~((counted - tally).abs() <= 0.25 + tally.abs() / 128 + noise)
    wrong &= problem.live_rows()[:, None, None]
    wrong[:, counting:] = False
    assert not wrong.any(), (
        f"at {where(problem, *wrong.nonzero()[0, :2].tolist())}, a tally of {tally[wrong][0]:.2f} "
        f"comes out as {counted[wrong][0]:.2f}: a token is dropped, doubled or leaked, or else "
        "intermediate results are rounded too coarsely, such as partial sums to bf16"
    )
    if counting < w.heads:
        assert_answer_is_close(problem, got, rounds)


@law(
    **AGAINST_THE_REFERENCE,
    workload=workloads_of(*SHORT, ungrouped, *AT_BOUNDARIES, softcaps=(1.0, 2.0, 30.0)),
    depth=cases([0.0], [1.0], [n / 100 for n in range(1, 100)]),
    examples=14,
)
def test_needle_returns_its_value(attention, workload, depth):
    """If one key is aligned with the queries, with a score that overflows exp(), the output is its
    value. Under a soft cap, it gets the cap's weight."""
    contents = contents_for(attention, workload)
    key = _aim_the_queries(contents)
    for _, keys, _ in (each for each in contents.requests if len(each.keys)):
        oldest = max(0, len(keys) - (contents.workload.window or len(keys)))
        keys[oldest + round(depth * (len(keys) - 1 - oldest))] = OVERFLOWING_SCORE * key
    assert_within_bound(attention, contents)


@law(
    **AGAINST_THE_REFERENCE,
    workload=workloads_of(
        mixed,
        window_across_tiles,
        only_plain=[decode, split_drafts, longest_prefill],
        never=["softcap", "alibi", "sinks", "shared_pages"],
    ),
    examples=8,
    for_the_subject=blocks_in_long_contexts,
)
def test_masked_keys_take_no_weight(attention, workload):
    """A key with a huge score changes nothing for a query that must not see it: one behind the
    window, in the future, or in an unused row."""
    contents = contents_for(attention, workload)
    w, loud = contents.workload, OVERFLOWING_SCORE * _aim_the_queries(contents)
    for q, keys, _ in contents.requests:
        if w.window:
            keys[: max(0, len(keys) - len(q) - w.window + 1)] = loud
        if len(q) > 1:
            keys[-1] = loud
    problem = problem_for(attention, contents)
    if attention.supports.unused_rows == "anything":
        problem = paged(contents, "anything", device=attention.settings.device, unused_key=loud)
    assert_answer_within_bound(problem, attention(problem), dict(attention.supports.rounds))


@law(
    **AGAINST_THE_REFERENCE,
    needs="bf16",
    workload=workloads_of(decode, ungrouped, mixed, never=["latent"], softcaps=(30.0,)),
    examples=6,
)
def test_scores_keep_the_range_of_bf16(attention, workload):
    """With a bf16 cache, a key whose score would overflow fp16 still gets all the attention."""
    require(workload["layout"] != "latent", "a latent cache's values would move such scores")
    contents = contents_for(attention, workload | _IN_BF16)
    key, factor = _aim_the_queries(contents), 512  # the other scores stay as they were
    for q, keys, _ in contents.requests:
        q *= factor
        keys /= factor
        keys[-max(1, len(q)) :][:1] = OVERFLOWING_SCORE * key
    assert_within_bound(attention, contents)


@law(
    **AGAINST_THE_REFERENCE,
    workload=workloads_of(*SHORT, *AT_BOUNDARIES, softcaps=(1.0, 50.0)),
    examples=15,
)
def test_low_scores_still_attend(attention, workload):
    """When every score is very negative, the attention weights still sum to one."""
    contents = contents_for(attention, workload)
    w, key = contents.workload, _aim_the_queries(contents)
    # With equal values, the answer does not hang on how such large scores are rounded.
    value = contents.normal(w.kv_heads, w.value_size)
    for _, keys, values in contents.requests:
        keys -= OVERFLOWING_SCORE * key
        values[:] = value
    sinks = contents.sinks - 2 * OVERFLOWING_SCORE if w.sinks else None
    assert_within_bound(attention, contents._replace(sinks=sinks))


@law(
    **AGAINST_THE_REFERENCE,
    workload=workloads_of(
        mixed, decode, only_plain=[split_decodes], never=["alibi", "sinks"], softcaps=(30.0, 50.0)
    ),
    examples=5,
)
def test_faint_tokens_still_count(attention, workload):
    """Tokens with 1/2,000 of their neighbour's attention weight still contribute their values."""
    contents = contents_for(attention, workload)
    key = _aim_the_queries(contents)
    for _, keys, values in contents.requests:
        # Every tile has a heavy token, which has no value. So the output is the faint ones' alone.
        keys.zero_()[::16] = math.log(2000) * key
        values.fill_(1.0)[::16] = 0
    assert_within_bound(attention, contents)


@law(
    **AGAINST_THE_REFERENCE,
    needs="bf16",
    workload=workloads_of(only_plain=[long_context]),
    examples=1,
)
def test_small_values_add_up_beside_a_large_one(attention, workload):
    """Thousands of small values still contribute after one large one. A bf16 accumulator would lose
    them."""
    contents, large = contents_for(attention, workload | _IN_BF16), 2.0**15
    for q, _, values in contents.requests:
        q.zero_()
        values.fill_(0.375)  # a tile of 256 of them is under half of bf16's step at `large`
        values[:1] = values[-len(q) :][:1] = large  # whichever end a kernel starts from
    assert_within_bound(attention, contents)


@law(
    **AGAINST_THE_REFERENCE,
    workload=workloads_of(mixed, decode, long_context, never=["latent"], softcaps=(30.0, 50.0)),
    scaling=ranked(  # the first three meet every feature
        ["sinks"],
        ["large scores"],
        ["tiny values"],
        ["large scores"],
        ["huge values"],
        ["flat scores"],
    ),
    examples=6,
)
def test_extreme_inputs_stay_within_the_bound(attention, workload, scaling):
    """The error bound holds when the scores, the values or the sinks are tiny or huge."""
    if scaling == "sinks" and "sinks" in attention.supports.features:
        workload = workload | {"sinks": True, "alibi": False}
    contents = contents_for(attention, workload)
    w = contents.workload
    for q, _, values in contents.requests:
        q *= {"large scores": 8, "flat scores": 2**-6}.get(scaling, 1)
        if scaling == "huge values":  # of one sign, so that a sum in fp16 overflows
            q /= 8
            values.abs_()
    if "values" in scaling and w.layout != "latent":  # whose values are its keys
        factor = 2.0**12 if scaling == "huge values" else 2.0**-8
        for request in contents.requests:
            request.values.mul_(factor)
        w = w._replace(v_scale=w.v_scale * factor if w.v_scale != 1 else 1.0)
    sinks = contents.sinks
    if scaling == "sinks" and w.sinks:
        sinks[::2], sinks[1::4] = -100, 100
    assert_within_bound(attention, contents._replace(workload=w))


def _aim_the_queries(contents):
    """Points all queries of a KV head one way. Returns a key with which they score about 1."""
    w = contents.workload
    direction = contents.normal(w.kv_heads, w.key_size)
    columns = torch.arange(w.key_size)
    is_free = (columns >= w.value_size % w.key_size) | (w.layout != "latent")
    direction = (direction.sign() + direction / 4) * is_free * math.sqrt(w.key_size / is_free.sum())
    for q, _, _ in contents.requests:
        # A little noise, or every row would round in the same way.
        q[:] = 2 * direction.repeat_interleave(w.group, 0) + contents.normal(*q.shape) / 4
    return direction / (2 * w.sm_scale * direction.square().sum(-1, keepdim=True))
