"""Any calculator against answers recorded from the real frameworks.

Each law repeats a live one on many more configs than a run has time to ask the frameworks about.
"""

import functools

from roofproof.golden.data import examples_of
from roofproof.golden.recorded.production import RECORDED_RANK, model_examples
from roofproof.harness.declaring.law import law
from roofproof.harness.errors import (
    DeclinedError,
    ViolationError,
    require,
)
from roofproof.properties import oracles
from roofproof.properties.calculator import flop_counts
from roofproof.properties.calculator.adapters import assert_adapters
from roofproof.properties.calculator.conventions import assert_counted
from roofproof.properties.calculator.halving import halved_if_it_can, unhalved
from roofproof.properties.calculator.peaks import assert_peak, master_step
from roofproof.properties.calculator.steps import follows_peft
from roofproof.properties.oracles.work import Work
from roofproof.spec.recipe import Recipe

FILE = "recorded/recorded.json"


def recorded(needs, repeats, key):
    rows = [*examples_of(FILE, "families"), *model_examples()]
    pinned = [each for each in rows if key in each["row"]]
    oracle = {"lora_parameters": "peft"}.get(needs, "torch" if "flops" in needs else "transformers")
    return law(authority="framework", oracle=oracle, needs=needs, repeats=repeats, pinned=pinned)


def asked(question, row, *arguments, **options):
    """A config that omits its shape or respells it may be refused in any way, but not misread."""
    try:
        return question(row["config"], *arguments, **options)
    except ViolationError as error:
        if row.get("unusual") and error.__cause__:
            raise DeclinedError(str(error)) from None
        raise


@recorded("parameters", "parameters_match_transformers", "parameters")
def test_recorded_parameters(calculator, row, **_):
    """The parameter count equals the one recorded from transformers."""
    got = asked(calculator.parameters, row)
    calculator.assert_agrees(got, row["parameters"], "transformers built")


@recorded("active_parameters", "active_parameters_match_transformers", "active")
def test_recorded_active_parameters(calculator, row, **_):
    """Active parameters equal those recorded from transformers' models."""
    got = asked(calculator.active_parameters, row)
    calculator.assert_agrees(got, row["active"], "one token visits")


@recorded("weight_bytes", "weight_bytes_match_transformers", "tables")
def test_recorded_weight_bytes(calculator, row, **_):
    """Weight bytes are the recorded parameters: the embedding and the head at 16 bits, and the rest
    at each of 4, 8 and 16."""
    for bits in (8, 4, 16):
        got = asked(calculator.weight_bytes, row, bits)
        total_bits = 16 * row["tables"] + bits * (row["parameters"] - row["tables"])
        least, most = total_bits // 8, (total_bits + 7) // 8
        calculator.assert_agrees(
            got, least, "transformers' tensors take", up_to=most, of=f"{bits} bits"
        )


@recorded("kv_cache_bytes", "cache_matches_transformers", "cache")
def test_recorded_cache(calculator, row, tokens, **_):
    """The cache size equals the one recorded from transformers."""
    got = asked(calculator.kv_cache_bytes, row, tokens)
    calculator.assert_agrees(got, row["least_cache"], "transformers held", up_to=row["cache"])


@recorded("lora_parameters", "adapters_match_peft", "parameters")
def test_recorded_adapters(calculator, config, row, **_):
    """The LoRA parameter count equals the one recorded from peft. On experts, it may instead follow
    one of the field's other conventions throughout."""
    got = asked(calculator.lora_parameters, row, RECORDED_RANK)
    assert_adapters(calculator, "lora_parameters", got, config, RECORDED_RANK, row.get("adapters"))


@recorded("prefill_flops", "prefill_flops_match_torch", "work")
def test_recorded_prefill_flops(calculator, row, tokens, **_):
    """Prefill FLOPs equal the count recorded from torch."""
    whole, shortened = (Work.from_json(row.get(key, row["work"])) for key in ("work", "shortened"))
    got = asked(calculator.prefill_flops, row, tokens)
    count = functools.partial(flop_counts.prefill_flops, whole, shortened)
    assert_counted(calculator, flop_counts.PREFILL, got, count)


