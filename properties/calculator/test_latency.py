"""Prefill and decode time."""

import itertools
import math

from roofproof.harness.declaring.law import law
from roofproof.harness.errors import require
from roofproof.properties import oracles
from roofproof.properties.calculator.timing import (
    PASSES,
    assert_rates_follow,
    assert_times_follow,
    decode_bounds,
    require_keys,
    require_plain_cache,
)
from roofproof.properties.oracles.models import unquantized
from roofproof.properties.strategies.configs import COMMON, UNIFORM, configs
from roofproof.properties.strategies.edges import EDGE_LENGTHS, PLAIN, on_edge_configs, small
from roofproof.properties.strategies.shapes import PRODUCTION
from roofproof.properties.strategies.workloads import (
    any_lengths,
    cached_lengths,
    gpus,
    lengths,
    pass_options,
)
from roofproof.spec.cards import find_card
from roofproof.spec.presets import preset


@law(
    authority="mathematics",
    needs="pass_times",
    config=configs(),
    gpu=gpus,
    prompt=any_lengths,
    pinned=[*on_edge_configs(gpu="h100", prompt=1), *on_edge_configs(gpu="a100-80gb", prompt=9000)],
    examples=25,
)
def test_a_pass_takes_the_larger_floor(calculator, config, gpu, prompt):
    """A pass takes max(FLOPs / the GPU's dense peak, bytes / its bandwidth) seconds."""
    # FP8 weights would bring the FP8 peak.
    times, card = calculator.pass_times(unquantized(config), gpu=gpu, prompt=prompt), find_card(gpu)
    times.get("notes")  # reading a key checks its form
    assert_times_follow(calculator, times, card, {})
    require_keys(times, "ridge")
    for name in PASSES:
        require_keys(times[name], "intensity", "busy", "bound")


@law(
    authority="mathematics",
    needs="pass_times",
    config=configs(),
    gpu=gpus,
    prompt=any_lengths,
    pinned=[{"config": PLAIN, "gpu": "h100", "prompt": 1000}],
    examples=10,
    repeats="a_pass_takes_the_larger_floor",
)
def test_rates_follow_from_the_times(calculator, config, gpu, prompt):
    """`tokens_per_second` is 1 / the decode time, and `prefill_in_decode_steps` is the prefill time
    over the decode time."""
    times = calculator.pass_times(config, gpu=gpu, prompt=prompt)
    assert_rates_follow(calculator, times)
    require_keys(times, "tokens_per_second", "prefill_in_decode_steps")


@law(
    authority="mathematics",
    needs="pass_times",
    config=configs(*UNIFORM, shapes=PRODUCTION),
    gpu=gpus,
    options=pass_options(),
    pinned=[{"config": preset("llama-3.1-8b"), "gpu": "h100", "options": {}}],
    examples=10,
)
def test_the_first_arithmetic_prompt_is_the_first(calculator, config, gpu, options):
    """A prefill is compute-bound from `first_arithmetic_prompt` tokens on, and not before. If that
    is null, it is never compute-bound."""
    options = calculator.options_taken("pass_times", options)
    options.pop("tp", None)  # a link may then bind some prompts and not others

    def times(prompt):
        return calculator.pass_times(unquantized(config), gpu=gpu, prompt=prompt, **options)

    first = times(1000)["first_arithmetic_prompt"]
    if first is None:
        bound = times(2**15)["prefill"]["bound"]
        assert bound != "arithmetic", "no prompt is said to be bound by arithmetic, but 32,768 is"
        return
    # A formula may solve for the crossing itself, and round it either way.
    slack = max(1, calculator.settings.tolerance * first)
    for prompt, is_past in (
        (math.floor(first - slack - 1), False),
        (math.ceil(first + slack), True),
    ):
        bound = times(prompt)["prefill"]["bound"] if prompt > 0 else "memory"
        assert (bound == "arithmetic") == is_past, (
            f"first_arithmetic_prompt is {first:,}, but {prompt:,} tokens are bound by {bound}"
        )


