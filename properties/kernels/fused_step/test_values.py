"""What an attention step returns."""

import math

import torch

from roofproof.contracts.fused_step_judging import (
    ATTENTION_REFERENCE,
    assert_close,
    assert_step_within_bounds,
    assert_within_bound,
    cached_rows,
    step_for,
)
from roofproof.harness.declaring.law import law
from roofproof.harness.sampling.cases import cases, ranked
from roofproof.properties.strategies.scenarios import (
    AT_THE_WINDOW,
    EVERY_MUSE_SPARK_SHAPE,
    LONG_REQUESTS,
    MANY_WINDOWS,
    MORE_ROWS_THAN_A_PROGRAM,
    OTHER_SCALES,
    SHORT,
    SHORT_EDGES,
    WINDOW_EDGES,
    far_positions,
    long_context,
    long_drafts,
    longest_context,
    odd_shape,
    scenarios,
    scenarios_of,
    short_decode,
    short_drafts,
    wide_batch,
)
from roofproof.spec.attention import bound, reference
from roofproof.spec.attention.step import (
    NORM_EPSILON,
    pool_rows,
    projections,
    read_rows,
    shape_of,
    write_rows,
)


@law(
    authority="published",
    own_oracle=ATTENTION_REFERENCE,
    is_the_plainest=True,
    scenario=scenarios_of(
        *SHORT, *AT_THE_WINDOW, long_context, wide_batch, far_positions, any_scales=True
    ),
    pinned=[
        *SHORT_EDGES,
        *OTHER_SCALES,
        *WINDOW_EDGES[2:],
        *MORE_ROWS_THAN_A_PROGRAM,
        *EVERY_MUSE_SPARK_SHAPE,
        *LONG_REQUESTS,
    ],
    examples=10,
    effort="few examples",
)
def test_kernel_is_within_the_fp8_bound(kernel, scenario):
    """The stored keys and values, and the output, are within the FP8 error bounds of the
    reference."""
    assert_step_within_bounds(kernel, step_for(kernel, scenario))


@law(
    authority="convention",
    own_oracle=ATTENTION_REFERENCE,
    needs="tight",
    scenario=scenarios_of(*SHORT, *AT_THE_WINDOW, long_context, far_positions),
    pinned=SHORT_EDGES + WINDOW_EDGES[2:],
    examples=7,
    effort="few examples",
)
def test_kernel_is_tight(kernel, scenario):
    """Every head is within 1% of exact attention, plus up to 2% for the error of bf16 queries."""
    step = step_for(kernel, scenario)
    got, exact, with_bf16, with_bf16_keys = (
        output.unflatten(-1, (-1, shape_of(step).head_dim))
        for output in (
            kernel(step),
            reference.attend(step, reference.exact_queries),
            reference.attend(step, reference.bf16_queries),
            _with_bf16_queries_and_keys(step),
        )
    )
    errors = bound.row_errors(got, exact)
    allowed = 0.01 + bound.row_errors(with_bf16, exact).clamp(max=0.02)
    # On a rare head bf16 queries cost more than 2%, and a kernel that uses them is still right.
    within = (errors <= allowed) | (bound.row_errors(got, with_bf16) <= 0.01)
    within |= bound.row_errors(got, with_bf16_keys) <= 0.01
    assert within.all(), (
        f"request, token and head {(~within).nonzero()[0].tolist()} is off by "
        f"{errors[~within][0]:.2%}; {allowed[~within][0]:.2%} is allowed"
    )


