"""Production-sized configs that vLLM's kernels accept: its head sizes are few, and its tiles wide.

They have a dozen layers or more, so that small buffers weigh about what they do in a real model.
"""

from collections.abc import Callable
from typing import Any

from roofproof.harness.sampling.cases import Choose

Drawn = dict[str, Any]
# vLLM never ties these families' heads, so a tied checkpoint would lack a weight that it needs.
_UNTIED = {"tie_word_embeddings": False}


def _shape(choose: Choose, head_dim: int = 128) -> Drawn:
    heads, kv_heads = choose([(32, 8)], [(32, 4), (64, 8)], [(40, 8), (24, 4), (48, 8)], [(16, 16)])
    return {
        "hidden_size": 128 * heads,
        "intermediate_size": choose(range(8192, 20481, 2048), range(9216, 20481, 256)),
        "num_hidden_layers": choose(range(12, 25)),
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_dim,
        "vocab_size": choose([32000, 128256, 151936], range(32001, 160000)),
        "max_position_embeddings": choose([32768], [40960], [131072]),
        "tie_word_embeddings": choose([False], [False], [True]),
    }


def _without(config: Drawn, *keys: str) -> Drawn:
    return {key: value for key, value in config.items() if key not in keys}


def _every(config: Drawn, period: int, usual: str) -> Drawn:
    """Full attention in every `period`th layer. The depth need not be a multiple of that."""
    layers = range(1, config["num_hidden_layers"] + 1)
    return config | {"layer_types": [usual if n % period else "full_attention" for n in layers]}


def _window(choose: Choose) -> Drawn:
    return {"sliding_window": choose([1024, 4096], [512], range(129, 5000))}


def _experts(choose: Choose, key: str) -> Drawn:
    """Few, since vLLM repacks a quantized expert at a time."""
    return {
        key: choose([16], [32], [24]),
        "num_experts_per_tok": choose([2, 4, 8]),
        "moe_intermediate_size": choose([1024, 2048], [768, 1536]),
    }


def _sliding(choose: Choose) -> Drawn:
    return _shape(choose) | _window(choose)


def _partly_sliding(choose: Choose, head_dim: int = 128) -> Drawn:
    config = _shape(choose, head_dim) | _window(choose)
    return _every(config, choose([2], [4], [3, 5, 6]), "sliding_attention")


def _gemma(choose: Choose) -> Drawn:
    return _partly_sliding(choose, choose([128], [256])) | {"tie_word_embeddings": True}


def _gemma3(choose: Choose) -> Drawn:
    vision = {
        "model_type": "siglip_vision_model",
        "hidden_size": 1152,
        "intermediate_size": 4304,
        "num_hidden_layers": choose([12, 27]),
        "num_attention_heads": 16,
        "image_size": 896,
        "patch_size": 14,
        "vision_use_head": False,
    }
    return {"text_config": {"model_type": "gemma3_text", **_gemma(choose)}, "vision_config": vision}


def _falcon(choose: Choose) -> Drawn:
    """As transformers saves a multi-query Falcon, with two counts of KV heads that disagree."""
    config = _without(_shape(choose), "head_dim", "intermediate_size")
    heads = {"num_kv_heads": config["num_attention_heads"], "num_key_value_heads": 1}
    return config | heads | {"multi_query": True, "new_decoder_architecture": False}


def _mixtral(choose: Choose) -> Drawn:
    return _shape(choose) | {"num_local_experts": choose([8], [16]), "num_experts_per_tok": 2}


def _qwen3_moe(choose: Choose) -> Drawn:
    return _shape(choose) | _experts(choose, "num_experts")


def _glm4_moe(choose: Choose) -> Drawn:
    dense = {"first_k_dense_replace": choose([1, 3]), "n_shared_experts": 1}
    return _shape(choose) | _experts(choose, "n_routed_experts") | dense | _UNTIED


def _gpt_oss(choose: Choose) -> Drawn:
    sizes = {"hidden_size": 2880, "intermediate_size": 2880, "num_local_experts": choose([16, 32])}
    heads = {"num_attention_heads": 64, "num_key_value_heads": 8, "sliding_window": 128}
    config = _shape(choose, 64) | sizes | heads | {"max_position_embeddings": 131072}
    return _every(config, 2, "sliding_attention") | {"tie_word_embeddings": False}


