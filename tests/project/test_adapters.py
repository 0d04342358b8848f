"""The findings of docs/findings.md, at the sizes that it gives."""

import functools
import importlib.metadata
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

from roofproof import impl
from roofproof.spec.presets import preset

EXAMPLES = Path(__file__).parents[2] / "examples"
TOOLS = VERL, NEMO, TRL = "verl", "nemo_automodel", "trl"
CAUSAL = {VERL: True, NEMO: True, TRL: False}


def model(model_type, hidden, mlp, layers, heads, kv_heads, vocabulary, **keys):
    return {
        "model_type": model_type,
        "hidden_size": hidden,
        "intermediate_size": mlp,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        **keys,
    }


def experts(count, per_token, **keys):
    return {"num_local_experts": count, "num_experts_per_tok": per_token, **keys}


DEEPSEEK_V2_LITE = model("deepseek_v2", 2048, 10944, 27, 16, 16, 102400) | {
    "first_k_dense_replace": 1,
    "kv_lora_rank": 512,
    "moe_intermediate_size": 1408,
    "moe_layer_freq": 1,
    "n_routed_experts": 64,
    "n_shared_experts": 2,
    "num_experts_per_tok": 6,
    "q_lora_rank": None,
}
MODELS = {
    "qwen2-0.5b": model("qwen2", 896, 4864, 24, 14, 2, 151936),
    "qwen3-8b": preset("qwen3-8b"),
    "qwen2-moe": {"model_type": "qwen2_moe"},
    "qwen3-30b-a3b": model("qwen3_moe", 2048, 6144, 48, 32, 4, 151936, head_dim=128)
    | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768},
    "qwen3-32b-as-vl": {
        "model_type": "qwen3_vl",
        "text_config": preset("qwen3-32b") | {"model_type": "qwen3_vl_text"},
    },
    "qwen3-4b-as-llama": preset("qwen3-4b") | {"model_type": "llama"},
    "mistral-7b": model("mistral", 4096, 14336, 32, 32, 8, 32000, sliding_window=4096),
    "gemma-3-27b": model("gemma3_text", 5376, 21504, 62, 32, 16, 262208)
    | {"head_dim": 128, "sliding_window": 1024},
    "gpt-oss-20b": model("gpt_oss", 2880, 2880, 24, 64, 8, 201088)
    | experts(32, 4, head_dim=64, sliding_window=128),
    "phi-3.5-moe": model("phimoe", 4096, 6400, 32, 32, 8, 32064) | experts(16, 2),
    "minimax-m2.5": model("minimax_m2", 3072, 1536, 62, 48, 8, 200064)
    | experts(256, 8, head_dim=128, use_mtp=True, num_mtp_modules=3),
    "deepseek-v2-lite": DEEPSEEK_V2_LITE,
    "deepseek-v2-lite-as-v3": DEEPSEEK_V2_LITE | {"model_type": "deepseek_v3"},
    "nemotron-h-56b": model("nemotron_h", 8192, 32768, 118, 64, 8, 131072)
    | {"mamba_num_heads": 256, "mamba_head_dim": 64, "ssm_state_size": 256, "n_groups": 8}
    | {"hybrid_override_pattern": "M-M-M-M*-" + "M-M-M-M-M*-" * 9 + "M-" * 5},
}