@recorded("training_flops", "training_flops_match_torch", "work")
def test_recorded_training_flops(calculator, row, tokens, **_):
    """Training FLOPs are three times the count recorded from torch for a forward pass."""
    _assert_trained(calculator, halved_if_it_can(calculator, row["config"], tokens), row)


@recorded("training_flops(causal)", "unmasked_training_flops_match_torch", "work")
def test_recorded_unmasked_training_flops(calculator, row, tokens, **_):
    """With causal=False, training FLOPs follow from the count recorded from torch."""
    _assert_trained(calculator, unhalved(calculator, row["config"], tokens), row)


def _assert_trained(calculator, figure, row):
    got = asked(functools.partial(figure.ask, calculator.training_flops), row, row["tokens"])
    count = functools.partial(flop_counts.training_flops, Work.from_json(row["work"]))
    assert_counted(calculator, figure, got, count)


@recorded("decode_flops", "decode_flops_match_torch", "work")
def test_recorded_decode_flops(calculator, row, tokens, **_):
    """Decoding the last token of a recorded pass takes the FLOPs that torch counted for it."""
    require(tokens > 1, "a pass of one token has no decode step")
    got = asked(calculator.decode_flops, row, tokens - 1)
    count = functools.partial(flop_counts.decode_flops, Work.from_json(row["work"]))
    assert_counted(calculator, flop_counts.DECODE, got, count)


def steps_of(section):
    """A row may leave a required argument at the value that a traced step gives it."""
    usual = {"method": Recipe().method, "batch": Recipe().batch, "seq_len": Recipe().seq_len}
    return [each | {"recipe": usual | each["recipe"]} for each in examples_of(FILE, section)]


STEPS, MASTER_STEPS = steps_of("training"), steps_of("master")


def require_pefts_adapters(calculator, config, recipe):
    is_all_linear = recipe.get("method") != "full" and "targets" not in recipe
    require(not is_all_linear or follows_peft(calculator, config), "its adapters are not peft's")


def on_a_cpu(row):
    return lambda: row.get("cpu_autocast_peak", row["peak"])


@law(
    authority="framework",
    oracle="transformers",
    needs="training_memory",
    repeats="the_training_peak_is_the_traced_one",
    pinned=[each for each in STEPS if "gpus" not in each["recipe"]] + MASTER_STEPS,
)
def test_recorded_training_peaks(calculator, config, recipe, row, **_):
    """Peak training memory is within 1% of each recorded trace, or 3% with experts."""
    if recipe.get("precision") == "master":
        takes_all = calculator.options_taken("training_memory", recipe) == recipe
        require(takes_all, "it lacks an option of this step")
        got = master_step(calculator, config, recipe)["bytes"]
    else:
        got = calculator.training_memory(config, **recipe)["bytes"]
    require_pefts_adapters(calculator, config, recipe)
    assert_peak(
        calculator, got, row["peak"], is_rough=oracles.has_experts(config), or_else=on_a_cpu(row)
    )


@law(
    authority="framework",
    oracle="transformers",
    needs=["training_memory(gpus)", "training_memory(sharding)"],
    repeats="the_sharded_peak_is_the_traced_one",
    pinned=[each for each in STEPS if "gpus" in each["recipe"]],
)
def test_recorded_sharded_peaks(calculator, config, recipe, row, **_):
    """On several GPUs, peak training memory is within 3% of each recorded DDP or FSDP rank."""
    got = calculator.training_memory(config, **recipe)["bytes"]
    require_pefts_adapters(calculator, config, recipe)
    assert_peak(calculator, got, row["peak"], is_rough=True, or_else=on_a_cpu(row))