def _llama4_text(choose: Choose) -> Drawn:
    return _shape(choose) | {
        "attention_chunk_size": choose([8192], [2048, 4096]),
        "num_local_experts": choose([8, 16]),
        "intermediate_size": choose([4096, 8192]),
        "intermediate_size_mlp": 16384,
        "interleave_moe_layer_step": choose([1], [2]),
    }


def _latent(choose: Choose) -> Drawn:
    heads = choose([64], [128], [32])
    return {
        **_without(_shape(choose), "head_dim"),
        **_experts(choose, "n_routed_experts"),
        "num_attention_heads": heads,
        "num_key_value_heads": heads,
        "q_lora_rank": 1536,
        "kv_lora_rank": 512,
        "qk_nope_head_dim": 128,
        "qk_rope_head_dim": 64,
        "v_head_dim": 128,
        "n_group": 1,
        "topk_group": 1,
        "first_k_dense_replace": choose([1, 3]),
        "tie_word_embeddings": False,
    }


def _sparse_latent(choose: Choose) -> Drawn:
    indexer = {"index_n_heads": choose([32, 64]), "index_head_dim": 128, "index_topk": 2048}
    return _latent(choose) | indexer


def _delta_net(choose: Choose) -> Drawn:
    config = _shape(choose, 256) | {
        "linear_num_key_heads": 16,
        "linear_num_value_heads": choose([32], [48], [64]),
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        **choose([{}], [{"mamba_ssm_dtype": "float32"}]),
    }
    return _every(config, choose([4], [3, 6]), "linear_attention")


def _qwen3_next(choose: Choose) -> Drawn:
    shared = {"shared_expert_intermediate_size": 1024}
    return _delta_net(choose) | _experts(choose, "num_experts") | shared | _UNTIED


def _with_qwens_encoder(choose: Choose, text: Drawn, sections: list[int], deep: list[int]) -> Drawn:
    vision = {
        "depth": choose([12, 27]),
        "hidden_size": 1152,
        "intermediate_size": 4304,
        "num_heads": 16,
        "out_hidden_size": text["hidden_size"],
        "deepstack_visual_indexes": deep,
    }
    rope = {"rope_type": "default", "mrope_section": sections, "mrope_interleaved": True}
    return {
        "text_config": text | {"rope_parameters": rope | {"rope_theta": 1e6}},
        "vision_config": vision,
        "tie_word_embeddings": text["tie_word_embeddings"],
    }


def _qwen3_vl(choose: Choose) -> Drawn:
    text = {"model_type": "qwen3_vl_text", **_shape(choose)}
    return _with_qwens_encoder(choose, text, [24, 20, 20], [3, 6, 9])


def _qwen3_5(choose: Choose) -> Drawn:
    text = {"model_type": "qwen3_5_text", **_delta_net(choose), "partial_rotary_factor": 0.25}
    return _with_qwens_encoder(choose, text, [11, 11, 10], [])


def _nemotron_h(choose: Choose) -> Drawn:
    pattern = choose(["M-M*-"], ["M-M-M-M*-"], ["MM*-"]) * choose([3, 4])
    return _shape(choose) | {
        "hybrid_override_pattern": pattern,
        "num_hidden_layers": len(pattern),
        "mamba_num_heads": choose([64], [128]),
        "mamba_head_dim": 64,
        "n_groups": 8,
        "ssm_state_size": choose([128], [256]),
        "tie_word_embeddings": False,
    }


SERVABLE: dict[str, Callable[[Choose], Drawn]] = {
    **dict.fromkeys(("llama", "qwen2", "qwen3"), _shape),
    "falcon": _falcon,
    "mistral": _sliding,
    "cohere2": lambda choose: _partly_sliding(choose) | {"tie_word_embeddings": True},
    **dict.fromkeys(("gemma2", "gemma3_text"), _gemma),
    "gemma3": _gemma3,
    "mixtral": _mixtral,
    "qwen3_moe": _qwen3_moe,
    "glm4_moe": _glm4_moe,
    "gpt_oss": _gpt_oss,
    "llama4_text": _llama4_text,
    "deepseek_v3": _latent,
    "deepseek_v32": _sparse_latent,
    "qwen3_next": _qwen3_next,
    "qwen3_5": _qwen3_5,
    "qwen3_vl": _qwen3_vl,
    "nemotron_h": _nemotron_h,
}
