"""Every family against transformers, and the right value for each fault that has shipped."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from roofproof import impl
from roofproof.contracts.calculator import CalculatorSubject
from roofproof.golden.published.rows import MODELS
from roofproof.harness.errors import DeclinedError, NotApplicableError
from roofproof.harness.settings import Settings
from roofproof.impl.families import FAMILIES
from roofproof.properties import oracles
from roofproof.properties.strategies.configs import EVERY_FAMILY, configs
from roofproof.properties.strategies.edges import small
from roofproof.properties.strategies.families import MULTIMODAL
from roofproof.properties.strategies.workloads import lengths
from roofproof.request import all_laws
from roofproof.spec.cards import GIB
from roofproof.spec.presets import preset

EXACT = CalculatorSubject("exact", impl, Settings())


def real(name):
    (config,) = (entry["config"] for key, entry in MODELS.items() if key.endswith(name))
    return config


def skip_unless_built_in(family):
    try:
        oracles.text_config({"model_type": family})
    except NotApplicableError as error:
        pytest.skip(str(error))


def test_every_family_that_impl_reads_has_a_strategy():
    """The judge may know more families than its first subject does."""
    assert set(FAMILIES) <= set(EVERY_FAMILY)


# The laws hold every family to transformers in each run, so most of these draws can wait.
ONE_OF_EACH_KIND = ("llama", "mixtral", "deepseek_v3", "mamba", "gemma3")


@pytest.mark.parametrize(
    "family",
    [
        name if name in ONE_OF_EACH_KIND else pytest.param(name, marks=pytest.mark.nightly)
        for name in FAMILIES
    ],
)
def test_drawn_configs_match_transformers(family):
    skip_unless_built_in(family)

    @settings(
        max_examples=3, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )
    @given(config=configs(family), data=st.data())
    def check(config, data):
        tokens = data.draw(lengths(config))
        all_laws()["parameters_match_transformers"].check(EXACT, config)
        all_laws()["cache_matches_transformers"].check(EXACT, config, tokens)
        all_laws()["prefill_flops_match_torch"].check(EXACT, config, tokens)
        try:
            all_laws()["adapters_match_peft"].check(EXACT, config, 2)
        except DeclinedError:
            assert family in ("mamba", "nemotron_h")  # peft itself refuses these

    try:
        check()
    except NotApplicableError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize(
    "family", sorted(FAMILIES.keys() - {*MULTIMODAL, "deepseek_v2", "ministral"})
)
def test_omitted_keys_take_transformers_defaults(family):
    """Two are left out, which transformers cannot run from their defaults."""
    skip_unless_built_in(family)
    config = {"model_type": family}
    assert impl.parameters(config) == oracles.parameters(config)


def test_head_size_is_not_hidden_over_heads():
    assert impl.kv_cache_bytes(preset("qwen3-4b"), 1) == 147_456


def test_a_latent_cache_is_one_vector_a_token_and_is_not_split():
    config = real("DeepSeek-V3")
    assert impl.kv_cache_bytes(config, 1) == 70_272
    assert impl.serving_memory(config, context=1, tp=8)["bytes"]["kv_cache"] == 70_272


def test_decode_reads_the_cache_once():
    one, two = (
        impl.pass_times(preset("llama-3.1-8b"), prompt=4095, batch=n)["decode"] for n in (1, 2)
    )
    assert two["bytes"] - one["bytes"] == 512 * 2**20


def test_sliding_layers_hold_their_window_and_the_full_reserve_is_said():
    memory = impl.serving_memory(real("gpt-oss-20b"), context=8192, chats=32)
    assert round(memory["bytes"]["kv_cache"] / GIB, 2) == 6.09
    assert any("12.00 GiB" in note for note in memory["notes"])


def test_recurrent_layers_do_not_grow():
    config = {"model_type": "qwen3_5_text", "num_hidden_layers": 64}
    a_layer = 2 * 4 * 256 * 2
    assert impl.kv_cache_bytes(config, 101) - impl.kv_cache_bytes(config, 100) == 16 * a_layer


def test_a_null_head_size_is_hidden_over_heads():
    sizes = {"hidden_size": 6144, "num_attention_heads": 48, "num_key_value_heads": 1}
    config = small("mixtral", head_dim=None, num_hidden_layers=1, **sizes)
    assert impl.kv_cache_bytes(config, 1) == 2 * 2 * 128


def test_a_nested_config_gives_the_nested_shape():
    nested = {"model_type": "llava", "text_config": preset("llama-3.1-8b")}
    assert impl.parameters(nested) == 8_030_261_248


def test_dtype_and_packing_change_no_count():
    wide = preset("llama-3.1-70b") | {"torch_dtype": "float32"}
    assert round(impl.weight_bytes(wide, 16) / GIB, 1) == 131.4
    packed = preset("llama-3.1-8b") | {"quantization_config": {"quant_method": "awq", "bits": 4}}
    assert impl.parameters(packed) == 8_030_261_248


def test_attention_is_about_half_the_square():
    one, two = (impl.prefill_flops(preset("llama-3.1-8b"), n * 2**17) for n in (1, 2))
    whole_square = 4 * 32 * 4096 * 2**34
    assert (two - 2 * one) / 2 == pytest.approx(whole_square / 2, rel=1e-6)


def test_the_cache_is_divided_by_no_more_gpus_than_kv_heads():
    whole, split = (impl.serving_memory(preset("llama-3.1-70b"), tp=tp) for tp in (1, 32))
    assert whole["bytes"]["kv_cache"] == 8 * split["bytes"]["kv_cache"]


def test_the_peak_is_the_dense_one():
    prefill = impl.pass_times(preset("llama-3.1-8b"), gpu="h100", prompt=8000)["prefill"]
    assert prefill["flops"] / prefill["seconds"] == pytest.approx(989e12)
