"""Fine-tuning memory."""

import functools
import itertools
import math

from roofproof.harness.declaring.law import law
from roofproof.harness.errors import require
from roofproof.harness.sampling.cases import cases
from roofproof.properties import oracles
from roofproof.properties.calculator.adapters import DEFAULT_RANK, assert_adapters
from roofproof.properties.calculator.serving import require_a_wide_dense_model, unless_it_raises
from roofproof.properties.calculator.steps import follows_peft
from roofproof.properties.oracles.weights import inventory
from roofproof.properties.strategies.configs import COMMON, configs
from roofproof.properties.strategies.edges import PLAIN, on_edge_configs
from roofproof.properties.strategies.production import production_configs
from roofproof.properties.strategies.recipes import recipes, trained_configs
from roofproof.properties.strategies.shapes import PRODUCTION
from roofproof.properties.strategies.workloads import ranks
from roofproof.spec.cards import find_card
from roofproof.spec.presets import preset
from roofproof.spec.questions import METHODS, STATE_BUCKETS, TRAINING_BUCKETS
from roofproof.spec.recipe import OPTIMIZERS

MATRICES = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
TARGETS = [",".join(each) for n in range(2, 8) for each in itertools.combinations(MATRICES, n)]
_SMALL_TENSORS = 2**20  # code books, step counters and padding
RECIPES = {
    "config": trained_configs,
    "recipe": recipes,
    "examples": 10,
    "pinned": [
        {"config": config, "recipe": {"method": method, "batch": 2, "seq_len": 2048}}
        for config in (PLAIN, preset("llama-3.1-8b"))
        for method in METHODS
    ],
}
EVERY_FAMILY_PINNED = RECIPES | {
    "pinned": RECIPES["pinned"]
    + [
        {"config": config, "recipe": {"method": "qlora", "batch": 1, "seq_len": 2048}}
        for config in production_configs()
    ]
}
_LIMITS = ("max_position_embeddings", "n_positions", "max_seq_len")
_LEAST_USABLE = 0.9  # of a GPU's memory, in a calculator that keeps some of it free


@law(authority="mathematics", needs="training_memory", **EVERY_FAMILY_PINNED)
def test_training_buckets_sum_to_the_total(calculator, config, recipe):
    """The parts of a training step's `bytes` sum to its total."""
    recipe = calculator.options_taken("training_memory", recipe)
    answer = calculator.training_memory(config, **recipe)
    answer.get("notes")  # reading a key checks its form
    got = answer["bytes"]
    assert got["weights"] > 0, "the weights take no memory"
    buckets = sum(got[bucket] for bucket in TRAINING_BUCKETS)
    calculator.assert_agrees(got["total"], buckets, "its buckets sum to", of="the total")


@law(authority="mathematics", needs="training_memory", **RECIPES)
def test_training_memory_never_falls(calculator, config, recipe):
    """Training memory never falls as the batch or the sequence length grows, and eventually
    rises."""
    recipe = calculator.options_taken("training_memory", recipe)

    def total(**change):
        return calculator.training_memory(config, **recipe | change)["bytes"]["total"]

    for name in ("batch", "seq_len"):
        now, next_up, far_up = (total(**{name: recipe[name] + more}) for more in (0, 1, 2**24))
        assert now <= next_up, f"one more in {name} takes the total from {now:,} to {next_up:,}"
        assert next_up < far_up, f"the total does not depend on {name}"


@law(
    authority="mathematics",
    needs="training_memory(gpu)",
    effort="few examples",
    **EVERY_FAMILY_PINNED,
)
def test_the_largest_step_does_fit(calculator, config, recipe):
    """`max_batch` and `max_seq_len` fit on the GPU, and one more of either does not. A calculator
    may keep up to a tenth of the memory free, and may stop at the model's longest sequence."""
    recipe = calculator.options_taken("training_memory", recipe)
    got, card = calculator.training_memory(config, **recipe, gpu="l40s"), find_card("l40s")

    def total(**change):
        return calculator.training_memory(config, **recipe | change)["bytes"]["total"]

    for name in ("batch", "seq_len"):
        most = int(got[f"max_{name}"])
        if most:
            taken = total(**{name: most})
            assert taken <= card.nominal_bytes, f"max_{name} is {most:,}, which takes {taken:,}"
        if name == "seq_len" and most == oracles.setting(config, *_LIMITS):
            continue
        assert got["fits"] == (recipe[name] <= most), f"fits is {got['fits']} at {name} {most:,}"
        taken = total(**{name: most + 1})
        if taken > card.memory_bytes:
            continue
        one_more = calculator.training_memory(config, **recipe | {name: most + 1}, gpu="l40s")
        is_kept_free = taken > _LEAST_USABLE * card.memory_bytes and not one_more["fits"]
        assert is_kept_free, (
            f"max_{name} is {most:,} on the {card.name}, but {most + 1:,} takes only {taken:,} of "
            f"its {card.memory_bytes:,} bytes, and there fits is {one_more['fits']}"
        )
        calculator.note_convention("training_memory", "some of a GPU's memory kept free")


