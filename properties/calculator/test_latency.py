"""Prefill and decode time."""

import itertools

from hypothesis import strategies as st

from roofproof.properties import oracles
from roofproof.properties.harness.declaration import law
from roofproof.properties.harness.errors import require
from roofproof.properties.strategies.configs import COMMON, configs, unquantized
from roofproof.properties.strategies.edges import EDGE_LENGTHS, PLAIN, on_edge_configs, small
from roofproof.properties.strategies.workloads import any_lengths, batches, gpus, lengths
from roofproof.spec.cards import find_card
from roofproof.spec.presets import preset

HALVINGS = [("bits", 8), ("quant", "fp8"), ("kv_bits", 8), ("tp", 2)]


@law(
    authority="framework",
    measures_error=True,
    needs="prefill_flops",
    config=configs(),
    tokens=lengths,
    pinned=EDGE_LENGTHS,
    examples=30,
)
def test_prefill_flops_match_torch(calculator, config, tokens):
    """Prefill FLOPs equal what torch counts in the real model, less the masked attention pairs."""
    require(not oracles.is_recurrent(config), "the FLOPs of recurrent layers are not judged")
    got = calculator.prefill_flops(config, tokens)
    calculator.assert_agrees(got, oracles.prefill(config, tokens).flops, "torch counts")


@law(
    authority="mathematics",
    needs="prefill_flops",
    config=configs(),
    tokens=any_lengths,
    pinned=on_edge_configs(tokens=2**20),
)
def test_later_tokens_cost_no_less(calculator, config, tokens):
    """Prefill FLOPs are increasing, convex and at most quadratic in the length of the prompt."""
    require(not oracles.is_recurrent(config), "the FLOPs of recurrent layers are not judged")
    _require_plain_cache(config)
    one, two, three = (calculator.prefill_flops(config, n * tokens) for n in (1, 2, 3))
    assert 0 < one < two, f"{tokens:,} tokens take {one:,} FLOPs, and twice as many take {two:,}"
    # Attention is at worst quadratic, which gives the upper end.
    calculator.assert_agrees(
        three, 2 * two - one, "the two shorter prompts bound it at", up_to=3 * (two - one) + one
    )


@law(
    authority="mathematics",
    needs="pass_times",
    config=configs(),
    gpu=gpus,
    prompt=any_lengths,
    pinned=[*on_edge_configs(gpu="h100", prompt=1), *on_edge_configs(gpu="a100-80gb", prompt=9000)],
)
def test_a_pass_takes_the_larger_floor(calculator, config, gpu, prompt):
    """A pass takes max(FLOPs / the GPU's dense peak, bytes / its bandwidth) seconds."""
    # FP8 weights would bring the FP8 peak.
    times, card = calculator.pass_times(unquantized(config), gpu=gpu, prompt=prompt), find_card(gpu)
    calculator.assert_agrees(
        times["ridge"], card.peak_flops / card.bandwidth, f"the {gpu}'s is", of="the ridge"
    )
    if "tokens_per_second" in times:
        rate = 1 / times["decode"]["seconds"]
        calculator.assert_agrees(times["tokens_per_second"], rate, "its step gives", of="the rate")
    for name in ("prefill", "decode"):
        got = times[name]
        assert min(got["flops"], got["bytes"]) > 0, f"the {name} does no work"
        floors = {
            "arithmetic": got["flops"] / card.peak_flops,
            "memory": got["bytes"] / card.bandwidth,
        }
        bound = max(floors, key=floors.get)
        derived = {
            "seconds": floors[bound],
            "intensity": got["flops"] / got["bytes"],
            "busy": floors["arithmetic"] / floors[bound],
        }
        for key, want in derived.items():
            calculator.assert_agrees(got[key], want, "its floors give", of=f"the {name}'s {key}")
        assert got["bound"] == bound, f"the {name} is bound by {bound}, not {got['bound']!r}"


