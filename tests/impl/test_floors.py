"""The peak that a floor takes, and the published runs that `latency` quotes."""

import pytest

from roofproof import impl
from roofproof.spec.cards import find_card
from roofproof.spec.errors import NotCoveredError
from roofproof.spec.presets import preset

LLAMA = preset("llama-3.1-8b")


@pytest.mark.parametrize(
    ("gpu", "options", "tflops"),
    [
        ("b200", {}, 2250),
        ("b200", {"quant": "nvfp4"}, 9000),
        ("b200", {"quant": "mxfp4"}, 9000),
        ("b200", {"bits": 4}, 9000),
        ("b200", {"quant": "fp8"}, 4500),
        ("b200", {"quant": "awq"}, 4500),
        ("b200", {"quant": "nf4"}, 2250),
        ("h100", {"quant": "nvfp4"}, 1979),
        ("h100", {"bits": 8}, 1979),
        ("a100-80gb", {"quant": "int8"}, 624),
        ("a100-80gb", {"quant": "fp8"}, 312),
        ("rtx-4090", {"quant": "gptq"}, 660.6),
    ],
)
def test_a_floor_takes_the_highest_peak_that_the_format_can_use(gpu, options, tflops):
    prefill = impl.pass_times(LLAMA, gpu=gpu, prompt=8192, **options)["prefill"]
    assert prefill["flops"] / prefill["seconds"] == pytest.approx(tflops * 1e12)


def test_the_checkpoints_own_format_sets_the_peak():
    config = LLAMA | {"quantization_config": {"quant_method": "modelopt", "quant_algo": "NVFP4"}}
    assert impl.pass_times(config, gpu="b200")["ridge"] == 9000e12 / find_card("b200").bandwidth


def test_attention_over_an_8_bit_cache_takes_the_fp8_peak():
    tokens = 2**17
    prefill = impl.pass_times(LLAMA, prompt=tokens, kv_bits=8)["prefill"]
    attention = 32 * 4 * 4096 * tokens * (tokens + 1) // 2
    want = attention / 1979e12 + (prefill["flops"] - attention) / 989e12
    assert prefill["seconds"] == pytest.approx(want)


def test_a_whole_published_request_takes_longer_than_the_prefills_floor(cli):
    options = ("--quant", "nvfp4", "--gpu", "b200", "--prompt", 2048, "--json")
    assert cli("latency", "llama-3.1-70b", *options).json["prefill"]["seconds"] < 128 / 1339


def test_peak_flops_takes_fp4():
    assert impl.peak_flops("b200", "fp4") == 9000e12
    with pytest.raises(NotCoveredError, match="no FP4"):
        impl.peak_flops("h100", "fp4")


def test_a_bridge_is_a_field_and_not_a_name():
    def warns(card):
        return "joins only two" in str(impl.pass_times(LLAMA, gpu=card, tp=4)["notes"])

    assert warns(find_card("h100-nvl"))
    assert not warns(find_card("h100")._replace(name="rtx-pcie"))


def test_only_comparable_runs_are_quoted(cli, config_file):
    def quoted(config, **options):
        return list(impl.pass_times(config, **options)["published_share_of_floor"])

    assert quoted(LLAMA, prompt=500) == ["prefill", "decode"]
    assert quoted(LLAMA, prompt=100_000) == ["decode"]
    assert quoted(LLAMA, batch=64) == []
    glm = {"model_type": "glm_moe_dsa", "quantization_config": {"quant_method": "fp8"}}
    assert "Published" not in cli("latency", config_file(glm), "--tp", 8).out
