"""Any calculator on checkpoints whose config describes their format.

A calculator need not read `quantization_config`, or its list of unquantized modules, and may refuse
such a config. Each of those counts as declining. What it does read, it must read rightly.
"""

import itertools
import re

from roofproof.golden.data import examples_of
from roofproof.golden.published import rows as published
from roofproof.golden.recorded.test_any_calculator import FILE
from roofproof.harness.declaring.law import law
from roofproof.harness.errors import DeclinedError, RefusedError, ViolationError, require
from roofproof.properties import oracles
from roofproof.properties.calculator.serving import (
    ONE_SEQUENCE,
    counts_encoders,
    require_its_own_answer,
    serve,
)
from roofproof.properties.oracles.models import unquantized
from roofproof.properties.oracles.weights import inventory
from roofproof.spec.presets import preset

FP8 = {"quant_method": "fp8"}
EXPERT_MATRICES = {"gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}  # and Mixtral's names
NAMED_AS_IN_MIXTRAL = ("mixtral", "phimoe", "minimax_m2")
CHECKPOINTS = [
    each
    for each in (*examples_of(FILE, "formats"), *examples_of(published.FILE, "checkpoints"))
    if "quantization_config" in each["config"]
]


def served_weights(calculator, config, refusals=RefusedError):
    try:
        answer = serve(calculator, config, **ONE_SEQUENCE)
        weights = answer["bytes"]["weights"]
    except refusals as refusal:
        raise DeclinedError(str(refusal)) from None
    require(not counts_encoders(calculator, config, answer), "a format may cover its encoders too")
    return weights


def nominal_bits(described):
    if groups := described.get("config_groups"):
        return min(group["weights"]["num_bits"] for group in groups.values())
    return {"awq": 4, "mxfp4": 4}[described["quant_method"]]


@law(
    authority="framework",
    needs="serving_memory",
    repeats="serving_holds_the_real_weights",
    pinned=CHECKPOINTS,
)
def test_a_described_format_saves_its_bytes(calculator, config, row, **_):
    """If the calculator reads `quantization_config`, the bytes saved against 16-bit weights are at
    least the real checkpoint's saving minus 0.6 bits per value, and at most what the nominal bits
    would save."""
    saved = served_weights(calculator, unquantized(config)) - served_weights(calculator, config)
    parameters = oracles.parameters(unquantized(config))
    if not saved:
        raise DeclinedError("it does not read quantization_config")
    calculator.assert_agrees(
        saved,
        (16 - 0.6) / 8 * parameters - row["bytes"],
        "the checkpoint bounds that at",
        up_to=(16 - nominal_bits(config["quantization_config"])) / 8 * parameters,
        of="the bytes that the format saves",
    )
    require_its_own_answer(serve(calculator, config, **ONE_SEQUENCE))


def experts_in_every_spelling(config):
    """Engines differ on how experts are listed: by that word, by their module in transformers, or
    by each expert's matrices in the checkpoint. Their routers are listed too."""
    paths = {"experts": None}
    for name, shape in inventory(config).shapes.items():
        module = name.rpartition(".")[0]
        if re.search(r"router|\.gate$", module):
            paths[module] = None
        elif module.endswith(".experts") and name.endswith("down_proj"):
            paths |= dict.fromkeys([module, f"{module}.gate_up_proj", f"{module}.down_proj"])
            for expert, matrix in itertools.product(range(shape[0]), EXPERT_MATRICES):
                paths[f"{module}.{expert}.{matrix}"] = None
    if oracles.text_config(config).model_type not in NAMED_AS_IN_MIXTRAL:
        return list(paths)
    renamed = [path.replace(".mlp.", ".block_sparse_moe.") for path in paths]
    for ours, theirs in EXPERT_MATRICES.items():
        renamed = [path.replace(f".{ours}", f".{theirs}") for path in renamed]
    return [*paths, *renamed]


@law(
    authority="framework",
    needs="serving_memory",
    repeats="serving_holds_the_real_weights",
    pinned=[each for each in examples_of(FILE, "families") if "paths" in each["row"]],
)
def test_unquantized_modules_are_found_by_their_paths(calculator, config, row, **_):
    """If the calculator reads a config's list of unquantized modules, listing every matrix by its
    path in transformers gives the 16-bit weights."""
    plain = unquantized(config)
    listed = [*row["paths"], *(experts_in_every_spelling(plain) if "active" in row else ())]
    lists = {"ignored_layers": listed, "modules_to_not_convert": listed}  # vLLM's, transformers'
    refusals = ViolationError if row.get("unusual") else RefusedError
    at_16_bits = served_weights(calculator, plain, refusals)
    with_no_list, got = (
        served_weights(calculator, plain | {"quantization_config": described}, refusals)
        for described in (FP8, FP8 | lists)
    )
    if got == with_no_list:
        raise DeclinedError("it does not read a config's list of unquantized modules")
    calculator.assert_agrees(
        got, at_16_bits, "with no format it gives", of="the weights, all listed as unquantized"
    )
    require_its_own_answer(serve(calculator, plain, **ONE_SEQUENCE))


def in_4_bits(config, *ignored):
    weights = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128}
    described = {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "ignore": ["lm_head", *ignored],
    }
    return config | {"quantization_config": described}


@law(
    authority="framework",
    needs="serving_memory",
    repeats="serving_holds_the_real_weights",
    pinned=[
        {"config": preset(name) | {"num_hidden_layers": 2}, "parent": parent, "child": child}
        for name in ("llama-3.1-8b", "qwen3-4b")
        for parent, child in (("self_attn", "o_proj"), ("mlp", "down_proj"))
    ],
)
def test_an_ignored_parent_leaves_its_children_quantized(calculator, config, parent, child):
    """compressed-tensors matches whole names, so listing a matrix's parent module in `ignore`
    leaves the matrix quantized."""
    parents = [f"model.layers.{layer}.{parent}" for layer in range(config["num_hidden_layers"])]
    with_no_list, with_children, with_parents = (
        served_weights(calculator, in_4_bits(config, *listed))
        for listed in ((), [f"{path}.{child}" for path in parents], parents)
    )
    if with_children == with_no_list:
        raise DeclinedError("it does not read compressed-tensors' `ignore`")
    calculator.assert_agrees(
        with_parents, with_no_list, "without them it gives", of=f"the weights, {parent} ignored"
    )
