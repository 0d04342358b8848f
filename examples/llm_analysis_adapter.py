"""llm-analysis as a calculator: roofproof check --calculator examples/llm_analysis_adapter.py"""

from typing import Any

from llm_analysis.analysis import LLMAnalysis
from llm_analysis.config import ModelConfig, get_gpu_config_by_name

KEYS = ("num_hidden_layers", "num_attention_heads", "hidden_size", "vocab_size")


def analysis(config: dict[str, Any]) -> Any:
    """From the keys that it reads from a hub config itself."""
    if not all(config.get(key) for key in KEYS):
        raise NotImplementedError(f"it needs {', '.join(KEYS)}")
    shape = (config[key] for key in KEYS)
    model = ModelConfig("model", *shape, num_key_value_heads=config.get("num_key_value_heads"))
    return LLMAnalysis(model, get_gpu_config_by_name("a100-sxm-80gb"), flops_efficiency=0.5)


def parameters(config: dict[str, Any]) -> float:
    return float(analysis(config).get_num_params_total())


def kv_cache_bytes(config: dict[str, Any], tokens: int) -> float:
    per_layer = analysis(config).get_memory_kv_cache_per_layer(1, tokens)
    return float(per_layer * config["num_hidden_layers"])