@law(
    authority="mathematics",
    needs="pass_times",
    config=configs(),
    gpu=gpus,
    prompt=any_lengths,
    pinned=on_edge_configs(gpu="a100-80gb", prompt=154),
    examples=25,
)
def test_the_bound_flips_at_most_once(calculator, config, gpu, prompt):
    """As the prompt grows, no pass gets faster, and a compute-bound prefill never becomes
    memory-bound again."""
    _require_plain_cache(config)
    prompts = sorted({prompt, prompt + 1, *(4**power for power in range(11))})
    times = {n: calculator.pass_times(config, gpu=gpu, prompt=n) for n in prompts}
    assert times[1]["prefill"]["bound"] == "memory", "a prefill of one token is not bound by memory"
    for short, long in itertools.pairwise(prompts):
        bounds = [times[n]["prefill"]["bound"] for n in (short, long)]
        assert bounds != ["arithmetic", "memory"], f"the bound flips back after {short:,} tokens"
        for name in ("prefill", "decode"):
            before, after = (times[n][name]["seconds"] for n in (short, long))
            assert before <= after, f"the {name} is faster at {long:,} tokens than at {short:,}"


@law(
    authority="framework",
    needs="pass_times",
    config=configs(),
    tokens=lengths,
    pinned=EDGE_LENGTHS,
    examples=10,
)
def test_decode_reads_the_cache_once(calculator, config, tokens):
    """A longer prompt adds as many bytes to a decode step as it adds to transformers' cache, to
    within one token."""
    _require_plain_cache(config)
    short, long = (
        calculator.pass_times(config, gpu="h100", prompt=n)["decode"]["bytes"] for n in (1, tokens)
    )
    one_token = oracles.prefill(config, 1).cache_bytes
    growth = oracles.prefill(config, tokens).cache_bytes - one_token
    calculator.assert_agrees(
        long - short,
        growth - one_token,
        "transformers' cache bounds that at",
        up_to=growth + one_token,
        of=f"the bytes that {tokens:,} tokens add over one",
    )


@law(
    authority="framework",
    needs="pass_times",
    config=configs(),
    tokens=lengths,
    pinned=EDGE_LENGTHS,
    examples=10,
)
def test_the_timed_prefill_is_the_real_one(calculator, config, tokens):
    """The prefill in `pass_times` does the FLOPs that torch counts."""
    require(not oracles.is_recurrent(config), "the FLOPs of recurrent layers are not judged")
    got = calculator.pass_times(config, gpu="h100", prompt=tokens)["prefill"]["flops"]
    calculator.assert_agrees(
        got, oracles.prefill(config, tokens).flops, "torch counts", of="the FLOPs"
    )


@law(
    authority="framework",
    needs="pass_times",
    config=configs(*COMMON),
    pinned=on_edge_configs(),
    examples=10,
)
def test_decode_reads_and_multiplies_each_weight_once(calculator, config):
    """A dense model's decode step reads and multiplies each weight once, except the embedding."""
    model = oracles.dimensions(config)
    require(not oracles.has_experts(config), "it applies only to dense models")
    require(not oracles.setting(config, "n_positions"), "its position embedding is looked up too")
    times = calculator.pass_times(unquantized(config), gpu="h100", prompt=1)
    got, one_token = times["decode"], oracles.prefill(config, 1)
    head = model.vocabulary * model.hidden
    weights = 2 * (oracles.parameters(config) - oracles.table_parameters(config) + head)
    most = weights + 2 * one_token.cache_bytes + 2 * model.hidden  # two tokens, and one embedding
    for name in ("decode", "prefill"):
        calculator.assert_agrees(
            times[name]["bytes"],
            weights,
            "its tensors bound it at",
            up_to=most,
            of=f"the {name}'s bytes",
        )
    one_more_key = 4 * model.layers * model.heads * model.head_dim
    calculator.assert_agrees(
        got["flops"],
        one_token.flops,
        "torch counts",
        up_to=one_token.flops + one_more_key,
        of="the FLOPs",
    )


