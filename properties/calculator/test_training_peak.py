"""Fine-tuning memory against real transformers, peft, bitsandbytes and FSDP steps."""

import functools

from roofproof.harness.declaring.law import law
from roofproof.harness.sampling.cases import ranked, singly
from roofproof.properties import oracles
from roofproof.properties.calculator.peaks import assert_peak, require_quick_to_trace
from roofproof.properties.oracles import peaks
from roofproof.properties.strategies.edges import small
from roofproof.properties.strategies.recipes import (
    peak_recipes,
    pinned_step,
    shardable_configs,
    sharded_recipes,
    sizable,
    traceable_configs,
)
from roofproof.spec.recipe import OPTIMIZERS, Recipe

ONE_STEP = {"batch": 1, "seq_len": 16}


@law(
    authority="framework",
    measures_error=True,
    needs="training_memory",
    config=traceable_configs,
    recipe=peak_recipes(),
    pinned=[
        pinned_step(sizable(tie_word_embeddings=True, vocab_size=32000), "full", 64),
        # A large tied embedding, which is often drawn, hides the optimizer's own peak.
        pinned_step(sizable(), "full", 64, optimizer="adamw_foreach"),
    ],
    examples=5,
    effort="few examples",
)
def test_the_training_peak_is_the_traced_one(calculator, config, recipe):
    """Peak training memory is within 1% of a traced transformers step, or 3% with experts."""
    _assert_peak(calculator, config, recipe, is_rough=oracles.has_experts(config))


@law(
    authority="framework",
    needs=["training_memory(gpus)", "training_memory(sharding)"],
    config=shardable_configs,
    recipe=sharded_recipes(),
    pinned=[pinned_step(sizable(num_hidden_layers=3), "full", 256, gpus=4, sharding="fsdp")],
    examples=2,
    effort="few examples",
)
def test_the_sharded_peak_is_the_traced_one(calculator, config, recipe):
    """On several GPUs, peak training memory is within 3% of one traced DDP or FSDP rank."""
    _assert_peak(calculator, config, recipe, is_rough=True)


@law(
    authority="framework",
    needs="training_memory(optimizer)",
    config=traceable_configs,
    method=ranked(["full"], ["lora"]),
    optimizer=ranked(*singly(OPTIMIZERS[:-1])),
    pinned=[{"config": sizable(), "method": "full", "optimizer": "adamw"}],
    examples=5,
    effort="few examples",
)
def test_optimizer_state_is_the_real_one(calculator, config, method, optimizer):
    """Optimizer state equals what the real optimizer holds for the same parameters."""
    stateless, got = (
        calculator.training_memory(config, method=method, optimizer=name, **ONE_STEP)["state_bytes"]
        for name in ("sgd", optimizer)
    )
    require_quick_to_trace(calculator, config)
    want = peaks.traced_state(config, Recipe(method, optimizer=optimizer)).optimizer
    calculator.assert_agrees(got - stateless, want, "the real one holds", of=f"{optimizer}'s state")


@law(
    authority="framework",
    needs="training_memory",
    config=traceable_configs,
    pinned=[{"config": sizable()}],
    examples=3,
    effort="few examples",
)
def test_four_bit_weights_are_bitsandbytes(calculator, config):
    """Under QLoRA, the frozen weights take the bytes that bitsandbytes stores."""
    got = calculator.training_memory(config, method="qlora", **ONE_STEP)["bytes"]["weights"]
    require_quick_to_trace(calculator, config)
    want = peaks.traced_state(config, Recipe("qlora")).frozen_weights
    calculator.assert_agrees(got, want, "bitsandbytes holds", of="the weights")


@law(
    authority="framework",
    pinned=[pinned_step(small("qwen3", num_hidden_layers=1), "lora", 24, batch=2)],
)
def test_the_trace_is_the_real_step(config, recipe):
    """A training step traced on fake tensors has the same peak as on real ones."""
    traced = peaks.traced_peak(config, Recipe(**recipe))
    real = peaks.peak_of_a_real_step_on_the_cpu(config, Recipe(**recipe))
    assert real.bytes > real.resident_bytes > 2 * oracles.parameters(config), f"it counts {real}"
    assert traced == real, f"the trace counts {traced}, and the real step {real}"


def _assert_peak(calculator, config, recipe, is_rough):
    recipe = calculator.options_taken("training_memory", recipe)
    got, step = calculator.training_memory(config, **recipe)["bytes"], Recipe(**recipe)
    require_quick_to_trace(calculator, config)
    on_a_cpu = functools.partial(peaks.peak_under_the_cpus_autocast, config, step)
    assert_peak(
        calculator,
        got,
        peaks.traced_peak(config, step).bytes,
        is_rough=is_rough,
        or_else=on_a_cpu if oracles.has_experts(config) else None,
    )
