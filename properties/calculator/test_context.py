"""One sequence split over several ranks."""

import math

from roofproof.harness.declaring.law import law
from roofproof.harness.errors import NotApplicableError, RefusedError, require
from roofproof.harness.sampling.cases import cases
from roofproof.properties import oracles
from roofproof.properties.oracles import traffic
from roofproof.properties.strategies.configs import (
    UNIFORM,
    configs,
)
from roofproof.properties.strategies.edges import EDGE_LENGTHS, on_edge_configs, small
from roofproof.properties.strategies.production import production_configs
from roofproof.properties.strategies.shapes import TRACEABLE, configs_with_four_queries_per_kv_head
from roofproof.properties.strategies.workloads import (
    any_lengths,
    degrees,
    head_degrees,
    kv_head_degrees,
    lengths,
    split_lengths,
)
from roofproof.spec.presets import preset
from roofproof.spec.questions import SEQUENCE_TERMS

SPLIT_ATTENTION = "Ulysses and Ring attention, properties/oracles/split_attention.py"
COLLECTIVES = "torch.distributed"
TRAFFIC = ["ulysses_bytes", "ring_bytes"]
SPLITS = [
    *on_edge_configs(degree=2, tokens=8),
    {"config": small(), "degree": 1, "tokens": 8},
    {"config": small(), "degree": 4, "tokens": 8},
    # Neither count divides the other, so KV heads are replicated to their least common multiple.
    {"config": small(hidden_size=24, num_attention_heads=6), "degree": 3, "tokens": 9},
    {"config": preset("qwen3-4b"), "degree": 4, "tokens": 2**20},
]
AT_PRODUCTION_SIZE = [
    {"config": config, "degree": 2, "tokens": 8192} for config in production_configs()
]


@law(
    authority="mathematics",
    needs="sequence_bytes",
    config=configs(),
    degree=degrees,
    tokens=split_lengths,
    pinned=SPLITS,
    examples=25,
)
def test_linear_terms_shrink_by_the_degree(calculator, config, degree, tokens):
    """Splitting a sequence over P ranks divides `naive_scores`, and every term that is linear in
    length, by exactly P. A rank may hold a whole sliding window or recurrent state, or a share."""
    whole = calculator.sequence_bytes(config, tokens, 1)
    doubled = calculator.sequence_bytes(config, 2 * tokens, 1)
    split = calculator.sequence_bytes(config, tokens, degree)
    cache_is_linear = not oracles.is_recurrent(config)
    cache_is_linear &= 2 * tokens < (oracles.window(config) or math.inf)
    absent = {"mlp_recompute"} if not oracles.has_feed_forward(config) else set()
    absent |= set() if oracles.attention_heads(config) else {"naive_scores"}
    for term in SEQUENCE_TERMS:
        assert whole[term] > 0 or term in absent, f"{term} takes no memory"
        if term == "kv_cache" and not cache_is_linear:
            # One rank may hold a whole window or state, or all the ranks may share it evenly.
            layers = oracles.cached_layers(config)
            growing = sum(each.token_bytes(tokens) for each in layers if not each.window)
            divided = growing / sum(each.bytes(tokens) for each in layers)
            calculator.assert_agrees(
                split[term],
                whole[term] // degree,
                "the unsplit size bounds it at",
                up_to=whole[term] * (1 - divided + divided / degree),
                of=term,
            )
            continue
        growth = 4 if term == "naive_scores" else 2
        calculator.assert_agrees(
            doubled[term],
            growth * whole[term],
            "it should grow to",
            of=f"{term} at twice the length",
        )
        calculator.assert_agrees(
            split[term], whole[term] / degree, f"1/{degree} of the unsplit size is", of=term
        )


@law(
    authority="convention",
    oracle="transformers",
    needs="sequence_bytes",
    config=configs(),
    tokens=any_lengths,
    pinned=on_edge_configs(tokens=7),
    examples=25,
)
def test_sequence_terms_are_their_tensors(calculator, config, tokens):
    """On one rank, each term is the size of its 16-bit tensors: for example, `logits` is 2 × tokens
    × vocabulary bytes."""
    got, text = calculator.sequence_bytes(config, tokens, 1), oracles.text_config(config)
    shapes = {
        "logits": [tokens, text.vocab_size],
        "checkpoint_inputs": [text.num_hidden_layers, tokens, text.hidden_size],
        "naive_scores": [oracles.attention_heads(config), tokens, tokens],
    }
    if not oracles.attention_heads(config):
        calculator.has_no_oracle("sequence_bytes", "it has no attention", figures=["naive_scores"])
    if width := oracles.gated_mlp_width(config):  # gate, activation, up and their product
        shapes["mlp_recompute"] = [4, tokens, width]
    else:
        why = "its layers do not all have one gated MLP"
        calculator.has_no_oracle("sequence_bytes", why, figures=["mlp_recompute"])
    for term, shape in shapes.items():
        calculator.assert_agrees(got[term], 2 * math.prod(shape), f"{shape} takes", of=term)


@law(
    authority="framework",
    oracle="transformers",
    needs="sequence_bytes",
    config=configs(),
    tokens=lengths,
    pinned=EDGE_LENGTHS,
    examples=5,
    effort="every key",
)
def test_a_sequence_holds_the_real_cache(calculator, config, tokens):
    """On one rank, a sequence's cache equals what transformers holds."""
    got, real = calculator.sequence_bytes(config, tokens, 1), oracles.prefill(config, tokens)
    calculator.assert_agrees(
        got["kv_cache"],
        real.cache_bytes,
        "transformers holds",
        up_to=real.cache_bytes_with_whole_windows,
        of="the cache",
    )


