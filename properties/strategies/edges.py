"""Configs that are tried on every seed: a random search misses any one of them now and then.

Each is a plain small model with one awkward thing, so that it explains itself when it fails.
"""

from typing import Any

from roofproof.harness.settings import Example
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


_EXPERTS = {"moe_intermediate_size": 8, "num_experts_per_tok": 2}
_LATENT = {
    "q_lora_rank": 12,
    "kv_lora_rank": 10,
    "qk_nope_head_dim": 6,
    "qk_rope_head_dim": 4,
    "v_head_dim": 8,
    "n_routed_experts": 4,
    "n_group": 1,
    "topk_group": 1,
    "first_k_dense_replace": 1,
}
_DELTA_NET = {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "full_attention_interval": 3,
    "linear_key_head_dim": 4,
    "linear_value_head_dim": 6,
}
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
    small("gemma", "tie_word_embeddings"),
    small("gemma2", sliding_window=4),
    small("phi3", pad_token_id=None),
    small("phi", head_dim=8),
    {
        "model_type": "gemma3",
        "text_config": small("gemma3_text", sliding_window=4, sliding_window_pattern=3),
    },
    {"model_type": "gpt2", "n_embd": 16, "n_layer": 3, "n_head": 4, "vocab_size": 10},
    small("falcon", "head_dim", "num_key_value_heads", "intermediate_size"),
    # As transformers saves it: multi-query attention overrides both counts of KV heads.
    small("falcon", "head_dim", "intermediate_size", num_kv_heads=4, num_key_value_heads=1),
    small("mixtral", num_local_experts=4),
    small("mixtral", num_local_experts=1, num_experts_per_tok=1),
    small(
        "qwen2_moe",
        **_EXPERTS,
        num_experts=4,
        shared_expert_intermediate_size=12,
        mlp_only_layers=[0],
    ),
    small("gpt_oss", num_local_experts=6, sliding_window=4),
    small("llama4_text", num_local_experts=4, attention_chunk_size=4, interleave_moe_layer_step=2),
    small("deepseek_v3", "head_dim", **_EXPERTS, **_LATENT, num_key_value_heads=4),
    small("qwen3_5_text", **_DELTA_NET, head_dim=8),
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