@law(
    authority="mathematics",
    scenario=scenarios_of(
        *SHORT, *AT_THE_WINDOW, long_context, wide_batch, long_drafts, longest_context
    ),
    pinned=SHORT_EDGES + WINDOW_EDGES + MORE_ROWS_THAN_A_PROGRAM + MANY_WINDOWS,
    examples=12,
    effort="few examples",
)
def test_census_counts_every_token_once(kernel, scenario):
    """With zero queries and one-hot values, the output counts each attended token exactly once."""
    step, vote = step_for(kernel, scenario), 256.0
    shape, new = shape_of(step), projections(step)
    new.queries.zero_()
    new.gate.zero_()
    step["v_scale"].fill_(1.0)
    random, tallies = torch.Generator().manual_seed(scenario.get("seed", 0)), []
    for request, cached in enumerate(scenario["lengths"]):
        # Votes for and against keep the tallies small, so that bf16 shows one vote in 100,000.
        voters = (cached + shape.q_len, shape.num_kv_heads, 1)
        choices = torch.randint(shape.head_dim, voters, generator=random)
        signs = torch.randint(2, voters, generator=random) * 2.0 - 1
        votes = torch.zeros(*voters[:2], shape.head_dim).scatter_(2, choices, signs)
        votes = votes.to(new.values.device)
        write_rows(step["v_cache"], cached_rows(step, request), vote * votes[:cached])
        new.values[request] = vote * votes[cached:]
        for end in range(cached + 1, cached + shape.q_len + 1):
            attended = votes[max(0, end - (shape.window or end)) : end]
            tallies.append((attended.sum(0).repeat_interleave(shape.group, 0), len(attended)))

    output = kernel(step).float().view(-1, shape.num_q_heads, shape.head_dim)
    for token, (tally, attended) in enumerate(tallies):
        mean = vote / attended
        norm = ((mean * tally).square().mean(-1, keepdim=True) + NORM_EPSILON).sqrt()
        counted = output[token] * 2 * norm / mean  # a gate of 0 halves the output
        wrong = ~((counted - tally).abs() <= 0.25 + tally.abs() / 128)
        assert not wrong.any(), (
            f"token {token % shape.q_len} of request {token // shape.q_len} should attend "
            f"{attended:,} tokens, but a tally of {tally[wrong][0]:.0f} comes out as "
            f"{counted[wrong][0]:.2f}: a token is dropped, doubled or leaked, or else "
            "intermediate results are rounded too coarsely, such as partial sums to bf16"
        )


@law(
    authority="mathematics",
    scenario=scenarios,
    depth=cases([0.0], [1.0], [n / 100 for n in range(1, 100)]),
    pinned=[edge | {"depth": depth} for edge in SHORT_EDGES[::2] for depth in (0.0, 1.0)],
    examples=6,
    effort="few examples",
)
def test_needle_returns_its_value(kernel, scenario, depth):
    """If one key is aligned with the query, with a score that overflows exp(), the output is its
    value."""
    step = step_for(kernel, scenario | {"lengths": [max(1, n) for n in scenario["lengths"]]})
    shape, new = shape_of(step), projections(step)
    direction = _one_query_per_group(step)
    wanted = []
    for request, cached in enumerate(step["seq_lens"].tolist()):
        oldest = max(0, cached + 1 - (shape.window or cached + 1))
        position = oldest + round(depth * (cached - 1 - oldest))
        if shape.window == 1:  # a token attends itself alone
            position = cached
        row = pool_rows(step, request, position, position + 1)
        write_rows(step["k_cache"], row, 4 * direction[request] / step["k_scale"])
        wanted.append(row)
    new.gate.zero_()

    output = kernel(step)[:, 0].unflatten(-1, (-1, shape.head_dim))
    values = read_rows(step["v_cache"], torch.cat(wanted)) * step["v_scale"]
    want = reference.rms_norm(values).repeat_interleave(shape.group, 1) / 2
    assert_close(output, want.bfloat16(), 0.01, "against the needle's value, the output")


@law(
    authority="mathematics",
    own_oracle=ATTENTION_REFERENCE,
    scenario=scenarios,
    pinned=SHORT_EDGES[:2],
    examples=4,
    effort="few examples",
)
def test_low_scores_still_attend(kernel, scenario):
    """When every score is very negative, the attention weights still sum to one."""
    step = step_for(kernel, scenario)
    new, direction = projections(step), _one_query_per_group(step)
    new.keys[:, 0] = -new.queries[:, 0, :: shape_of(step).group]
    # With equal values, the answer does not hang on how such large scores are rounded.
    new.values[:] = new.values[:, :1].clone()
    for request in range(len(direction)):
        rows = cached_rows(step, request)
        write_rows(step["k_cache"], rows, -direction[request] / step["k_scale"])
        write_rows(step["v_cache"], rows, new.values[request, 0].float() / step["v_scale"])
    assert_within_bound(step, kernel(step))


