"""Serving memory under each option that a calculator takes."""

from roofproof.harness.declaring.law import law
from roofproof.harness.errors import require
from roofproof.harness.sampling.cases import cases, singly
from roofproof.properties import oracles
from roofproof.properties.calculator import vllm_bounds
from roofproof.properties.calculator.serving import (
    ONE_SEQUENCE,
    bytes_beyond_parameters,
    check_fits,
    follows_vllm,
    keeps_a_state,
    may_stop_short,
    offered_bytes,
    require_a_wide_dense_model,
    require_its_own_answer,
    serve,
    serve_under_a_split,
    served_split,
)
from roofproof.properties.oracles.models import unquantized
from roofproof.properties.strategies.configs import COMMON, UNIFORM, configs
from roofproof.properties.strategies.edges import on_edge_configs
from roofproof.properties.strategies.shapes import DEEP, PRODUCTION
from roofproof.properties.strategies.workloads import (
    FORMAT_BITS,
    any_lengths,
    batches,
    gpus,
    head_degrees,
    serving_options,
)
from roofproof.spec.cards import GIB, find_card
from roofproof.spec.presets import preset
from roofproof.spec.questions import SERVING_PARTS

TWO_LAYERS = preset("llama-3.1-8b") | {"num_hidden_layers": 2}


