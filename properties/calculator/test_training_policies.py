"""Fine-tuning memory under the precision rules of FSDP2, CUDA's autocast and DeepSpeed."""

from roofproof.harness.declaring.law import law
from roofproof.harness.errors import DeclinedError, NotApplicableError, require
from roofproof.harness.sampling.cases import ranked
from roofproof.properties import oracles
from roofproof.properties.calculator.peaks import if_covered
from roofproof.properties.calculator.steps import assert_peak_of, live_step
from roofproof.properties.strategies.configs import COMMON, configs
from roofproof.properties.strategies.production import every_step
from roofproof.properties.strategies.recipes import (
    QWEN_2_5_3B,
    is_a_master_step,
    master_recipes,
    pinned_step,
    saving_recipes,
    sizable,
    traceable_configs,
    zero2_recipes,
)
from roofproof.properties.strategies.shapes import DEEP, TRACEABLE
from roofproof.spec.cards import find_card

PEAK = "the_training_peak_is_the_traced_one"


def master_steps(config):
    return [{"recipe": each} for each in every_step(config) if is_a_master_step(each)]


@law(
    authority="framework",
    oracle="transformers",
    needs="training_memory(precision)",
    repeats=PEAK,
    config=traceable_configs,
    recipe=master_recipes(),
    pinned=[
        pinned_step(
            sizable(),
            "full",
            1024,
            checkpointing=False,
            precision="master",
            gpus=4,
            sharding="fsdp",
        )
    ],
    on_a_model=master_steps,
    examples=1,  # recorded_training_peaks has many more
    effort="few examples",
)
def test_the_master_peak_is_the_traced_one(calculator, config, recipe):
    """With precision="master", peak training memory is within 1% of a step traced under FSDP2's
    bf16 policy, or 3% with experts."""
    step = live_step(calculator, config, recipe)
    require(is_a_master_step(step), 'it declines precision="master"')
    assert_peak_of(calculator, config, step)


@law(
    authority="framework",
    oracle="transformers",
    needs="training_memory",
    repeats=PEAK,
    config=configs("phi", "starcoder2", shapes=TRACEABLE),
    recipe=saving_recipes(),
    pinned=[pinned_step(sizable("phi", vocab_size=8000), "full", 4096, checkpointing=False)],
    examples=1,
    effort="few examples",
)
def test_the_peak_follows_cudas_autocast(calculator, config, recipe):
    """For a model with LayerNorm, peak training memory is within 3% of a step in which layer_norm
    and pow run in fp32, as CUDA's autocast runs them."""
    step = live_step(calculator, config, recipe)
    if_covered(calculator, config, step, "training with LayerNorm")
    assert_peak_of(calculator, config, step)


@law(
    authority="published",
    needs=[f"training_memory({option})" for option in ("gpus", "sharding", "gpu")],
    repeats="the_largest_step_does_fit",
    config=configs(*COMMON, shapes=DEEP),
    recipe=zero2_recipes(),
    gpu=ranked(["b200"], ["h200"], ["h100"], ["l40s"]),
    # Reported to run out of memory, in github.com/hiyouga/LlamaFactory/issues/6752.
    pinned=[pinned_step(QWEN_2_5_3B, "full", 512, gpus=4, sharding="zero2") | {"gpu": "rtx-3090"}],
    examples=4,
    effort="few examples",
)
def test_a_zero2_fit_has_room_for_deepspeed(calculator, config, recipe, gpu):
    """If a calculator returns `deepspeed_bytes`, a step that it says fits under zero2 has room for
    DeepSpeed's ZeRO-2: for P parameters on n GPUs, 2P + 12P/n + max(activations + logits, 2P/n)
    bytes.

    Those are the figures of the ZeRO paper (Rajbhandari et al., 2020), with no buffers.
    """
    try:
        got = calculator.training_memory(config, **recipe, gpu=gpu)
    except DeclinedError as error:  # it then promises nothing, which deserves no warning
        raise NotApplicableError(str(error)) from None
    # The contract's zero2 is FSDP2 with no resharding, so DeepSpeed is a calculator's own claim.
    require("deepspeed_bytes" in got, "it returns no deepspeed_bytes, so it speaks of FSDP2 alone")
    parameters = oracles.parameters(config)
    share, capacity = parameters // recipe["gpus"], find_card(gpu).nominal_bytes
    promised = {name: int(got.get(f"max_{name}") or 0) for name in ("batch", "seq_len")}
    steps = [recipe] if got["fits"] else []
    steps += [recipe | {name: n} for name, n in promised.items() if n]
    for step in steps:
        sizes = calculator.training_memory(config, **step)["bytes"]
        passing = max(2 * share, sizes["activations"] + sizes["logits"])
        least = 2 * parameters + 12 * share + passing
        assert least <= capacity, (
            f"{step['batch']:,} × {step['seq_len']:,} tokens are said to fit the {gpu}'s "
            f"{capacity:,} bytes, but with DeepSpeed's fp32 state they take at least {least:,.0f}"
        )