@law(
    authority="mathematics",
    needs="pass_times(batch)",
    config=configs(),
    prompt=any_lengths,
    batch=batches,
    pinned=on_edge_configs(prompt=100, batch=8),
    examples=20,
)
def test_a_batch_shares_its_weights(calculator, config, prompt, batch):
    """A batch of n multiplies a pass's FLOPs and cache traffic by n, but reads the weights only
    once."""
    one, many = (
        calculator.pass_times(config, gpu="h100", prompt=prompt, batch=n) for n in (1, batch + 1)
    )
    for name in ("prefill", "decode"):
        want = (batch + 1) * one[name]["flops"]
        calculator.assert_agrees(
            many[name]["flops"], want, "its requests do", of=f"the {name}'s FLOPs"
        )
        assert one[name]["bytes"] < many[name]["bytes"] < (batch + 1) * one[name]["bytes"], (
            f"the {name} moves {one[name]['bytes']:,} bytes for one request, "
            f"and {many[name]['bytes']:,} for {batch + 1}"
        )
    if not oracles.has_experts(config):  # whose reads may grow with the tokens
        alone, together = (
            calculator.pass_times(config, gpu="h100", prompt=1, batch=n) for n in (1, batch + 1)
        )
        added = [
            a["decode"]["bytes"] - b["decode"]["bytes"] for a, b in ((one, alone), (many, together))
        ]
        calculator.assert_agrees(
            added[1],
            (batch + 1) * added[0],
            "its requests add",
            of="the bytes that the prompts add",
        )


@law(
    authority="framework",
    needs="pass_times",
    config=configs(*COMMON),
    tokens=st.integers(1, 8192),
    pinned=[
        {"config": config, "tokens": 6} for config in (PLAIN, small("mistral", sliding_window=4))
    ],
    examples=4,
)
def test_decode_attends_the_whole_prompt(calculator, config, tokens):
    """A decode step's FLOPs are what one more token adds to a prefill, plus the output head."""
    model = oracles.dimensions(config)
    _require_plain_cache(config)
    got = calculator.pass_times(config, gpu="h100", prompt=tokens)["decode"]["flops"]
    before, after = (oracles.prefill(config, n).flops for n in (tokens, tokens + 1))
    want = after - before + 2 * model.vocabulary * model.hidden
    its_own_key = 4 * model.layers * model.heads * model.head_dim
    calculator.assert_agrees(got, want - its_own_key, "torch counts", up_to=want, of="the FLOPs")


@law(
    authority="mathematics",
    needs="pass_times",
    pinned=[{"option": o, "value": v} for o, v in HALVINGS],
)
def test_each_option_halves_its_part_of_a_step(calculator, option, value):
    """8-bit weights, an 8-bit cache and tp = 2 each halve their part of a decode step's bytes."""
    require(not calculator.lacks(f"pass_times({option})"), "it takes no bits, quant, kv_bits or tp")
    config, prompt = preset("llama-3.1-8b"), 2**16
    before, after = (
        calculator.pass_times(config, gpu="h100", prompt=prompt, **given)["decode"]["bytes"]
        for given in ({}, {option: value})
    )
    layers = 2 * (oracles.parameters(config) - oracles.table_parameters(config))
    cache = (
        oracles.prefill(config | {"num_hidden_layers": 1}, prompt).cache_bytes
        * config["num_hidden_layers"]
    )
    part = {"bits": layers, "quant": layers, "kv_bits": cache, "tp": before}[option]
    calculator.assert_agrees(
        after,
        before - part / 2,
        "half of that part leaves",
        within=before / 1000,  # norms and scales
        of=f"the bytes with {option}={value}",
    )


def _require_plain_cache(config):
    unusual = oracles.setting(config, "attention_chunk_size", "index_topk", "num_kv_shared_layers")
    require(not unusual, "a chunked, sparse or shared cache is not read in full at each step")
