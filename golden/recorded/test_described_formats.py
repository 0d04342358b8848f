"""Any calculator on checkpoints whose config describes their format.

A calculator need not read `quantization_config`, or its list of unquantized modules, and may refuse
such a config. Each of those counts as declining. What it does read, it must read rightly.
"""

from roofproof.golden.data import examples_of
from roofproof.golden.published import rows as published
from roofproof.golden.recorded.test_any_calculator import FILE
from roofproof.properties import oracles
from roofproof.properties.calculator.serving import ONE_SEQUENCE
from roofproof.properties.harness.declaration import law
from roofproof.properties.harness.errors import DeclinedError, RefusedError, ViolationError, require
from roofproof.properties.strategies.configs import unquantized

FP8 = {"quant_method": "fp8"}
CHECKPOINTS = [
    each
    for each in (*examples_of(FILE, "formats"), *examples_of(published.FILE, "checkpoints"))
    if "quantization_config" in each["config"]
]


def served_weights(calculator, config, refusals=RefusedError):
    try:
        return calculator.serving_memory(config, **ONE_SEQUENCE)["bytes"]["weights"]
    except refusals as refusal:
        raise DeclinedError(str(refusal)) from None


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
    """If a config's format changes the served weights at all, it saves what the real checkpoint
    saves, less 0.6 bits per value at worst, and no more than its nominal bits could."""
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


@law(
    authority="framework",
    needs="serving_memory",
    repeats="serving_holds_the_real_weights",
    pinned=[each for each in examples_of(FILE, "families") if "paths" in each["row"]],
)
def test_unquantized_modules_are_found_by_their_paths(calculator, config, row, **_):
    """If listing every matrix as unquantized, by its path in transformers, changes the served
    weights at all, it gives the 16-bit weights."""
    is_dense = "active" not in row
    require(calculator.settings.any_shape or is_dense, "engines differ on how experts are listed")
    listed, plain = [*row["paths"], "experts"], unquantized(config)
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
