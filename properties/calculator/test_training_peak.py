"""Fine-tuning memory against real transformers, peft, bitsandbytes and FSDP steps."""

from roofproof.harness.declaring.law import law
from roofproof.harness.errors import require
from roofproof.harness.sampling.cases import ranked, singly
from roofproof.properties import oracles
from roofproof.properties.calculator.steps import (
    assert_peak_of,
    assert_state_of,
    follows_peft,
    live_step,
    require_that_peft_runs,
)
from roofproof.properties.oracles import peaks
from roofproof.properties.strategies.edges import small
from roofproof.properties.strategies.production import every_step
from roofproof.properties.strategies.recipes import (
    is_a_master_step,
    is_sharded,
    peak_recipes,
    pinned_step,
    recipes,
    shardable_configs,
    sharded_recipes,
    sizable,
    traceable_configs,
)
from roofproof.spec.recipe import OPTIMIZERS, Recipe

ONE_STEP = {"batch": 1, "seq_len": 16}


def steps_on_one_gpu(config):
    steps = (
        each for each in every_step(config) if not (is_sharded(each) or is_a_master_step(each))
    )
    return [{"recipe": each} for each in steps]


def sharded_steps(config):
    return [{"recipe": each} for each in every_step(config) if is_sharded(each)]


def steps_in_reverse(config):
    """So that two workers trace different steps, and then find each other's in the cache."""
    return [{"recipe": each} for each in reversed(every_step(config))]


@law(
    authority="framework",
    oracle="transformers",
    measures_error=True,
    needs="training_memory",
    config=traceable_configs,
    recipe=peak_recipes(),
    pinned=[
        pinned_step(sizable(tie_word_embeddings=True, vocab_size=32000), "full", 64),
        # A large tied embedding, which is often drawn, hides the optimizer's own peak.
        pinned_step(sizable(), "full", 64, optimizer="adamw_foreach"),
    ],
    on_a_model=steps_on_one_gpu,
    examples=5,
    effort="few examples",
)
def test_the_training_peak_is_the_traced_one(calculator, config, recipe):
    """Peak training memory is within 1% of a traced transformers step, or 3% with experts and
    outside the Llama, Mistral, Qwen, Gemma, Granite and Phi-3 designs."""
    assert_peak_of(calculator, config, live_step(calculator, config, recipe))


@law(
    authority="framework",
    oracle="transformers",
    needs="training_memory(gpus)",
    config=shardable_configs,
    recipe=sharded_recipes(),
    pinned=[pinned_step(sizable(num_hidden_layers=3), "full", 256, gpus=4, sharding="fsdp")],
    on_a_model=sharded_steps,
    examples=2,
    effort="few examples",
)
def test_the_sharded_peak_is_the_traced_one(calculator, config, recipe):
    """On several GPUs, peak training memory is within 3% of one traced DDP or FSDP rank."""
    step = live_step(calculator, config, recipe)
    require(is_sharded(step), "it declines several GPUs")
    assert_peak_of(calculator, config, step)


@law(
    authority="framework",
    oracle="transformers",
    needs="training_memory",
    repeats="the_training_peak_is_the_traced_one",
    config=traceable_configs,
    recipe=recipes,
    pinned=[pinned_step(sizable(), "full", 64, optimizer="adamw_foreach")],
    on_a_model=steps_in_reverse,
    examples=1,  # recorded_training_state_of_every_family has many more
    effort="few examples",
)
def test_training_state_is_the_traced_one(calculator, config, recipe):
    """A step's adapters are peft's, and its weights and `state_bytes` are within 1% of those that
    a traced step holds."""
    assert_state_of(calculator, config, live_step(calculator, config, recipe))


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
    require_that_peft_runs(calculator, config, {"method": method})
    require(method == "full" or follows_peft(calculator, config), "its adapters are not peft's")
    want = peaks.traced_state(config, Recipe(method, optimizer=optimizer)).optimizer
    calculator.assert_agrees(got - stateless, want, "the real one holds", of=f"{optimizer}'s state")


@law(
    authority="framework",
    oracle="bitsandbytes",
    needs="training_memory",
    config=traceable_configs,
    pinned=[{"config": sizable()}],
    examples=3,
    effort="few examples",
)
def test_four_bit_weights_are_bitsandbytes(calculator, config):
    """Under QLoRA, the frozen weights take the bytes that bitsandbytes stores."""
    got = calculator.training_memory(config, method="qlora", **ONE_STEP)["bytes"]["weights"]
    require_that_peft_runs(calculator, config, {"method": "qlora"})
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
