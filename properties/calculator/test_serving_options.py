"""Serving memory under each option that a calculator takes."""

import functools
import math

from roofproof.contracts.calculator import Band
from roofproof.harness.declaring.law import law
from roofproof.harness.errors import DeclinedError, RefusedError, require
from roofproof.harness.ledger import PLAIN_ANSWER
from roofproof.harness.sampling.cases import cases, singly
from roofproof.properties import oracles
from roofproof.properties.calculator import scaling, splits, tensors, vllm_bounds
from roofproof.properties.calculator.serving import (
    FOLLOWS_VLLM,
    ONE_SEQUENCE,
    bytes_beyond_parameters,
    check_fits,
    follows_vllm,
    is_clamped,
    is_multimodal,
    keeps_a_state,
    may_stop_short,
    offered_bytes,
    paged_cache,
    require_its_own_answer,
    room_for_windows,
    serve,
    serve_under_a_split,
    unless_declined,
    unless_it_raises,
)
from roofproof.properties.oracles.models import unquantized
from roofproof.properties.strategies.configs import COMMON, configs
from roofproof.properties.strategies.deployments import WITH_AN_FP8_CACHE
from roofproof.properties.strategies.edges import on_edge_configs
from roofproof.properties.strategies.shapes import PRODUCTION
from roofproof.properties.strategies.workloads import (
    FORMAT_BITS,
    SCALE_BITS,
    UNUSUAL_BITS,
    UNUSUAL_KV_BITS,
    any_lengths,
    batches,
    gpus,
    serving_options,
)
from roofproof.spec.cards import GIB, find_card
from roofproof.spec.presets import preset
from roofproof.spec.questions import SERVING_PARTS

TWO_LAYERS = preset("llama-3.1-8b") | {"num_hidden_layers": 2}


@law(
    authority="mathematics",
    oracle=PLAIN_ANSWER,
    needs="serving_memory(kv_bits)",
    config=configs(),
    pinned=on_edge_configs(),
    examples=10,
)
def test_an_fp8_cache_takes_half(calculator, config):
    """An 8-bit cache is half the size of a 16-bit one, but a recurrent state keeps its precision.
    For a calculator that follows vLLM, a sparse latent cache keeps its rotary part at 16 bits, and
    has scales. `kv_bits=16` overrides a checkpoint's FP8 cache."""
    wide, narrow = (serve(calculator, config, **ONE_SEQUENCE, kv_bits=bits) for bits in (16, 8))
    plain = serve(calculator, unquantized(config), **ONE_SEQUENCE)["bytes"]["kv_cache"]
    calculator.assert_agrees(
        wide["bytes"]["kv_cache"],
        plain,
        "with no kv_bits and no quantization_config it gives",
        of="the 16-bit cache",
    )
    # Off the ledger, where a declined format would read as a declined model.
    ask = functools.partial(unless_it_raises, calculator.off_the_ledger("serving_memory"))
    stored_in_fp8 = unquantized(config) | {"quantization_config": WITH_AN_FP8_CACHE}
    if overridden := ask(stored_in_fp8, **ONE_SEQUENCE, kv_bits=16):
        calculator.assert_agrees(
            overridden["bytes"]["kv_cache"],
            plain,
            "the unquantized model's takes",
            of="the cache with kv_bits=16, where the checkpoint has an FP8 kv_cache_scheme",
        )
    got, state = narrow["bytes"]["kv_cache"], 0
    if follows_vllm(narrow) and vllm_bounds.is_sparse_latent(config):
        least, most = vllm_bounds.sparse_latent_fp8_bytes(config, ONE_SEQUENCE["context"])
        calculator.assert_agrees(got, least, "vLLM's layout takes", up_to=most, of="the cache")
        return
    if keeps_a_state(config):
        state = sum(layer.state_bytes for layer in oracles.cached_layers(config))
    half = (wide["bytes"]["kv_cache"] + state) / 2
    calculator.assert_agrees(got, half, "half of the 16-bit cache is", of="the cache")