@law(
    authority="mathematics",
    own_oracle=ATTENTION_REFERENCE,
    scenario=scenarios,
    pinned=SHORT_EDGES[:1],
    examples=2,
    effort="few examples",
)
def test_faint_tokens_still_count(kernel, scenario):
    """2,000 tokens, each with 1/2,000 of one token's attention weight, together contribute as much
    as that token."""
    faint = 2000
    step = step_for(kernel, scenario | {"lengths": [faint]})
    config, direction, rows = step["config"], _one_query_per_group(step)[0], cached_rows(step, 0)
    aligned_score = config["head_dim"] * config["qk_scale_factor"] * config["sm_scale"]
    projections(step).keys.zero_()
    write_rows(step["k_cache"], rows, 0 * direction)
    write_rows(
        step["k_cache"], rows[:1], math.log(faint) / aligned_score * direction / step["k_scale"]
    )
    write_rows(step["v_cache"], rows[1:], torch.ones_like(direction) / step["v_scale"])
    # The output hangs on one score per KV head, so rounding errors in the queries do not average.
    try:
        assert_within_bound(step, kernel(step), tolerance=bound.tolerance_for_few_queries)
    except AssertionError as error:  # amended in place, since its type says who is to blame
        error.args = (f"with lengths=[{faint}], which replaces the scenario's lengths, {error}",)
        raise


@law(
    authority="mathematics",
    own_oracle=ATTENTION_REFERENCE,
    scenario=scenarios,
    pinned=SHORT_EDGES[:1],
    examples=4,
    effort="few examples",
)
def test_tiny_values_meet_the_epsilon(kernel, scenario):
    """With values so small that the output norm's epsilon matters, v_scale is still applied."""
    step = step_for(kernel, scenario)
    step["v_scale"] /= 1024
    projections(step).values.div_(1024)
    assert_within_bound(step, kernel(step))


@law(
    authority="published",
    own_oracle=ATTENTION_REFERENCE,
    scenario=scenarios_of(*[short_decode, short_drafts, short_drafts, odd_shape, short_decode] * 3),
    part=ranked(["queries"], ["keys"], ["values"], ["gate"]),
    factor=ranked([2.0**-10], [2.0**7], [2.0**14]),
    pinned=[SHORT_EDGES[3] | {"part": part, "factor": 2.0**14} for part in ("keys", "values")],
    examples=12,
    effort="few examples",
)
def test_extreme_inputs_stay_within_the_bound(kernel, scenario, part, factor):
    """The FP8 bound holds when the new queries, keys, values or gate are tiny or huge."""
    step = step_for(kernel, scenario)
    getattr(projections(step), part).mul_(factor)
    assert_within_bound(step, kernel(step))


@law(
    authority="published",
    own_oracle=ATTENTION_REFERENCE,
    is_the_plainest=True,
    scenario=scenarios_of(*SHORT, *AT_THE_WINDOW, any_scales=True),
    pinned=SHORT_EDGES + OTHER_SCALES + WINDOW_EDGES,
    examples=8,
    effort="few examples",
)
def test_paged_attention_is_within_the_bound(paged_kernel, scenario):
    """Attention alone, before any output norm can hide its scale, is within the FP8 bound."""
    step = step_for(paged_kernel, scenario)
    reference.store(step)
    want = reference.weighted_values(step, reference.scaled_queries(step)).bfloat16()
    got = paged_kernel.attend(step)
    assert_close(got.flatten(2), want.flatten(2), bound.output_tolerance(step), "the output")


def _with_bf16_queries_and_keys(step):
    """As in vLLM, which multiplies the keys by their scale and then rounds them."""
    queries = reference.scaled_queries(step)
    attended = reference.attention(
        reference.problem_of(step, queries),
        lambda part, exact: exact.bfloat16().float() if part == "k" else exact,
    )
    return reference.gated(step, attended.out.unflatten(0, queries.shape[:2]))


def _one_query_per_group(step):
    """Gives the first token's heads of a group one query. Returns it as a key would be stored."""
    queries, group = projections(step).queries, shape_of(step).group
    queries[:, 0] = queries[:, 0, ::group].repeat_interleave(group, 1)
    return reference.normalize_and_rotate(step, queries)[:, 0, ::group]
