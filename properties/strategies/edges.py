"""Configs that are tried on every seed: a random search misses any one of them now and then.

Each is a plain small model with one awkward thing, so that it explains itself when it fails.
"""

from typing import Any

from roofproof.properties.harness.settings import Example
from roofproof.spec.presets import preset


def small(model_type: str = "llama", *without: str, **keys: Any) -> dict[str, Any]:
    config = {
        "model_type": model_type,
        "hidden_size": 16,
        "intermediate_size": 24,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 4,
        "vocab_size": 10,
        "tie_word_embeddings": False,
    }
    return {key: value for key, value in (config | keys).items() if key not in without}


PLAIN = small()
EDGE_CONFIGS = [
    PLAIN,
    small(head_dim=8),
    small(head_dim=None, num_key_value_heads=None),
    small("llama", "head_dim", "num_key_value_heads", "tie_word_embeddings", "vocab_size"),
    small(tie_word_embeddings=True),
    small(attention_bias=True),
    small(mlp_bias=True),
    small(torch_dtype="float32"),
    small(quantization_config={"quant_method": "bitsandbytes", "load_in_4bit": True}),
    small("mistral", sliding_window=4),
    small("mistral", sliding_window=None),
    small("mistral", "num_key_value_heads", num_attention_heads=16),
    small("mistral", sliding_window=4, layer_types=["full_attention"] * 2 + ["sliding_attention"]),
    small("qwen2", sliding_window=4, max_window_layers=0, use_sliding_window=False),
    small("qwen2", sliding_window=4, max_window_layers=1, use_sliding_window=True),
    small("qwen3", "head_dim"),
    preset("llama-3.1-8b") | {"num_hidden_layers": 2},
]


def on_edge_configs(**arguments: Any) -> list[Example]:
    return [{"config": config, **arguments} for config in EDGE_CONFIGS]


# Past the small windows, at them, and past a real model's. The laws that need a forward pass share
# these, so that the oracle runs each once.
EDGE_LENGTHS = [
    *on_edge_configs(tokens=7),
    {"config": PLAIN, "tokens": 1},
    {"config": small("mistral", sliding_window=7), "tokens": 7},
    {"config": small("mistral", sliding_window=8), "tokens": 7},
    {"config": small("mistral"), "tokens": 8200},
    {"config": preset("llama-3.1-405b") | {"num_hidden_layers": 2}, "tokens": 2**20 + 1},
]
