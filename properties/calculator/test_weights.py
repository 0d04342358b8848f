"""Parameters, weight bytes and adapters."""

import contextlib

from roofproof.harness.declaring.law import law
from roofproof.harness.errors import DeclinedError, RaisedError
from roofproof.properties import oracles
from roofproof.properties.calculator.adapters import assert_adapters
from roofproof.properties.strategies.configs import configs
from roofproof.properties.strategies.edges import PLAIN, on_edge_configs
from roofproof.properties.strategies.workloads import UNUSUAL_BITS, bit_widths, ranks


@law(
    authority="framework",
    oracle="transformers",
    measures_error=True,
    needs="parameters",
    config=configs(),
    pinned=on_edge_configs(),
    effort="every key",
    examples=25,
)
def test_parameters_match_transformers(calculator, config):
    """The parameter count equals that of the model that transformers builds."""
    got = calculator.parameters(config)
    calculator.assert_agrees(got, oracles.parameters(config), "transformers builds")


@law(
    authority="framework",
    oracle="transformers",
    measures_error=True,
    needs="active_parameters",
    config=configs(),
    pinned=on_edge_configs(),
    effort="every key",
    examples=25,
)
def test_active_parameters_match_transformers(calculator, config):
    """Active parameters are transformers' parameters, minus the experts and any other layers that
    one token does not use."""
    got, routed = calculator.active_parameters(config), oracles.active_parameters(config)
    matrices, with_norms = oracles.image_only_parameters(config)  # their norms may count or not
    calculator.assert_agrees(got, routed - with_norms, "one token visits", up_to=routed - matrices)


@law(
    authority="framework",
    oracle="transformers",
    measures_error=True,
    needs="weight_bytes",
    config=configs(),
    bits=bit_widths,
    pinned=[*on_edge_configs(bits=4), {"config": PLAIN, "bits": 16}, {"config": PLAIN, "bits": 8}],
    effort="every key",
    examples=25,
)
def test_weight_bytes_match_transformers(calculator, config, bits):
    """Weight bytes are transformers' parameters: the embedding and the head at 16 bits, and the
    rest at `bits`."""
    answers = {bits: calculator.weight_bytes(config, bits)}
    for unusual in UNUSUAL_BITS:
        with contextlib.suppress(DeclinedError, RaisedError):
            answers[unusual] = calculator.weight_bytes(config, unusual)
    embeddings = oracles.table_parameters(config)
    for width, got in answers.items():
        total_bits = 16 * embeddings + width * (oracles.parameters(config) - embeddings)
        calculator.assert_agrees(
            got,
            total_bits // 8,
            "transformers' tensors take",
            up_to=(total_bits + 7) // 8,
            of="" if width == bits else f"{width} bits",
        )


@law(
    authority="mathematics",
    needs="weight_bytes",
    config=configs(),
    pinned=on_edge_configs(),
    examples=25,
)
def test_weight_bytes_rise_with_bits(calculator, config):
    """Weight bytes rise strictly with bits."""
    at_4, at_8, at_16 = (calculator.weight_bytes(config, bits) for bits in (4, 8, 16))
    assert 0 < at_4 < at_8 < at_16, f"4, 8 and 16 bits take {at_4:,}, {at_8:,} and {at_16:,} bytes"


@law(
    authority="mathematics",
    needs=["weight_bytes", "parameters"],
    config=configs(),
    pinned=on_edge_configs(),
    examples=25,
)
def test_weights_take_two_bytes_a_parameter(calculator, config):
    """At 16 bits, weight bytes are twice the calculator's own parameter count."""
    parameters = calculator.parameters(config)
    got = calculator.weight_bytes(config, 16)
    calculator.assert_agrees(got, 2 * parameters, f"its {parameters:,} parameters take")


@law(
    authority="framework",
    oracle="peft",
    measures_error=True,
    needs="lora_parameters",
    config=configs(),
    rank=ranks,
    pinned=on_edge_configs(rank=3),
    examples=10,
)
def test_adapters_match_peft(calculator, config, rank):
    """The LoRA parameter count equals what peft trains for all-linear. On experts, it may instead
    follow one of the field's other conventions throughout."""
    got = calculator.lora_parameters(config, rank)
    assert_adapters(calculator, "lora_parameters", got, config, rank)


@law(
    authority="mathematics",
    needs="lora_parameters",
    config=configs(),
    rank=ranks,
    pinned=on_edge_configs(rank=1024),
    on_a_model=lambda _: [{"rank": rank} for rank in (3, 64, 1024)],
    examples=25,
)
def test_adapters_are_linear_in_rank(calculator, config, rank):
    """LoRA parameters are linear in rank: f(r) = r·f(1), and f(1) > 0."""
    at_rank_one = calculator.lora_parameters(config, 1)
    assert at_rank_one > 0, "adapters of rank 1 have no parameters"
    got = calculator.lora_parameters(config, rank)
    calculator.assert_agrees(got, rank * at_rank_one, f"{rank} times rank 1 is")