@law(
    authority="framework",
    oracle="peft",
    needs=["training_memory(rank)", "training_memory(targets)"],
    config=trained_configs,
    rank=ranks,
    targets=cases(MATRICES, TARGETS),
    pinned=on_edge_configs(rank=3, targets="q_proj,v_proj"),
    examples=5,
)
def test_targeted_adapters_match_peft(calculator, config, rank, targets):
    """`adapter_parameters` equals what peft trains for the same targets and rank."""
    modules = oracles.module_names(config)
    require(modules >= set(targets.split(",")), "the model has no matrices of those names")
    recipe = {"method": "lora", "batch": 1, "seq_len": 16, "rank": rank, "targets": targets}
    got = calculator.training_memory(config, **recipe)["adapter_parameters"]
    on_attention = set(targets.split(",")) <= set(MATRICES[:4])
    require(on_attention or follows_peft(calculator, config), "its experts are not peft's")
    want = oracles.adapter_parameters(config, rank, targets)
    calculator.assert_agrees(got, want, "peft trains", of="the adapters")


@law(
    authority="framework",
    oracle="transformers",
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
    assert_adapters(calculator, "training_memory", adapters, config, DEFAULT_RANK)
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


@law(
    authority="mathematics",
    needs="training_memory",
    repeats="the_training_peak_is_the_traced_one",
    **RECIPES,
)
def test_training_buckets_hold_their_tensors(calculator, config, recipe):
    """Each part of a training step's `bytes` lies between the least and the most that its tensors
    can take, at 16 or 32 bits."""
    recipe = calculator.options_taken("training_memory", recipe)
    got = calculator.training_memory(config, **recipe)
    weights, is_full = oracles.parameters(config), recipe["method"] == "full"
    adapters, tokens = got["adapter_parameters"], recipe["batch"] * recipe["seq_len"]
    trained, model = weights if is_full else adapters, oracles.dimensions(config)
    assert is_full or adapters > 0, "a LoRA step has no adapters"
    frozen = 4 if recipe.get("precision") == "mixed" else 2
    has_moments = recipe.get("optimizer", "adamw") in ("adamw", "adamw_foreach")
    bounds = {
        # Beside fp32 weights, autocast keeps a bf16 copy.
        "weights": (
            weights / 2 if recipe["method"] == "qlora" else 2 * weights,
            (frozen + 2) * weights,
        ),
        "adapter_weights": (0, 0) if is_full else (2 * adapters, 6 * adapters),
        "grads": (0, 12 * trained),  # a tied embedding has three at once
        "master": (0, 4 * trained),
        "optimizer": (4 * trained if has_moments else 0, 20 * trained),  # with its temporaries
        # The gradients of the head and of its input are made in the loss too.
        "logits": (
            0,
            20 * tokens * model.vocabulary + 12 * model.hidden * (model.vocabulary + tokens),
        ),
    }
    for bucket, (least, most) in bounds.items():
        calculator.assert_agrees(
            got["bytes"][bucket],
            least,
            "its tensors bound it at",
            up_to=most + _SMALL_TENSORS if most else 0,
            of=bucket,
        )


@law(
    authority="mathematics",
    needs="training_memory(overhead)",
    config=trained_configs,
    recipe=recipes,
    overhead=cases([0], range(1, 2**33)),
    pinned=[RECIPES["pinned"][0] | {"overhead": 1}],
    examples=4,
)
def test_overhead_is_added_as_given(calculator, config, recipe, overhead):
    """The reported overhead equals the `overhead` argument, which changes no other part of
    `bytes`."""
    recipe = calculator.options_taken("training_memory", recipe)
    usual, got = (
        calculator.training_memory(config, **recipe, **given)["bytes"]
        for given in ({}, {"overhead": overhead})
    )
    calculator.assert_agrees(got["overhead"], overhead, "it was given", of="the overhead")
    rest = usual["total"] - usual["overhead"]
    calculator.assert_agrees(
        got["total"], rest + overhead, "that and the rest give", within=1, of="the total"
    )


GPU_COUNTS = (4, 6, 24, 512)
SPLIT_STEP = {
    "config": configs(*COMMON, shapes=PRODUCTION),
    "ranks": cases([2], [4], [8]),
    "examples": 4,
}
SPLIT_STEP["pinned"] = [{"config": preset("llama-3.1-8b"), "ranks": 4}]


@law(
    authority="mathematics",
    needs=["training_memory(gpus)", "training_memory(sharding)"],
    repeats="the_sharded_peak_is_the_traced_one",
    config=SPLIT_STEP["config"],
    ranks=cases([2, 4, 8], [3, 6, 7], range(9, 1025)),
    pinned=[{"config": preset("llama-3.1-8b"), "ranks": ranks} for ranks in GPU_COUNTS],
    on_a_model=lambda _: [{"ranks": ranks} for ranks in GPU_COUNTS],
    examples=4,
)
def test_fsdp_divides_the_state(calculator, config, ranks):
    """On n GPUs, each holds 1/n of `state_bytes` under FSDP, and all of it under DDP. That holds
    under FSDP for the steps that no trace confirms too: with 4-bit weights, with any optimizer,
    and where GPUs share a sequence."""
    require_a_wide_dense_model(config)
    step = {"method": "full", "batch": 1, "seq_len": 16}
    whole = calculator.training_memory(config, **step)["state_bytes"]
    # FSDP pads a tensor's rows to a multiple of the GPUs. A parameter's state is at most 16 bytes.
    padding = 16 * sum(math.prod(shape[1:]) for shape in inventory(config).shapes.values())
    # DDP may count its buckets of gradients as state: at most one more part in four.
    for sharding, least, most in (
        ("fsdp", whole / ranks, whole / ranks),
        ("ddp", whole, 1.25 * whole),
    ):
        got = calculator.training_memory(config, **step, gpus=ranks, sharding=sharding)
        calculator.assert_agrees(
            got["state_bytes"],
            least,
            "one GPU's state gives",
            up_to=most,
            within=least / 100 + padding,
            of=f"the state under {sharding}",
        )

    ask = functools.partial(unless_it_raises, calculator.training_memory, config)
    changes = [{"method": "qlora"}, *({"optimizer": each} for each in OPTIMIZERS)]
    if ranks % 2 == 0:
        changes.append({"degree": 2})
    for change in changes:
        changed = calculator.options_taken("training_memory", step | change)
        alone = {name: value for name, value in changed.items() if name != "degree"}
        whole, got = ask(**alone), ask(**changed, gpus=ranks, sharding="fsdp")
        if not (whole and got):
            continue
        share = whole["state_bytes"] / ranks
        # bitsandbytes keeps its scales whole on every GPU: at most 4 bytes for each 64 weights.
        scales = oracles.parameters(config) / 16 if alone["method"] == "qlora" else 0
        calculator.assert_agrees(
            got["state_bytes"],
            share,
            "one GPU's state gives",
            up_to=share + scales,
            within=share / 100 + 2 * padding,  # adapters are padded too
            of=f"the state under fsdp with {change}",
        )


@law(authority="mathematics", needs="training_memory(degree)", **SPLIT_STEP)
def test_a_shared_sequence_divides_the_activations(calculator, config, ranks):
    """When P GPUs share a long sequence, each holds between 0.9/P and 1.5/P of its activations and
    logits. The margin allows for communication buffers."""
    require_a_wide_dense_model(config)
    require(oracles.evenest_split(config) % ranks == 0, "the degree must divide its sizes")
    require(not oracles.window(config), "a window's mask is not split evenly")
    step = {"method": "lora", "batch": 1, "seq_len": 2**17}
    whole, split = (
        sizes["activations"] + sizes["logits"]
        for sizes in (
            calculator.training_memory(config, **step, degree=n)["bytes"] for n in (1, ranks)
        )
    )
    calculator.assert_agrees(
        split,
        0.9 * whole / ranks,
        "the unsplit step bounds that at",
        up_to=1.5 * whole / ranks,
        of="activations and logits",
    )