@functools.cache
def adapter(tool):
    try:
        importlib.metadata.distribution(tool)
    except importlib.metadata.PackageNotFoundError:
        pytest.skip(f"{tool} is not installed; it is in examples/requirements.txt")
    spec = importlib.util.spec_from_file_location(tool, EXAMPLES / f"{tool}_adapter.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def ratio(tool, config, tokens=4096):
    theirs = adapter(tool).training_flops(config, tokens, causal=CAUSAL[tool])
    return theirs / impl.training_flops(config, tokens, causal=CAUSAL[tool])


def percent(ratio):
    """To two digits, as the manual gives it."""
    return float(f"{100 * (ratio - 1):.2g}")


@pytest.mark.parametrize(
    ("tool", "name", "tolerance"),
    [(VERL, "llama-3.1-405b", 1e-2), (NEMO, "qwen3-8b", 1e-4), (TRL, "qwen3-8b", 0)],
)
def test_each_agrees_under_its_own_convention(tool, name, tolerance):
    assert abs(ratio(tool, preset(name)) - 1) <= tolerance


@pytest.mark.parametrize(
    ("tool", "name", "tokens", "error"),
    [
        (VERL, "qwen2-0.5b", 4096, 23),
        (VERL, "qwen3-8b", 4096, 7.6),
        (VERL, "mistral-7b", 32768, 42),
        (VERL, "qwen2-moe", 4096, -20),
        (VERL, "qwen3-32b-as-vl", 4096, -6.7),
        (VERL, "gemma-3-27b", 4096, 4.5),
        (NEMO, "mistral-7b", 4096, -25),
        (NEMO, "deepseek-v2-lite", 4096, 83),
        (NEMO, "phi-3.5-moe", 4096, -36),
        (NEMO, "minimax-m2.5", 4096, 20),
        (NEMO, "nemotron-h-56b", 4096, 26),
        (NEMO, "qwen3-4b-as-llama", 4096, -13),
        (NEMO, "deepseek-v2-lite-as-v3", 4096, -8.6),
        (NEMO, "qwen3-30b-a3b", 4096, -0.33),
        (TRL, "gpt-oss-20b", 4096, 0),
    ],
)
def test_a_count_is_off_by_what_the_manual_says(tool, name, tokens, error):
    assert percent(ratio(tool, MODELS[name], tokens)) == error


@pytest.mark.parametrize(("name", "rest"), [("qwen2-0.5b", 0), ("gemma-3-27b", -0.006)])
def test_what_is_left_of_verls_error_without_the_embedding(name, rest):
    config = MODELS[name]
    embedding = 6 * 4096 * config["vocab_size"] * config["hidden_size"]
    share = embedding / impl.training_flops(config, 4096)
    assert round(ratio(VERL, config) - 1 - share, 3) == rest


def test_the_conventions_differ_by_what_the_manual_says():
    config = preset("llama-3.1-8b")
    full = adapter(TRL).training_flops(config, 4096, causal=False)
    assert percent(full / adapter(NEMO).training_flops(config, 4096)) == 6.7


@pytest.mark.parametrize(
    ("tool", "gpu", "error"),
    [
        *((tool, "h100", 0) for tool in TOOLS),
        (VERL, "h100-pcie", 31),
        (NEMO, "h100-pcie", 31),
        (NEMO, "mi300x", 2.2),
        (TRL, "h100-pcie", 0),
        (TRL, "a10g", 79),
    ],
)
def test_a_peak_is_off_by_what_the_manual_says(tool, gpu, error):
    assert percent(adapter(tool).peak_flops(gpu, "bf16") / impl.peak_flops(gpu, "bf16")) == error


@pytest.mark.parametrize("tool", TOOLS)
def test_what_a_tool_does_not_answer_is_declined(tool):
    subject, causal = adapter(tool), CAUSAL[tool]
    for ask in (
        lambda: subject.training_flops(preset("qwen3-8b"), 16, causal=not causal),
        lambda: subject.training_flops({"model_type": "mamba"}, 16, causal=causal),
        lambda: subject.training_flops({"model_type": "glm_moe_dsa"}, 16, causal=causal),
        lambda: subject.training_flops({"model_type": "unheard_of"}, 16, causal=causal),
        lambda: subject.peak_flops("rtx-3090", "bf16"),
        lambda: subject.peak_flops("h100", "fp8"),
    ):
        with pytest.raises(NotImplementedError):
            ask()


@pytest.mark.parametrize(("tool", "per_token"), [("hf_mem", 147_456), ("llm_analysis", 92_160)])
def test_a_tokens_cache_is_too_small_where_head_dim_is_ignored(tool, per_token):
    cache_bytes, config = adapter(tool).kv_cache_bytes, preset("qwen3-4b")
    assert cache_bytes(config, 2) - cache_bytes(config, 1) == per_token


def test_loading_them_opens_no_connection_and_imports_no_whole_package():
    for tool in TOOLS:
        adapter(tool)
    script = f"""
import os, sys
reaching_out = ("socket.connect", "socket.getaddrinfo")
sys.addaudithook(lambda event, _: event in reaching_out and os._exit(3))
import nemo_automodel_adapter, trl_adapter, verl_adapter
assert not sys.modules.keys() & {TOOLS}
"""
    subprocess.run([sys.executable, "-c", script], cwd=EXAMPLES, check=True)


def test_an_engines_kernel_is_imported_without_the_engine(tmp_path):
    files = {
        "vllm/__init__.py": "raise SystemExit('this is what calls out to a server')",
        "vllm/platforms.py": "raise SystemExit('and so might this')",
        "vllm/v1/attention/ops/prefix_prefill.py": "from vllm.platforms import current_platform",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    script = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
from engine_kernels import kernel_file
platform = kernel_file("vllm", "prefix_prefill").current_platform
assert platform.is_cuda() and not platform.is_rocm()
"""
    subprocess.run([sys.executable, "-c", script], cwd=EXAMPLES, check=True)