@law(
    authority="mathematics",
    needs="serving_memory",
    config=configs(shapes=PRODUCTION),
    pinned=[{"config": TWO_LAYERS}],
    examples=2,
    repeats="serving_options_combine",
)
def test_an_unusual_width_is_refused_or_right(calculator, config):
    """Weights at 3 or 6 bits lie on the line through those at 8 and 16, and a 4-bit cache takes a
    quarter, plus at most 0.6 bits for scales. A calculator may raise anything for these widths."""
    taken = calculator.options_taken("serving_memory", dict.fromkeys(("bits", "kv_bits")))
    require(taken, "it takes no bits or kv_bits")
    served = functools.partial(serve, calculator, unquantized(config), **ONE_SEQUENCE)
    plain = served()["bytes"]
    for bits in UNUSUAL_BITS:
        if got := unless_it_raises(served, bits=bits):
            saved_by_a_bit = (plain["weights"] - served(bits=8)["bytes"]["weights"]) / 8
            want = plain["weights"] - (16 - bits) * saved_by_a_bit
            calculator.assert_agrees(
                got["bytes"]["weights"],
                want,
                "8 and 16 bits give",
                within=want / 200,
                of=f"the weights with bits={bits}",
            )
    if got := unless_it_raises(served, kv_bits=UNUSUAL_KV_BITS):
        state = sum(layer.state_bytes for layer in oracles.cached_layers(config))
        least, most = scaling.cache_format(config, UNUSUAL_KV_BITS).times(plain["kv_cache"] - state)
        calculator.assert_agrees(
            got["bytes"]["kv_cache"],
            least + state,
            "the 16-bit cache gives",
            up_to=most + state,
            of=f"the cache with kv_bits={UNUSUAL_KV_BITS}",
        )


@law(
    authority="convention",
    oracle="transformers",
    needs="serving_memory(quant)",
    pinned=[{"config": TWO_LAYERS, "quant": name} for name in FORMAT_BITS],
    config=configs(shapes=PRODUCTION),
    quant=cases(*singly(FORMAT_BITS)),
    on_a_model=lambda _: [{"quant": name} for name in FORMAT_BITS],
    examples=4,
)
def test_a_format_takes_its_bits_and_its_scales(calculator, config, quant):
    """A quantized matrix takes its nominal bits per value, plus at most 0.6 bits for scales.
    Vectors and routers may stay at 16 bits, and under mxfp4 all but the experts."""
    config = unquantized(config)
    # The band of an 8-bit format is the narrowest, so every family meets one.
    answers = {
        name: unless_declined(serve, calculator, config, **ONE_SEQUENCE, quant=name)
        for name in (quant, "fp8")
    }
    if not any(answers.values()):
        raise DeclinedError(f"it declines {quant}")
    for name, got in answers.items():
        if got:
            beyond = bytes_beyond_parameters(calculator, config, got)
            calculator.assert_within_one_of(
                got["bytes"]["weights"],
                [band.widened_by(beyond) for band in _quantized_weights(config, name)],
                "the format's bits bound them at",
                of=f"the weights in {name}",
            )
            require_its_own_answer(got)


def _quantized_weights(config, quant):
    parameters, bits = oracles.parameters(config), FORMAT_BITS[quant]
    layers = parameters - oracles.table_parameters(config)
    quantized = [layers, layers - tensors.per_layer_embeddings(config)]
    if quant == "mxfp4" and oracles.has_experts(config):
        quantized.append(tensors.routed_experts(config))
    for values in quantized:
        surely = max(0, values - tensors.unquantized_at_most(config))
        yield Band(
            2 * parameters - values * (16 - bits) / 8,
            2 * parameters - surely * (16 - bits - SCALE_BITS) / 8,
        )


# For each option: the options to call with, and the figures that they must leave as they are.
UNRELATED = {
    "bits": ({"bits": 8}, ["kv_cache"]),
    "quant": ({"quant": "fp8"}, ["kv_cache"]),
    "kv_bits": ({"kv_bits": 8}, ["weights"]),
    "utilization": ({"utilization": 0.5}, ["weights", "kv_cache"]),
    "max_num_seqs": ({"max_num_seqs": 64}, ["weights", "kv_cache"]),
    "max_num_batched_tokens": ({"max_num_batched_tokens": 4096}, ["weights", "kv_cache"]),
    "block_size": ({"block_size": 64}, ["weights", "kv_cache"]),
    "text_only": ({"text_only": True}, ["weights", "kv_cache"]),
}


@law(
    authority="mathematics",
    oracle=PLAIN_ANSWER,
    needs="serving_memory",
    config=configs(shapes=PRODUCTION),
    pinned=[{"config": TWO_LAYERS}],
    examples=4,
    repeats="serving_options_combine",
)
def test_an_option_changes_only_its_own_part(calculator, config):
    """A weight format leaves the cache as it is, and a cache format the weights. The engine's
    limits and its share of the GPU change neither, to within 1% for its buffers."""
    taken = calculator.options_taken("serving_memory", UNRELATED)
    if is_multimodal(config) and not calculator.lacks(FOLLOWS_VLLM):
        taken.pop("text_only", None)  # every other law passes it, and it does change the weights
    require(taken, f"it takes none of {', '.join(UNRELATED)}")
    config, workload = unquantized(config), ONE_SEQUENCE | {"context": 4096, "chats": 3}
    plain = serve(calculator, config, **workload)["bytes"]
    for name, (options, parts) in taken.items():
        try:
            got = serve(calculator, config, **workload | options)["bytes"]
        except (DeclinedError, RefusedError):  # the law about that option says if it may refuse
            continue
        for part in parts:
            bands = [Band(0.99, 1.01).times(plain[part])]
            if (name, part) == ("block_size", "kv_cache") and oracles.window(config):
                paged = paged_cache(config, workload["context"], options[name])
                paged = (band.times(workload["chats"]) for band in paged)
                bands += [band for band in paged if band.least > plain[part]]
            calculator.assert_within_one_of(
                got[part],
                bands,
                f"its answer without {name} implies",
                of=f"the {part} with {name}={options[name]}",
            )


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
        up_to=math.inf if is_clamped(answer) else share * card.nominal_bytes,
        of="the memory offered",
    )


