"""The strategies reach the awkward cases, and the generator makes what it says."""

import pytest
import torch
from hypothesis import Phase, find, settings

from roofproof.harness.settings import Settings
from roofproof.properties.strategies.configs import configs
from roofproof.properties.strategies.generator import (
    SPREADS,
    draw_lengths,
    longest_length,
    make_step,
)
from roofproof.properties.strategies.scenarios import scenarios
from roofproof.spec.attention import floor, reference
from roofproof.spec.attention.step import MUSE_SPARK_SHAPES, Shape, pool_rows, read_rows
from roofproof.spec.attention.validation import validate

SEARCH = settings(
    max_examples=300, derandomize=True, database=None, deadline=None, phases=[Phase.generate]
)


def unrelated_head_size(config):
    heads, size = config.get("num_attention_heads"), config.get("head_dim")
    return size and heads * size != config["hidden_size"]


AWKWARD_CONFIGS = {
    "unrelated head size": unrelated_head_size,
    "odd group": lambda c: c.get("num_attention_heads") == 7 * (c.get("num_key_value_heads") or 0),
    "omitted KV heads": lambda c: "num_key_value_heads" not in c,
    "null head size": lambda c: c.get("head_dim", 1) is None,
    "omitted vocabulary": lambda c: "vocab_size" not in c,
    "window switched off": lambda c: (
        c.get("sliding_window") and c.get("use_sliding_window") is False
    ),
    "nested text config": lambda c: "text_config" in c,
    "mixed layer types": lambda c: len(set(c.get("layer_types") or ())) == 2,
}
AWKWARD_SCENARIOS = {
    "empty cache": lambda shape, lengths: 0 in lengths,
    "drafts across a page": lambda shape, lengths: (
        shape.page_size > 1
        and any(n % shape.page_size + shape.q_len > shape.page_size for n in lengths)
    ),
    "at the window": lambda shape, lengths: (
        shape.window and any(n <= shape.window < n + shape.q_len for n in lengths)
    ),
    "group of seven": lambda shape, lengths: shape.group == 7,
    "data parallel": lambda shape, lengths: shape.num_kv_heads == 16,
}


@pytest.mark.parametrize("case", AWKWARD_CONFIGS)
def test_configs_reach(case):
    assert find(configs(), AWKWARD_CONFIGS[case], settings=SEARCH)


def test_configs_reach_one_expert():
    assert find(configs("mixtral"), lambda c: c.get("num_local_experts") == 1, settings=SEARCH)


@pytest.mark.parametrize("case", AWKWARD_SCENARIOS)
def test_scenarios_reach(case):
    def reached(scenario):
        return AWKWARD_SCENARIOS[case](Shape(**scenario["shape"]), scenario["lengths"])

    assert find(scenarios(Settings(any_shape=True)), reached, settings=SEARCH)


def test_spreads_stay_in_their_ranges():
    fixed, agentic, mixed = (draw_lengths(spread, 1000, 4000) for spread in SPREADS)
    assert set(fixed) == {1000}
    assert (min(agentic), max(agentic)) == (925, 1075)
    assert (min(draw_lengths("mixed", 50, 4000)), max(mixed)) == (16, 4000)
    assert sorted(mixed)[2000] == pytest.approx(1000 * 0.6065, rel=0.1)


@pytest.mark.parametrize("shape", MUSE_SPARK_SHAPES[:8], ids=str)
def test_tensor_shapes_do_not_depend_on_the_seed(shape):
    def sizes(seed):
        lengths = draw_lengths("mixed", 50, 3, seed)
        step = make_step(shape, lengths, room=longest_length("mixed", 50), seed=seed)
        assert validate(step) == shape
        return {key: value.shape for key, value in step.items() if torch.is_tensor(value)}

    assert sizes(0) == sizes(1)


def test_soft_keys_spread_the_attention():
    def top_weight(distribution):
        step = make_step(Shape(), [2000], distribution=distribution)
        keys = read_rows(step["k_cache"], pool_rows(step, 0, 0, 2000))[:, 0]
        scores = reference.scaled_queries(step)[0, 0, :8] @ keys.T / 8
        return scores.softmax(-1).amax(-1).mean()

    assert top_weight("soft") < 0.8 * top_weight("normal")


def test_coherent_values_agree_outside_the_best_keys():
    soft, coherent = (make_step(Shape(), [5000], distribution=d) for d in ("soft", "coherent"))
    rows = pool_rows(soft, 0, 0, 5000)
    gained = (read_rows(coherent["v_cache"], rows) - read_rows(soft["v_cache"], rows))[:, 0]
    in_tail = gained.abs().sum(-1) > 0
    assert in_tail.sum() == 5000 - 2048
    assert gained[in_tail].mean(0).square().mean() == pytest.approx(1, abs=0.02)


def test_edge_keys_are_planted_on_both_sides_of_the_window():
    step = make_step(Shape(window=10, rope_theta=1e4), [30], distribution="edges")
    keys = read_rows(step["k_cache"], pool_rows(step, 0, 0, 30))[:, 1]
    alignment = torch.cosine_similarity(keys, reference.scaled_queries(step)[0, :, 8])
    assert (alignment > 0.99).nonzero().flatten().tolist() == [20, 21]


@pytest.mark.parametrize(
    ("shape", "batch", "context", "microseconds"),
    [
        (Shape(), 1, 80_000, 4.3),
        (Shape(), 32, 74_000, 126.4),
        (Shape(q_len=8), 16, 74_000, 63.4),
        (Shape(q_len=8, window=2048), 1, 80_000, 0.1),
    ],
)
def test_the_floor_is_the_published_one_on_an_h200(shape, batch, context, microseconds):
    seconds = floor.work(shape, [context] * batch).floor_seconds(4.8e12, 989e12)
    assert round(seconds * 1e6, 1) == microseconds
