"""A model whose config describes a quantized format. The other laws size it at 16 bits."""

from roofproof.contracts.calculator import Band
from roofproof.harness.declaring.law import law
from roofproof.harness.errors import DeclinedError, RefusedError, require
from roofproof.harness.ledger import PLAIN_ANSWER
from roofproof.properties.calculator.described import UnknownFormatError, description_of, savings
from roofproof.properties.calculator.serving import ONE_SEQUENCE, counts_encoders, serve
from roofproof.properties.oracles.models import unquantized
from roofproof.properties.strategies.configs import COMMON, configs
from roofproof.properties.strategies.shapes import PRODUCTION
from roofproof.spec.presets import preset

CHECKPOINTS = {
    "authority": "convention",
    "oracle": PLAIN_ANSWER,
    "config": configs(*COMMON, shapes=PRODUCTION),
    "pinned": [
        {"config": preset(name) | {"quantization_config": described}}
        for name in ("llama-3.1-8b", "qwen3-8b")
        for described in (
            {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True},
            {"quant_method": "fp8", "activation_scheme": "dynamic"},
        )
    ],
    "examples": 1,
}


@law(needs="serving_memory", repeats="serving_holds_the_real_weights", **CHECKPOINTS)
def test_a_checkpoint_is_served_in_its_format(calculator, config):
    """With no `bits` or `quant`, the weights are in the format of `quantization_config`, plus at
    most 0.6 bits for scales. A calculator may ignore that key, but not in a model that you give."""

    def weights(config):
        answer = serve(calculator, config, **ONE_SEQUENCE)
        if counts_encoders(calculator, config, answer):
            raise UnknownFormatError("its format may cover the encoders, which have no oracle")
        return answer["bytes"]["weights"]

    _assert_in_its_format(calculator, config, "serving_memory", "bytes.weights", weights)


@law(needs="pass_times", repeats="decode_reads_and_multiplies_each_weight_once", **CHECKPOINTS)
def test_a_checkpoint_is_read_in_its_format(calculator, config):
    """With no `bits` or `quant`, a decode step reads the weights in the format of
    `quantization_config`. A calculator may ignore that key, but not in a model that you give."""

    def read(config):
        return calculator.pass_times(config, gpu="h100", prompt=1)["decode"]["bytes"]

    _assert_in_its_format(calculator, config, "pass_times", "decode.bytes", read)


@law(needs="pass_times(bits)", repeats="each_option_halves_its_part_of_a_step", **CHECKPOINTS)
def test_bits_take_the_place_of_a_checkpoints_format(calculator, config):
    """With `bits`, a decode step reads the same bytes whatever format the config describes."""
    require(description_of(config), "it describes no format")
    for bits in (8, 4, 16):
        want, got = (
            calculator.pass_times(each, gpu="h100", prompt=1, bits=bits)["decode"]["bytes"]
            for each in (unquantized(config), config)
        )
        of = f"decode.bytes with bits={bits}"
        calculator.assert_agrees(got, want, "with no format it gives", within=want / 100, of=of)


def _assert_in_its_format(calculator, config, question, figure, size_of):
    described, plain = description_of(config), unquantized(config)
    require(described, "it describes no format")
    try:
        at_16_bits, got = size_of(plain), size_of(config)
        saved = list(savings(plain, described, of_one_token=question == "pass_times"))
    except (DeclinedError, RefusedError, UnknownFormatError) as error:
        if calculator.model_name:
            calculator.leave_unjudged(question, figure, str(error))
        raise UnknownFormatError(str(error)) from None
    if got == at_16_bits and not calculator.model_name:
        calculator.note_convention(question, "quantization_config is ignored")
        return
    calculator.assert_within_one_of(
        got,
        [Band(at_16_bits - most, at_16_bits - least) for least, most in saved],
        "its quantization_config bounds that at",
        within=got / 100,  # norms, padding and an engine's buffers
        of=figure,
    )