@law(
    authority="convention",
    needs="serving_memory(tp)",
    config=configs(*UNIFORM, shapes=PRODUCTION),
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
    require(
        "swa_num_key_value_heads" not in config, "its sliding layers have KV heads of their own"
    )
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
    """An 8-bit cache is half the size of a 16-bit one. For a calculator that follows vLLM, a sparse
    latent cache keeps its rotary part at 16 bits, and has scales."""
    require(not keeps_a_state(config), "a recurrent state keeps its precision")
    wide, narrow = (serve(calculator, config, **ONE_SEQUENCE, kv_bits=bits) for bits in (16, 8))
    got, half = narrow["bytes"]["kv_cache"], wide["bytes"]["kv_cache"] / 2
    if follows_vllm(narrow) and vllm_bounds.is_sparse_latent(config):
        least, most = vllm_bounds.sparse_latent_fp8_bytes(config, ONE_SEQUENCE["context"])
        calculator.assert_agrees(got, least, "vLLM's layout takes", up_to=most, of="the cache")
    else:
        calculator.assert_agrees(got, half, "half of the 16-bit cache is", of="the cache")


@law(
    authority="convention",
    needs="serving_memory(tp)",
    config=configs(*UNIFORM, shapes=PRODUCTION),
    degree=head_degrees,
    pinned=[{"config": TWO_LAYERS, "degree": degree} for degree in (2, 32)],
    examples=8,
)
def test_ranks_share_the_weights(calculator, config, degree):
    """Each tensor-parallel rank holds its share of the matrices. Only norms, biases, routers and KV
    heads may be replicated. A calculator that follows vLLM may add vLLM's buffers and padding."""
    model, counts = oracles.dimensions(config), oracles.parameters_by_split(config)
    split = served_split(calculator, unquantized(config), ONE_SEQUENCE, degree)
    require(split, "that split cannot run")
    padding = 2 * 64 * model.hidden  # engines round the embedding's rows up
    most = counts["whole"] + counts["kv"] / min(degree, model.kv_heads) + counts["split"] / degree
    beyond = bytes_beyond_parameters(calculator, config, split, tp=1)
    added = vllm_bounds.bytes_that_a_split_adds(config) if follows_vllm(split) else 0
    calculator.assert_agrees(
        split["bytes"]["weights"],
        (2 * sum(counts.values()) + min(0, beyond)) / degree,
        "transformers' tensors bound them at",
        up_to=2 * (most + padding) + max(0, beyond) + added,
        of="the weights",
    )
    require_its_own_answer(split)


@law(
    authority="convention",
    needs=["serving_memory(tp)", "serving_memory(pp)"],
    config=configs(*COMMON, shapes=DEEP),
    stages=cases(range(2, 9)),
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
    config=configs(*COMMON, shapes=PRODUCTION),
    quant=cases(*singly(FORMAT_BITS)),
    examples=4,
)
def test_a_format_takes_its_bits_and_its_scales(calculator, config, quant):
    """A quantized matrix takes its nominal bits per value, plus at most 0.6 bits for scales."""
    require_a_wide_dense_model(config)
    config = unquantized(config)
    got = serve(calculator, config, **ONE_SEQUENCE, quant=quant)
    embeddings = oracles.table_parameters(config)
    least, most = (
        2 * embeddings + (oracles.parameters(config) - embeddings) * bits / 8
        for bits in (FORMAT_BITS[quant], FORMAT_BITS[quant] + 0.6)
    )
    beyond = bytes_beyond_parameters(calculator, config, got)
    calculator.assert_agrees(
        got["bytes"]["weights"],
        least + min(0, beyond),
        "the format's bits bound them at",
        up_to=most + max(0, beyond),
        of="the weights",
    )
    require_its_own_answer(got)


@law(
    authority="convention",
    needs="serving_memory(utilization)",
    config=configs(*COMMON, shapes=PRODUCTION),
    gpu=gpus,
    percent=cases(range(10, 101)),
    pinned=[{"config": TWO_LAYERS, "gpu": "h100", "percent": 50}],
    examples=5,
)
def test_utilization_is_a_share_of_the_card(calculator, config, gpu, percent):
    """Usable memory is `utilization` times the GPU's memory, which may be taken as anything from
    what CUDA sees to its nominal size."""
    card, share = find_card(gpu), percent / 100
    answer = serve(calculator, config, **ONE_SEQUENCE | {"gpu": gpu}, utilization=share)
    calculator.assert_agrees(
        offered_bytes(answer),
        share * (card.memory_bytes - GIB / 2),  # drivers differ
        f"{percent}% of it is",
        up_to=share * card.nominal_bytes,
        of="the memory offered",
    )


OPTIONS = {
    "authority": "mathematics",
    "needs": "serving_memory",
    "config": configs(*UNIFORM, shapes=PRODUCTION),
    "gpu": gpus,
    "context": any_lengths,
    "chats": batches,
    "options": serving_options(),
    "pinned": [
        {"config": TWO_LAYERS, "gpu": "h100", "context": 9000, "chats": 3, "options": options}
        for options in ({"tp": 2}, {"tp": 4, "kv_bits": 8, "bits": 4, "utilization": 0.8})
    ],
    "examples": 20,
}


@law(**OPTIONS)
def test_what_fits_follows_under_any_options(calculator, config, options, **workload):
    """With any combination of options, the parts sum to the total, and `fits`, `chats_that_fit` and
    `max_context` follow from the cache and its budget."""
    options = _taken(calculator, options)

    def served(**change):
        given = workload | options | change
        return serve_under_a_split(calculator, unquantized(config), **given)

    got = served()
    sizes = got["bytes"]
    parts = sum(sizes[part] for part in SERVING_PARTS)
    calculator.assert_agrees(sizes["total"], parts, "its parts sum to", of="the total")
    check_fits(got, config, workload["chats"], lambda: served(context=1))
    for key, name in (("chats_that_fit", "chats"), ("max_context", "context")):
        most = int(got[key])
        assert not most or served(**{name: most})["fits"], f"{key} is {most:,}, which does not fit"
        has_no_end = name == "context" and may_stop_short(
            most, config, lambda n: served(context=n)["fits"]
        )
        assert has_no_end or not served(**{name: most + 1})["fits"], (
            f"{key} is {most:,}, but one more fits too"
        )


@law(**OPTIONS)
def test_serving_options_combine(calculator, config, options, **workload):
    """Options combine independently. Weights scale with the format and tp, the cache with kv_bits
    and tp, and usable GPU memory with utilization."""
    options, model = _taken(calculator, options), oracles.dimensions(config)
    options.pop("pp", None)  # which stage is reported may change with the other options

    def served(*names, **change):
        given = workload | {name: options[name] for name in names if name in options} | change
        return serve_under_a_split(calculator, unquantized(config), **given)

    got, plain, tp = served(*options), served(), options.get("tp", 1)
    cache = plain["bytes"]["kv_cache"] * options.get("kv_bits", 16) / 16 / min(tp, model.kv_heads)
    calculator.assert_agrees(
        got["bytes"]["kv_cache"], cache, "without options it gives", of="the cache"
    )
    calculator.assert_agrees(
        offered_bytes(got),
        offered_bytes(served("utilization")),
        "with that utilization alone it gives",
        within=8,
        of="the memory offered",
    )
    weights = served("bits", "quant", "tp", context=1, chats=1)["bytes"]["weights"]
    calculator.assert_agrees(
        got["bytes"]["weights"], weights, "with that format and tp alone it gives", of="the weights"
    )
    if oracles.has_experts(config) or model.hidden < 4096 or model.kv_heads % tp:
        return  # an engine may pad experts, and replicates KV heads
    saved = plain["bytes"]["weights"] - served("bits", "quant")["bytes"]["weights"]
    want = served("tp")["bytes"]["weights"] - saved / tp
    calculator.assert_agrees(
        weights, want, "the format and tp apart give", within=want / 200, of="the weights"
    )


def _taken(calculator, options):
    taken = calculator.options_taken("serving_memory", options)
    require(taken, "it takes no bits, quant, kv_bits, tp, pp or utilization")
    return taken
