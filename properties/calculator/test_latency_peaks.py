"""Which peak a pass may use, and how much time a link may add."""

import functools
import math

from roofproof.harness.declaring.law import law
from roofproof.harness.errors import require
from roofproof.properties import oracles
from roofproof.properties.calculator.serving import asked_under_a_split, unless_declined
from roofproof.properties.oracles.models import unquantized
from roofproof.properties.strategies.configs import configs
from roofproof.properties.strategies.shapes import PRODUCTION
from roofproof.spec.cards import find_card
from roofproof.spec.presets import preset

PROMPT = 4096
LATENCY = 50e-6  # of one all-reduce, in seconds
ON_EVERY_FAMILY = {
    "config": configs(shapes=PRODUCTION),
    "pinned": [{"config": preset("llama-3.1-8b")}],
    "repeats": "a_pass_takes_the_larger_floor",
    "examples": 1,
}


@law(authority="mathematics", needs="pass_times", **ON_EVERY_FAMILY)
def test_wide_matrices_run_at_their_own_peak(calculator, config):
    """A narrow cache speeds up no matrix, and 8-bit weights run no faster than the 8-bit peak."""
    card, config = find_card("b200"), unquantized(config)
    peaks = {("kv_bits", 8): card.peak_flops, ("bits", 16): card.peak_flops}
    peaks |= dict.fromkeys([("bits", 8), ("quant", "fp8")], 1e12 * card.fp8_tflops)
    times = functools.partial(calculator.pass_times, config, gpu=card.name)
    # Two short prompts differ by little but the layers' matrices.
    per_token = times(prompt=2)["prefill"]["flops"] - times(prompt=1)["prefill"]["flops"]
    for (name, value), peak in peaks.items():
        if got := unless_declined(times, prompt=PROMPT, **{name: value}):
            calculator.assert_agrees(
                got["prefill"]["seconds"],
                0.95 * PROMPT * per_token / peak,
                "its matrices take at least",
                up_to=math.inf,
                of=f"the prefill's seconds with {name}={value}",
            )


@law(authority="convention", needs="pass_times(tp)", **ON_EVERY_FAMILY)
def test_the_link_adds_at_most_its_all_reduces(calculator, config):
    """Under tp, the link adds to a pass at most twice the time of a ring's two all-reduces in each
    layer and at the ends, with 50 microseconds for each."""
    card, text, config = find_card("h100"), oracles.text_config(config), unquantized(config)
    times = functools.partial(asked_under_a_split, calculator.pass_times, config, gpu=card.name)
    answers = {tp: unless_declined(times, prompt=PROMPT, tp=tp) for tp in (2, 8)}
    require(any(answers.values()), "that split cannot run")
    calculator.has_no_oracle("pass_times", "only GPUs show it", ["tp"], ["link time"])
    for tp, answer in answers.items():
        for name, tokens in (("prefill", PROMPT), ("decode", 1)) if answer else ():
            got = answer[name]
            sent = 2 * (tp - 1) / tp * tokens * text.hidden_size * 2
            all_reduce = 2 * sent / (1e9 * card.link_gb_s) + LATENCY
            floors = got["flops"] / card.peak_flops + got["bytes"] / card.bandwidth
            calculator.assert_agrees(
                got["seconds"],
                0,
                "its floors and its all-reduces take at most",
                up_to=floors + 2 * (text.num_hidden_layers + 1) * all_reduce,
                of=f"the {name}'s seconds with tp={tp}",
            )
