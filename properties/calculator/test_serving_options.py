"""Serving memory under each option that a calculator takes."""

from hypothesis import strategies as st

from roofproof.properties import oracles
from roofproof.properties.calculator.serving import ONE_SEQUENCE, offered_bytes, served_split
from roofproof.properties.harness.declaration import law
from roofproof.properties.harness.errors import require
from roofproof.properties.strategies.configs import UNIFORM, configs, unquantized
from roofproof.properties.strategies.edges import on_edge_configs
from roofproof.properties.strategies.workloads import gpus, head_degrees
from roofproof.spec.cards import GIB, find_card
from roofproof.spec.presets import preset

FORMAT_BITS = {
    "fp8": 8,
    "fp8-block": 8,
    "int8": 8,
    "awq": 4,
    "gptq": 4,
    "nf4": 4,
    "mxfp4": 4,
    "nvfp4": 4,
}
TWO_LAYERS = preset("llama-3.1-8b") | {"num_hidden_layers": 2}


@law(
    authority="convention",
    needs="serving_memory(tp)",
    config=configs(*UNIFORM),
    degree=head_degrees,
    pinned=[
        *({"config": preset("llama-3.1-70b"), "degree": degree} for degree in (2, 8, 32)),
        *on_edge_configs(degree=4),
    ],
    examples=20,
)
def test_the_cache_splits_no_finer_than_its_heads(calculator, config, degree):
    """Tensor parallelism divides the cache by min(tp, KV heads), and never divides a latent
    cache."""
    latent = oracles.setting(config, "kv_lora_rank")
    ways = 1 if latent else min(degree, oracles.dimensions(config).kv_heads)
    whole, split = (served_split(calculator, config, ONE_SEQUENCE, tp) for tp in (1, degree))
    require(split, "that split cannot run")
    cache = whole["bytes"]["kv_cache"]
    calculator.assert_agrees(
        split["bytes"]["kv_cache"], cache / ways, f"1/{ways} of it is", of="the cache"
    )


@law(
    authority="mathematics",
    needs="serving_memory(kv_bits)",
    config=configs(),
    pinned=on_edge_configs(),
    examples=10,
)
def test_an_fp8_cache_takes_half(calculator, config):
    """An 8-bit cache is half the size of a 16-bit one."""
    require(not oracles.is_recurrent(config), "a recurrent state keeps its precision")
    wide, narrow = (
        calculator.serving_memory(config, **ONE_SEQUENCE, kv_bits=bits)["bytes"]["kv_cache"]
        for bits in (16, 8)
    )
    calculator.assert_agrees(narrow, wide / 2, "half of the 16-bit cache is", of="the cache")


@law(
    authority="convention",
    needs="serving_memory(tp)",
    config=configs(*UNIFORM),
    degree=head_degrees,
    pinned=[{"config": TWO_LAYERS, "degree": degree} for degree in (2, 32)],
    examples=8,
)
def test_ranks_share_the_weights(calculator, config, degree):
    """Each tensor-parallel rank holds its share of the matrices. Only norms, biases, routers and KV
    heads may be replicated."""
    model, counts = oracles.dimensions(config), oracles.parameters_by_split(config)
    split = served_split(calculator, unquantized(config), ONE_SEQUENCE, degree)
    require(split, "that split cannot run")
    padding = 2 * 64 * model.hidden  # engines round the embedding's rows up
    most = counts["whole"] + counts["kv"] / min(degree, model.kv_heads) + counts["split"] / degree
    calculator.assert_agrees(
        split["bytes"]["weights"],
        2 * sum(counts.values()) / degree,
        "transformers' tensors bound them at",
        up_to=2 * (most + padding),
        of="the weights",
    )


@law(
    authority="convention",
    needs=["serving_memory(tp)", "serving_memory(pp)"],
    config=st.integers(8, 40).map(
        lambda depth: preset("llama-3.2-1b") | {"num_hidden_layers": depth}
    ),
    stages=st.integers(2, 8),
    pinned=[{"config": preset("llama-3.2-1b"), "stages": 3}],
    examples=5,
)
def test_stages_share_the_layers(calculator, config, stages):
    """A pipeline stage holds the cache of its share of the layers, rounded up or down."""
    layers = oracles.dimensions(config).layers
    require(
        len(oracles.layer_types(config)) == 1, "it applies only to models whose layers are alike"
    )
    whole, stage = (served_split(calculator, config, ONE_SEQUENCE, 1, pp) for pp in (1, stages))
    require(stage, "that split cannot run")
    per_layer = whole["bytes"]["kv_cache"] / layers
    calculator.assert_agrees(
        stage["bytes"]["kv_cache"],
        per_layer * (layers // stages),
        "its layers hold",
        up_to=per_layer * -(-layers // stages),
        of="the cache",
    )
    assert stage["bytes"]["weights"] < whole["bytes"]["weights"], "a stage holds all the weights"


@law(
    authority="convention",
    needs="serving_memory(quant)",
    pinned=[{"config": TWO_LAYERS, "quant": name} for name in FORMAT_BITS],
)
def test_a_format_takes_its_bits_and_its_scales(calculator, config, quant):
    """A quantized matrix takes its nominal bits per value, plus at most 0.6 bits for scales."""
    got = calculator.serving_memory(config, **ONE_SEQUENCE, quant=quant)["bytes"]["weights"]
    embeddings = oracles.table_parameters(config)
    least, most = (
        2 * embeddings + (oracles.parameters(config) - embeddings) * bits / 8
        for bits in (FORMAT_BITS[quant], FORMAT_BITS[quant] + 0.6)
    )
    calculator.assert_agrees(
        got, least, "the format's bits bound them at", up_to=most, of="the weights"
    )


@law(
    authority="convention",
    needs="serving_memory(utilization)",
    gpu=gpus,
    percent=st.integers(10, 100),
    pinned=[{"gpu": "h100", "percent": 50}],
    examples=5,
)
def test_utilization_is_a_share_of_the_card(calculator, gpu, percent):
    """A GPU offers `utilization` times its memory, which may be anything from what CUDA sees to its
    nominal size."""
    card, share = find_card(gpu), percent / 100
    answer = calculator.serving_memory(TWO_LAYERS, **ONE_SEQUENCE | {"gpu": gpu}, utilization=share)
    calculator.assert_agrees(
        offered_bytes(answer),
        share * (card.memory_bytes - GIB / 2),  # drivers differ
        f"{percent}% of it is",
        up_to=share * card.nominal_bytes,
        of="the memory offered",
    )
