"""Every GPU in the manual's table. A calculator may raise anything for one that it lacks."""

import functools

from roofproof.harness.declaring.law import law
from roofproof.harness.errors import DeclinedError, NotApplicableError, RaisedError
from roofproof.properties.calculator.serving import (
    ONE_SEQUENCE,
    assert_offered,
    serve,
    unless_it_raises,
)
from roofproof.properties.calculator.timing import assert_times_follow
from roofproof.properties.oracles.models import unquantized
from roofproof.properties.strategies.configs import configs
from roofproof.properties.strategies.shapes import PRODUCTION
from roofproof.spec.cards import CARDS, find_card
from roofproof.spec.presets import preset

ON_A_MODEL = {
    "authority": "published",
    "config": configs(shapes=PRODUCTION),
    "pinned": [{"config": preset("llama-3.1-8b")}],
    "examples": 1,
    "effort": "few examples",
}


def on_each_known_gpu(ask):
    """Each GPU's card, with the answer."""
    is_any_known = False
    for name in CARDS:
        try:
            answer = ask(gpu=name)
        except (DeclinedError, RaisedError):
            continue
        is_any_known = True
        yield find_card(name), answer
    if not is_any_known:
        raise NotApplicableError("it answers for no GPU")


@law(
    authority="published",
    needs="peak_flops",
    pinned=[{"dtype": dtype} for dtype in ("bf16", "fp8", "fp4")],
    repeats="peak_flops_are_the_published_ones",
)
def test_every_gpu_has_its_own_peak(calculator, dtype):
    """For each GPU that it knows, the peak is within 1% of the dense rate in the table of GPUs. A
    GPU without that type is no faster than at its narrowest."""
    for card, got in on_each_known_gpu(lambda gpu: calculator.peak_flops(gpu, dtype)):
        rates = {"bf16": card.peak_flops, "fp8": 1e12 * (card.fp8_tflops or 0)}
        rates["fp4"] = 1e12 * (card.fp4_tflops or 0)
        most = rates[dtype] or max(rates.values())
        calculator.assert_agrees(
            got,
            rates[dtype],
            "the dense rate is" if rates[dtype] else "it lacks that type, and its fastest rate is",
            up_to=most,
            within=most / 100,
            of=f"{dtype} on the {card.name}",
        )


@law(needs="serving_memory", repeats="a_load_fits_when_its_cache_is_within_budget", **ON_A_MODEL)
def test_every_gpu_offers_its_own_memory(calculator, config):
    """For each GPU that it knows, usable memory is 75% to 100% of that GPU's nominal memory."""
    workload = {name: value for name, value in ONE_SEQUENCE.items() if name != "gpu"}
    ask = functools.partial(serve, calculator, unquantized(config), **workload)
    for card, answer in on_each_known_gpu(ask):
        assert_offered(calculator, answer, card)


@law(needs="pass_times", repeats="a_pass_takes_the_larger_floor", **ON_A_MODEL)
def test_every_gpu_has_its_own_roofline(calculator, config):
    """For each GPU that it knows, a pass takes the time that this GPU's peak and bandwidth give,
    with narrower weights too, and with a batch so large that decoding is bound by arithmetic."""
    ask = functools.partial(calculator.pass_times, unquantized(config), prompt=4096)
    for card, times in on_each_known_gpu(ask):
        assert_times_follow(calculator, times, card, {})
        for stored in ({"bits": 8}, {"bits": 4}, {"quant": "fp8"}, {"quant": "nvfp4"}):
            if narrower := unless_it_raises(ask, gpu=card.name, **stored):
                assert_times_follow(calculator, narrower, card, stored)
        if batched := unless_it_raises(ask, gpu=card.name, prompt=16, batch=2048):
            assert_times_follow(calculator, batched, card, {})


@law(
    needs="training_memory(gpu)",
    repeats="the_largest_step_does_fit",
    **ON_A_MODEL | {"pinned": []},  # each answer is a search
)
def test_every_gpu_fits_its_own_batch(calculator, config):
    """For each GPU that it knows, `max_batch` fits in its memory, and one more takes over 90%."""
    step = functools.partial(calculator.training_memory, config, method="lora", seq_len=512)
    for card, answer in on_each_known_gpu(functools.partial(step, batch=1)):
        most = int(answer["max_batch"])
        said = f"max_batch is {most:,} on the {card.name}"
        if most:
            taken = step(batch=most)["bytes"]["total"]
            assert taken <= card.nominal_bytes, f"{said}, which takes {taken:,} bytes"
        taken = step(batch=most + 1)["bytes"]["total"]
        assert taken > 0.9 * card.memory_bytes, f"{said}, but one more takes only {taken:,} bytes"
