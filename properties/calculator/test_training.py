"""Fine-tuning memory."""

from hypothesis import strategies as st

from roofproof.properties import oracles
from roofproof.properties.harness.declaration import law
from roofproof.properties.harness.errors import require
from roofproof.properties.strategies.configs import COMMON, configs
from roofproof.properties.strategies.edges import PLAIN, on_edge_configs
from roofproof.properties.strategies.recipes import recipes, trained_configs
from roofproof.properties.strategies.workloads import ranks
from roofproof.spec.cards import find_card
from roofproof.spec.presets import preset
from roofproof.spec.questions import METHODS, STATE_BUCKETS, TRAINING_BUCKETS

MATRICES = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
RECIPES = {
    "config": trained_configs,
    "recipe": recipes,
    "examples": 25,
    "pinned": [
        {"config": config, "recipe": {"method": method, "batch": 2, "seq_len": 2048}}
        for config in (PLAIN, preset("llama-3.1-8b"))
        for method in METHODS
    ],
}


@law(authority="mathematics", needs="training_memory", **RECIPES)
def test_training_buckets_sum_to_the_total(calculator, config, recipe):
    """The buckets of a training step sum to its total."""
    got = calculator.training_memory(config, **recipe)["bytes"]
    assert got["weights"] > 0, "the weights take no memory"
    buckets = sum(got[bucket] for bucket in TRAINING_BUCKETS)
    calculator.assert_agrees(got["total"], buckets, "its buckets sum to", of="the total")


@law(authority="mathematics", needs="training_memory", **RECIPES)
def test_training_memory_never_falls(calculator, config, recipe):
    """Training memory never falls as the batch or the sequence length grows, and eventually
    rises."""

    def total(**change):
        return calculator.training_memory(config, **recipe | change)["bytes"]["total"]

    for name in ("batch", "seq_len"):
        now, next_up, far_up = (total(**{name: recipe[name] + more}) for more in (0, 1, 2**24))
        assert now <= next_up, f"one more in {name} takes the total from {now:,} to {next_up:,}"
        assert next_up < far_up, f"the total does not depend on {name}"


@law(authority="mathematics", needs="training_memory(gpu)", **RECIPES | {"examples": 8})
def test_the_largest_step_does_fit(calculator, config, recipe):
    """`max_batch` and `max_seq_len` fit on the GPU, and one more of either does not."""
    got, card = calculator.training_memory(config, **recipe, gpu="l40s"), find_card("l40s")
    for name in ("batch", "seq_len"):
        most = int(got[f"max_{name}"])
        assert got["fits"] == (recipe[name] <= most), f"fits is {got['fits']} at {name} {most:,}"
        for size in {most, most + 1} - {0}:
            total = calculator.training_memory(config, **recipe | {name: size})["bytes"]["total"]
            wrong = total > card.nominal_bytes if size == most else total <= card.memory_bytes
            assert not wrong, f"max_{name} is {most:,}, but {size:,} takes {total:,} bytes"


@law(
    authority="framework",
    needs=["training_memory(rank)", "training_memory(targets)"],
    config=trained_configs,
    rank=ranks,
    targets=st.lists(st.sampled_from(MATRICES), min_size=1, unique=True).map(",".join),
    pinned=on_edge_configs(rank=3, targets="q_proj,v_proj"),
    examples=15,
)
def test_targeted_adapters_match_peft(calculator, config, rank, targets):
    """`adapter_parameters` equals what peft trains for the same targets and rank."""
    modules = oracles.module_names(config)
    require(modules >= set(targets.split(",")), "the model has no matrices of those names")
    recipe = {"method": "lora", "batch": 1, "seq_len": 16, "rank": rank, "targets": targets}
    got = calculator.training_memory(config, **recipe)["adapter_parameters"]
    want = oracles.adapter_parameters(config, rank, targets)
    calculator.assert_agrees(got, want, "peft trains", of="the adapters")


@law(
    authority="framework",
    needs="training_memory",
    config=trained_configs,
    pinned=on_edge_configs(),
    examples=25,
)
def test_frozen_weights_are_the_real_ones(calculator, config):
    """Under LoRA, the frozen weights are transformers' parameters at two bytes each."""
    got = calculator.training_memory(config, method="lora", batch=1, seq_len=16)["bytes"]
    want = 2 * oracles.parameters(config)
    calculator.assert_agrees(
        got["weights"], want, "transformers' parameters take", of="the weights"
    )


@law(
    authority="framework",
    needs="training_memory",
    config=configs(*COMMON),
    pinned=[{"config": PLAIN}],
    examples=4,
)
def test_state_does_not_grow_with_the_sequence(calculator, config):
    """At any sequence length, a LoRA step's state is the frozen weights plus 8 to 20 bytes per
    adapter parameter."""
    got = calculator.training_memory(config, method="lora", batch=1, seq_len=2**20)
    adapters, weights = got["adapter_parameters"], got["bytes"]["weights"]
    calculator.assert_agrees(
        adapters, oracles.adapter_parameters(config, 16), "peft trains", of="the adapters"
    )
    # From bf16 adapters, gradients and moments, to fp32 ones beside a master copy.
    least, most = (weights + each * adapters for each in (8, 20))
    calculator.assert_agrees(
        got["state_bytes"],
        least,
        "8 to 20 bytes per adapter parameter give",
        up_to=most,
        of="the state",
    )
    held = sum(got["bytes"][bucket] for bucket in STATE_BUCKETS)
    calculator.assert_agrees(
        held,
        weights,
        "the weights and the state bound that at",
        up_to=most,
        of="the state's buckets",
    )
