"""Prefill and decode time."""

import itertools
import math

from roofproof.harness.declaring.law import law
from roofproof.properties import oracles
from roofproof.properties.calculator.byte_counts import (
    BOTH_PASSES,
    DECODE_BYTES,
    PREFILL_BYTES,
    Activations,
    held_keys,
    traced,
)
from roofproof.properties.calculator.conventions import assert_follows
from roofproof.properties.calculator.flop_counts import TIMED_DECODE, TIMED_PREFILL
from roofproof.properties.calculator.timing import (
    PASSES,
    assert_rates_follow,
    assert_times_follow,
    bound_of,
    require_keys,
)
from roofproof.properties.oracles.models import unquantized
from roofproof.properties.strategies.configs import COMMON, configs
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
    config=configs(shapes=PRODUCTION),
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
        bound = bound_of(times(2**15)["prefill"])
        assert bound != "arithmetic", "no prompt is said to be bound by arithmetic, but 32,768 is"
        return
    # A formula may solve for the crossing itself, and round it either way.
    slack = max(1, calculator.settings.tolerance * first)
    for prompt, is_past in (
        (math.floor(first - slack - 1), False),
        (math.ceil(first + slack), True),
    ):
        bound = bound_of(times(prompt)["prefill"]) if prompt > 0 else "memory"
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
    # A decode step reads less once a new chunk starts.
    slowing = ["prefill"] if "chunked_attention" in oracles.layer_types(config) else PASSES
    prompts = sorted({prompt, prompt + 1, *(4**power for power in range(11))})
    times = {n: calculator.pass_times(config, gpu=gpu, prompt=n) for n in prompts}
    assert times[1]["prefill"]["bound"] == "memory", "a prefill of one token is not bound by memory"
    for short, long in itertools.pairwise(prompts):
        bounds = [bound_of(times[n]["prefill"]) for n in (short, long)]
        assert bounds != ["arithmetic", "memory"], f"the bound flips back after {short:,} tokens"
        for name in slowing:
            before, after = (times[n][name]["seconds"] for n in (short, long))
            assert before <= after, f"the {name} is faster at {long:,} tokens than at {short:,}"


TRACED = {"authority": "framework", "needs": "pass_times"}


@law(
    config=configs(), tokens=cached_lengths, pinned=on_edge_configs(tokens=6), examples=10, **TRACED
)
def test_decode_reads_the_cache_once(calculator, config, tokens):
    """A longer prompt adds as many bytes to a decode step as it adds to transformers' cache, to
    within one token. Of a chunked or sparse cache, only the attended keys need be read."""
    short, long = (
        calculator.pass_times(config, gpu="h100", prompt=n)["decode"]["bytes"] for n in (1, tokens)
    )
    least = most = 0
    for layers in traced(config, tokens + 1).work.pairings:
        # After a prompt of one token, a step attends two keys.
        least -= 3 * layers.bytes_per_key
        if not layers.shares_a_cache:
            least += layers.mask.last_keys * layers.bytes_per_key
        most += (held_keys(layers, tokens + 1) - 1) * layers.bytes_per_key
    calculator.assert_agrees(
        long - short,
        least,
        "transformers' cache bounds that at",
        up_to=most,
        of=f"the bytes that {tokens:,} tokens add over one",
    )


@law(
    oracle="torch",
    config=configs(),
    tokens=lengths,
    pinned=EDGE_LENGTHS,
    examples=10,
    effort="every key",
    **TRACED,
)
def test_the_timed_prefill_is_the_real_one(calculator, config, tokens):
    """The prefill FLOPs in `pass_times` equal what torch counts, under one convention
    throughout."""
    assert_follows(calculator, TIMED_PREFILL, config, tokens)


@law(
    oracle="transformers", config=configs(*COMMON), pinned=on_edge_configs(), examples=10, **TRACED
)
def test_decode_reads_and_multiplies_each_weight_once(calculator, config):
    """After a prompt of one token, a decode step reads and multiplies each weight that it uses
    once, except the embedding."""
    _assert_bytes(calculator, config, prefilled=1, cached=1)
    assert_follows(calculator, TIMED_DECODE, config, 1)


@law(
    oracle="torch",
    config=configs(*COMMON),
    tokens=cached_lengths,
    pinned=[
        {"config": config, "tokens": 6} for config in (PLAIN, small("mistral", sliding_window=4))
    ],
    examples=4,
    **TRACED,
)
def test_decode_attends_the_whole_prompt(calculator, config, tokens):
    """In the commonest families, a decode step's FLOPs are what torch counts for one more token,
    with the output head."""
    assert_follows(calculator, TIMED_DECODE, config, tokens)


@law(
    oracle="torch",
    config=configs(),
    tokens=cached_lengths,
    pinned=on_edge_configs(tokens=6),
    examples=5,
    effort="every key",
    repeats="decode_attends_the_whole_prompt",
    **TRACED,
)
def test_the_timed_decode_is_the_real_one(calculator, config, tokens):
    """The decode FLOPs in `pass_times` equal what torch counts for that token, under one convention
    throughout."""
    assert_follows(calculator, TIMED_DECODE, config, tokens)


@law(
    oracle="transformers",
    config=configs(),
    tokens=lengths,
    pinned=on_edge_configs(tokens=7),
    examples=5,
    effort="every key",
    repeats="decode_reads_and_multiplies_each_weight_once",
    **TRACED,
)
def test_a_pass_reads_the_weights_that_it_uses(calculator, config, tokens):
    """A pass moves the bytes of the weights that it uses, and of the cache that it writes or reads,
    under one convention throughout."""
    _assert_bytes(calculator, config, prefilled=tokens, cached=max(1, tokens - 1))


def _assert_bytes(calculator, config, prefilled, cached):
    assert_follows(calculator, DECODE_BYTES, config, cached, one_of=BOTH_PASSES)
    convention = assert_follows(calculator, PREFILL_BYTES, config, prefilled, one_of=BOTH_PASSES)
    if Activations.MOVED in convention:
        calculator.has_no_oracle(
            "pass_times",
            "how many activations a prefill moves depends on its kernels",
            figures=["prefill.bytes"],
        )