@law(
    authority="mathematics",
    needs=TRAFFIC,
    config=configs_with_four_queries_per_kv_head(),
    degree=kv_head_degrees,
    tokens=split_lengths,
    pinned=[{"config": preset("qwen3-8b"), "degree": p, "tokens": 131072} for p in (2, 4, 8)],
    examples=25,
)
def test_ulysses_over_ring_is_five_over_the_degree(calculator, config, degree, tokens):
    """With 4 query heads per KV head, and P > 1 dividing the KV heads, Ulysses sends 5/P of Ring's
    bytes."""
    model = oracles.dimensions(config)
    require(model.heads == 4 * model.kv_heads, "it does not have 4 query heads per KV head")
    require(
        model.heads * model.head_dim == model.hidden, "heads × head size is not its hidden size"
    )
    require(degree > 1 and model.kv_heads % degree == 0, "the degree must divide the KV heads")
    _assert_ratio(calculator, config, tokens, degree, 5 / degree)


@law(
    authority="convention",
    needs=TRAFFIC,
    config=configs(*UNIFORM),
    degree=head_degrees,
    tokens=split_lengths,
    pinned=SPLITS,
    examples=25,
)
def test_ulysses_over_ring_follows_the_heads(calculator, config, degree, tokens):
    """With H query heads, K KV heads and P dividing H, Ulysses sends (H + lcm(K, P)) / (P·K) of
    Ring's bytes."""
    model = oracles.dimensions(config)
    require(model.heads % degree == 0, "the degree must divide the heads")
    ratio = (model.heads + math.lcm(model.kv_heads, degree)) / (degree * model.kv_heads)
    _assert_ratio(calculator, config, tokens, degree, ratio)


@law(
    authority="convention",
    oracle=COLLECTIVES,
    own_oracle=SPLIT_ATTENTION,
    measures_error=True,
    needs="ulysses_bytes",
    config=configs(),
    degree=head_degrees,
    tokens=split_lengths,
    pinned=SPLITS + AT_PRODUCTION_SIZE,
    examples=20,
)
def test_ulysses_sends_what_real_ulysses_sends(calculator, config, degree, tokens):
    """Ulysses' bytes equal those counted at the collectives while Ulysses attention runs."""
    heads = _heads(calculator, "ulysses_bytes", config)
    require(heads.queries % degree == 0, "the degree must divide the heads")
    got = _ulysses_bytes(calculator, config, tokens, degree)
    want = traffic.sent_on_the_fake_group("ulysses", heads, tokens, degree)
    calculator.assert_agrees(got, want, "a running rank sends")


@law(
    authority="convention",
    oracle=COLLECTIVES,
    own_oracle=SPLIT_ATTENTION,
    measures_error=True,
    needs="ring_bytes",
    config=configs(),
    degree=degrees,
    tokens=split_lengths,
    pinned=SPLITS + AT_PRODUCTION_SIZE,
    examples=20,
)
def test_ring_sends_what_a_real_ring_sends(calculator, config, degree, tokens):
    """Ring's bytes equal those counted at the sends while Ring attention runs."""
    heads = _heads(calculator, "ring_bytes", config)
    got = calculator.ring_bytes(config, tokens, degree)
    want = traffic.sent_on_the_fake_group("ring", heads, tokens, degree)
    calculator.assert_agrees(got, want, "a running rank sends")


@law(
    authority="convention",
    own_oracle=SPLIT_ATTENTION,
    needs=TRAFFIC,
    config=configs(*UNIFORM, shapes=TRACEABLE),
    degree=lambda config: cases(_few_ranks(config)),
    tokens=lambda degree: cases(range(degree, 8 * degree + 1, degree)),
    pinned=[
        {"config": small(head_dim=8), "degree": 4, "tokens": 8},
        {"config": small(hidden_size=24, num_attention_heads=6), "degree": 3, "tokens": 9},
    ],
    examples=2,
    effort="few examples",
)
def test_real_processes_attend_rightly_with_that_traffic(calculator, config, degree, tokens):
    """In real processes over gloo, Ulysses and Ring both compute the right attention, and each rank
    sends the bytes that the calculator gives."""
    heads = traffic.heads_of(config)
    require(heads.queries % degree == 0, "the degree must divide the heads")
    answers = {
        "ulysses": _ulysses_bytes(calculator, config, tokens, degree),
        "ring": calculator.ring_bytes(config, tokens, degree),
    }
    for scheme, got in answers.items():
        for rank, sent in enumerate(traffic.sent_over_gloo(heads, tokens, degree)):
            calculator.assert_agrees(got, sent[scheme], f"rank {rank} sends")


def _heads(calculator, question, config):
    if why := traffic.why_layers_differ(config):
        calculator.has_no_oracle(question, why)
    return traffic.heads_of(config)


def _ulysses_bytes(calculator, config, tokens, degree):
    """Some engines replicate KV heads, and others refuse a degree that does not divide them."""
    try:
        return calculator.ulysses_bytes(config, tokens, degree)
    except RefusedError:
        if traffic.heads_of(config).keys % degree == 0:
            raise
        calculator.note_convention("ulysses_bytes", "it replicates no KV heads")
        raise NotApplicableError("it refuses a degree that does not divide the KV heads") from None


def _few_ranks(config):
    """Each rank is a real process."""
    heads = oracles.dimensions(config).heads
    return [degree for degree in (2, 3, 4) if heads % degree == 0] or [1]


def _assert_ratio(calculator, config, tokens, degree, ratio):
    ring = calculator.ring_bytes(config, tokens, degree)
    assert (ring > 0) == (degree > 1), f"Ring sends {ring:,} bytes at degree {degree}"
    ulysses = _ulysses_bytes(calculator, config, tokens, degree)
    calculator.assert_agrees(ulysses, ratio * ring, f"{ratio:.4g} times its ring_bytes is")
