"""hf-mem as a calculator: roofproof check --calculator examples/hf_mem_adapter.py"""

from typing import Any

from hf_mem.safetensors.kv_cache import compute_safetensors_kv_cache_size

NEEDED = {"hidden_size", "num_hidden_layers", "num_attention_heads"}


def kv_cache_bytes(config: dict[str, Any], tokens: int) -> int:
    text = config.get("text_config", config)
    if not text.keys() >= NEEDED:  # its command warns, and gives no figure
        raise NotImplementedError(f"it needs {', '.join(sorted(NEEDED))}")
    return int(compute_safetensors_kv_cache_size(text, "BF16", max_model_len=tokens))