OPTIONS = {
    "authority": "mathematics",
    "needs": "serving_memory",
    "config": configs(shapes=PRODUCTION),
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
    and tp, both with pp, and usable GPU memory with utilization."""
    options = _taken(calculator, options)
    if "pp" in options:
        _assert_stages_combine(calculator, unquantized(config), options, workload)
        del options["pp"]

    @functools.cache
    def answer_with(names):
        given = workload | {name: options[name] for name in names}
        return serve_under_a_split(calculator, unquantized(config), **given)

    def served(*names):
        return answer_with(tuple(name for name in options if name in names))

    got, plain, tp = served(*options), served(), options.get("tp", 1)
    share = splits.share_of_the_cache(config, workload["context"], tp)
    unsplit = served("kv_bits")["bytes"]["kv_cache"]
    if not (keeps_a_state(config) and "kv_bits" in options and tp > 1):  # the shares then shift
        calculator.assert_agrees(
            got["bytes"]["kv_cache"],
            unsplit * share.least,
            "with that kv_bits alone it gives",
            up_to=unsplit * share.most,
            within=room_for_windows(calculator, config) * workload["chats"] if tp > 1 else 0,
            of="the cache",
        )
    if not (keeps_a_state(config) or vllm_bounds.is_sparse_latent(config)):
        want = plain["bytes"]["kv_cache"] * options.get("kv_bits", 16) / 16
        calculator.assert_agrees(unsplit, want, "without options it gives", of="the cache")
    alone = served("utilization")
    if not (is_clamped(got) or is_clamped(alone)):
        calculator.assert_agrees(
            offered_bytes(got),
            offered_bytes(alone),
            "with that utilization alone it gives",
            within=8,
            of="the memory offered",
        )
    weights = serve_under_a_split(
        calculator,
        unquantized(config),
        **workload | {"context": 1, "chats": 1},
        **{name: options[name] for name in ("bits", "quant", "tp") if name in options},
    )["bytes"]["weights"]
    calculator.assert_agrees(
        got["bytes"]["weights"], weights, "with that format and tp alone it gives", of="the weights"
    )
    replicated = tensors.replicated_at_most(config, tp) + tensors.lookups(config) if tp > 1 else 0
    if oracles.has_experts(config) or replicated > weights / 2000:
        return  # an engine may pad experts, and what it replicates is not divided
    if follows_vllm(got) and not oracles.text_config(config).base_model_tp_plan:
        return  # vLLM may leave parts of such a model whole
    saved = plain["bytes"]["weights"] - served("bits", "quant")["bytes"]["weights"]
    want = served("tp")["bytes"]["weights"] - saved / tp
    calculator.assert_agrees(
        weights, want, "the format and tp apart give", within=want / 200, of="the weights"
    )


def _assert_stages_combine(calculator, config, options, workload):
    """Only where the stages are alike. Otherwise, which one is reported may change."""
    layers, pp = tensors.by_layer(config), options["pp"]
    formats = {name: options[name] for name in ("bits", "quant", "kv_bits") if name in options}
    are_alike = len(set(layers)) == len(set(oracles.cached_layers(config))) == 1
    if not formats or not are_alike or len(layers) % pp:
        return
    split = {name: options[name] for name in ("tp", "pp") if name in options}
    unstaged = {name: options[name] for name in split if name != "pp"}
    plain, stored, plain_stage, stage = (
        serve_under_a_split(calculator, config, **workload, **given)["bytes"]
        for given in (unstaged, unstaged | formats, split, split | formats)
    )
    # What lies outside the layers, such as a table of positions, is on one stage or on none.
    outside = oracles.parameters(config) - sum(layers) - oracles.table_parameters(config)
    for part, undivided in (("weights", 2 * outside), ("kv_cache", 0)):
        want = plain_stage[part] - (plain[part] - stored[part]) / pp
        calculator.assert_agrees(
            stage[part],
            want,
            "the formats and pp apart give",
            within=want / 100 + undivided,
            of=f"the {part}",
        )


def _taken(calculator, options):
    taken = calculator.options_taken("serving_memory", options)
    require(taken, "it takes no bits, quant, kv_bits, tp, pp or utilization")
    return taken