@law(
    authority="mathematics",
    needs="pass_times",
    config=configs(),
    gpu=gpus,
    prompt=any_lengths,
    pinned=on_edge_configs(gpu="a100-80gb", prompt=154),
    examples=5,
)
def test_the_bound_flips_at_most_once(calculator, config, gpu, prompt):
    """As the prompt grows, no pass gets faster, and a compute-bound prefill never becomes
    memory-bound again."""
    require_plain_cache(config)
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
    require_plain_cache(config)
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
    effort="every key",
)
def test_the_timed_prefill_is_the_real_one(calculator, config, tokens):
    """The prefill FLOPs in `pass_times` equal what torch counts."""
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
    authority="framework",
    needs="pass_times",
    config=configs(*COMMON),
    tokens=cached_lengths,
    pinned=[
        {"config": config, "tokens": 6} for config in (PLAIN, small("mistral", sliding_window=4))
    ],
    examples=4,
)
def test_decode_attends_the_whole_prompt(calculator, config, tokens):
    """A decode step's FLOPs are what one more token adds to a prefill, plus the output head."""
    model = oracles.dimensions(config)
    require_plain_cache(config)
    got = calculator.pass_times(config, gpu="h100", prompt=tokens)["decode"]["flops"]
    before, after = (oracles.prefill(config, n).flops for n in (tokens, tokens + 1))
    want = after - before + 2 * model.vocabulary * model.hidden
    its_own_key = 4 * model.layers * model.heads * model.head_dim
    calculator.assert_agrees(got, want - its_own_key, "torch counts", up_to=want, of="the FLOPs")


@law(
    authority="framework",
    needs="pass_times",
    config=configs(),
    tokens=cached_lengths,
    pinned=on_edge_configs(tokens=6),
    examples=5,
    repeats="decode_attends_the_whole_prompt",
)
def test_the_timed_decode_is_the_real_one(calculator, config, tokens):
    """The decode FLOPs in `pass_times` equal what torch counts for that token."""
    require(not oracles.is_recurrent(config), "the FLOPs of recurrent layers are not judged")
    got = calculator.pass_times(config, gpu="h100", prompt=tokens)["decode"]["flops"]
    least, most = decode_bounds(config, oracles.training(config, tokens + 1).last_token)
    calculator.assert_agrees(got, least, "torch counts", up_to=most, of="the FLOPs")


@law(
    authority="framework",
    needs="pass_times",
    config=configs(),
    tokens=lengths,
    pinned=on_edge_configs(tokens=7),
    examples=5,
    repeats="decode_reads_and_multiplies_each_weight_once",
)
def test_a_pass_reads_the_weights_that_it_uses(calculator, config, tokens):
    """A pass moves at least the bytes of the weights that one token uses, and at most those of all
    the weights, its cache and its activations."""
    require(not oracles.is_recurrent(config), "the FLOPs of recurrent layers are not judged")
    times = calculator.pass_times(unquantized(config), gpu="h100", prompt=tokens)
    real, cache = oracles.training(config, tokens).last_token, oracles.prefill(config, tokens)
    # A product takes two FLOPs for each weight, and a weight takes two bytes.
    least = real.flops - real.attention - real.indexing
    most = 2 * (oracles.parameters(config) + oracles.table_parameters(config))
    most += 3 * cache.cache_bytes_with_whole_windows
    calculator.assert_agrees(
        times["decode"]["bytes"],
        least,
        "its tensors bound it at",
        # A shared cache is read by several layers, and each reads no more than it multiplies.
        up_to=most + 2 * (real.attention + real.indexing),
        of="the decode's bytes",
    )
    calculator.assert_agrees(
        times["prefill"]["bytes"],
        least,
        "its tensors bound it at",
        up_to=most + 4 * cache.flops,
        of="the prefill's bytes",
    )
