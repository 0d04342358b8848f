"""For each family, every key that bears on its size. transformers accepts all that is drawn."""

from hypothesis import strategies as st

from roofproof.properties.strategies.keys import (
    OMITTED,
    Drawn,
    Keys,
    Strategy,
    each_layer,
    experts,
    few,
    head_sizes,
    omitted,
    or_omitted,
    renamed,
    shape,
    sizes,
    some_layers,
    switches,
    widths,
    windows,
    without,
)

FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
KV, HEAD = "num_key_value_heads", "head_dim"
BIAS = switches("attention_bias")
NO_HEAD_SIZE, NO_GROUPS = without(HEAD), without(HEAD, KV)
NO_PADDING: Keys = {"pad_token_id": st.none()}  # its default would lie outside a small vocabulary
ONE_WINDOW: Keys = {"sliding_window": omitted | st.none() | windows}
MIXED_WINDOWS: Keys = {
    "sliding_window": or_omitted(windows),
    "layer_types": each_layer(FULL, SLIDING),
}
PERIOD: Keys = {"sliding_window_pattern": or_omitted(few)}
QWEN_WINDOWS: Keys = {
    **switches("use_sliding_window"),
    "sliding_window": or_omitted(windows),
    "max_window_layers": or_omitted(st.integers(0, 4)),
    "layer_types": lambda c: each_layer(FULL, SLIDING if c.get("use_sliding_window") else FULL)(c),
}
GPT2 = renamed(
    hidden_size="n_embd",
    num_hidden_layers="n_layer",
    num_attention_heads="n_head",
    intermediate_size="n_inner",
)
EITHER_COUNT = experts("num_experts", "num_local_experts")
QWEN_EXPERTS: Keys = {
    "moe_intermediate_size": sizes,
    "decoder_sparse_step": or_omitted(st.integers(1, 2)),
    "mlp_only_layers": some_layers,
}
SHARED: Keys = {"shared_expert_intermediate_size": sizes}
DEEPSEEK_EXPERTS: Keys = {
    "num_experts_per_tok": few,
    "n_routed_experts": st.sampled_from([4, 6, 64]),  # a group's best two are summed
    "n_group": st.just(1),
    "topk_group": st.just(1),
    "n_shared_experts": or_omitted(st.integers(1, 2)),
    "moe_intermediate_size": sizes,
    "first_k_dense_replace": or_omitted(st.integers(0, 2)),
}
LATENT: Keys = {
    **NO_HEAD_SIZE,
    KV: lambda config: st.just(config["num_attention_heads"]),
    "q_lora_rank": sizes | st.none(),
    "kv_lora_rank": sizes,
    **dict.fromkeys(("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"), or_omitted(head_sizes)),
    **BIAS,
    **DEEPSEEK_EXPERTS,
}
INDEXED: Keys = {
    "q_lora_rank": sizes,
    "index_topk": or_omitted(windows),
    "index_n_heads": or_omitted(few),
    "index_head_dim": or_omitted(st.sampled_from([128, 136])),  # no less than its rotated part
    "mlp_layer_types": each_layer("dense", "sparse"),
}
DELTA_NET: Keys = {
    "linear_num_key_heads": few,
    "linear_num_value_heads": lambda c: few.map(lambda group: group * c["linear_num_key_heads"]),
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), or_omitted(head_sizes)),
    "linear_conv_kernel_dim": or_omitted(st.integers(2, 5)),
    # transformers cannot run a hybrid that has no attention layer.
    "full_attention_interval": lambda c: st.integers(1, c["num_hidden_layers"]),
    "layer_types": lambda c: each_layer(LINEAR, FULL)(c).filter(
        lambda kinds: kinds is OMITTED or FULL in kinds
    ),
    **BIAS,
}
# Qwen's vision models divide a head's pairs among time, height and width.
MROPE: Keys = {
    **NO_HEAD_SIZE,
    "rope_scaling": lambda c: st.just(
        {
            "type": "mrope",
            "mrope_section": [c["hidden_size"] // c["num_attention_heads"] // 2 - 2, 1, 1],
        }
    ),
}


def _shareable_layers(config: Drawn) -> Strategy:
    """A layer can share a cache only with an earlier one of its kind. The last is always full."""
    kinds = [*config.get("layer_types", [SLIDING] * config["num_hidden_layers"])[:-1], FULL]
    return st.sampled_from(
        [n for n in range(len(kinds)) if set(kinds[: len(kinds) - n]) == set(kinds)]
    )


GEMMA4: Keys = {
    **MIXED_WINDOWS,
    **switches("attention_bias", "attention_k_eq_v", "use_double_wide_mlp", "enable_moe_block"),
    "global_head_dim": or_omitted(head_sizes),
    "num_global_key_value_heads": omitted | st.just(1),
    "num_kv_shared_layers": _shareable_layers,
    "hidden_size_per_layer_input": or_omitted(st.integers(0, 8)),
    "vocab_size_per_layer_input": sizes,
    **experts("num_experts", per_token="top_k_experts"),
    "moe_intermediate_size": widths(),
}
LLAMA4: Keys = {
    **experts("num_local_experts"),
    "intermediate_size_mlp": sizes,
    "interleave_moe_layer_step": or_omitted(st.integers(1, 2)),
    "moe_layers": some_layers,
    "attention_chunk_size": or_omitted(windows),
    "layer_types": each_layer("chunked_attention", FULL),
    "no_rope_layer_interval": or_omitted(few),
    "no_rope_layers": lambda config: each_layer(0, 1)(config) | st.just([]),
    **BIAS,
}
FALCON: Keys = {
    **switches("new_decoder_architecture", "multi_query", "bias"),
    "parallel_attn": lambda c: omitted if c.get("new_decoder_architecture") else st.booleans(),
    "num_ln_in_parallel_attn": lambda c: omitted | st.just(1),
    KV: lambda c: st.just(c[KV]) if c.get("new_decoder_architecture") and KV in c else omitted,
    **renamed(intermediate_size="ffn_hidden_size"),
}
OPT: Keys = {
    **switches("enable_bias", "do_layer_norm_before", "layer_norm_elementwise_affine"),
    **switches("_remove_final_layer_norm"),
    "word_embed_proj_dim": omitted | widths(),
    "max_position_embeddings": sizes,
}
MAMBA: Keys = {
    **without("num_attention_heads", KV, HEAD, "intermediate_size"),
    **dict.fromkeys(("state_size", "expand", "time_step_rank"), or_omitted(few)),
    "conv_kernel": or_omitted(st.integers(2, 5)),
    **switches("use_bias", "use_conv_bias"),
}
BAMBA: Keys = {
    "attn_layer_indices": lambda c: st.lists(
        st.integers(0, c["num_hidden_layers"] - 1), min_size=1
    ),
    "mamba_n_heads": st.sampled_from([2, 4, 8]),
    "mamba_n_groups": or_omitted(st.integers(1, 2)),
    **dict.fromkeys(("mamba_expand", "mamba_d_state"), or_omitted(few)),
    "mamba_d_conv": or_omitted(st.integers(2, 5)),
    **switches("attention_bias", "mlp_bias", "mamba_conv_bias", "mamba_proj_bias"),
}
NEMOTRON_H: Keys = {
    **without("num_hidden_layers"),
    "hybrid_override_pattern": st.text("M*-E", max_size=2).map("M*{}".format),
    "mamba_num_heads": st.sampled_from([8, 16]),
    **dict.fromkeys(("mamba_head_dim", "ssm_state_size"), or_omitted(few)),
    "n_groups": or_omitted(st.integers(1, 2)),
    "conv_kernel": or_omitted(st.integers(2, 5)),
    "n_routed_experts": or_omitted(st.just(4)),
    "num_experts_per_tok": or_omitted(few),
    **dict.fromkeys(("moe_intermediate_size", "moe_shared_expert_intermediate_size"), sizes),
    "moe_latent_size": omitted | widths(),
    **switches("mlp_bias", "use_bias", "use_conv_bias"),
}
MUSE_SPARK: Keys = {
    **experts("num_local_experts"),
    **dict.fromkeys(("moe_intermediate_size", "moe_hidden_size"), sizes),
    "mlp_layer_types": each_layer("dense", "sparse"),
    **MIXED_WINDOWS,
    **BIAS,
}

FAMILIES: dict[str, tuple[Keys, ...]] = {
    "llama": (shape(nullable=f"{KV} {HEAD}"), BIAS, switches("mlp_bias")),
    "mistral": (shape(8, nullable=HEAD, whole_heads=False), ONE_WINDOW),
    "qwen2": (shape(32, nullable=KV, whole_heads=False), QWEN_WINDOWS),
    "qwen3": (shape(32, nullable=KV, whole_heads=False), QWEN_WINDOWS, BIAS),
    "granite": (shape(nullable=KV), BIAS, switches("mlp_bias")),
    "phi3": (shape(nullable=KV), ONE_WINDOW, NO_PADDING),
    "gemma": (shape(16), BIAS),
    "gemma2": (shape(4), MIXED_WINDOWS, BIAS),
    "gemma3_text": (shape(4), MIXED_WINDOWS, PERIOD, BIAS),
    "gemma4_text": (shape(4), GEMMA4),
    "ministral": (shape(8), {HEAD: head_sizes}, MIXED_WINDOWS),
    "ministral3": (shape(8), ONE_WINDOW, NO_PADDING),
    "olmo2": (shape(nullable=KV), BIAS, NO_PADDING),
    "cohere2": (shape(nullable=KV), NO_HEAD_SIZE, MIXED_WINDOWS, PERIOD, BIAS),
    "qwen2_vl_text": (shape(8, nullable=KV), MROPE, QWEN_WINDOWS),
    "qwen2_5_vl_text": (shape(8, nullable=KV), MROPE, QWEN_WINDOWS),
    "qwen3_vl_text": (shape(32, nullable=KV), BIAS),
    "mllama_text_model": (
        shape(8),
        NO_HEAD_SIZE,
        {"cross_attention_layers": or_omitted(st.lists(st.integers(1, 3), unique=True))},
        NO_PADDING,
    ),
    "gpt2": (shape(), NO_GROUPS, GPT2, {"n_positions": sizes}),
    "gpt_bigcode": (shape(), NO_GROUPS, GPT2, {"n_positions": sizes}, switches("multi_query")),
    "gpt_neox": (shape(), NO_GROUPS, BIAS),
    "bloom": (
        shape(),
        NO_GROUPS,
        without("intermediate_size"),
        renamed(hidden_size="n_embed", num_hidden_layers="n_layer"),
    ),
    "falcon": (shape(), NO_HEAD_SIZE, FALCON, renamed(num_key_value_heads="num_kv_heads")),
    "mpt": (
        shape(),
        without(KV, HEAD, "intermediate_size"),
        renamed(hidden_size="d_model", num_hidden_layers="n_layers", num_attention_heads="n_heads"),
    ),
    "opt": (shape(), NO_GROUPS, OPT, renamed(intermediate_size="ffn_dim"), NO_PADDING),
    "phi": (shape(nullable=KV), NO_HEAD_SIZE, switches("qk_layernorm")),
    "starcoder2": (shape(2), ONE_WINDOW, switches("use_bias")),
    "mixtral": (shape(8, nullable=HEAD), EITHER_COUNT, ONE_WINDOW),
    "minimax_m2": (shape(8), EITHER_COUNT),
    "phimoe": (
        shape(8),
        {"num_local_experts": or_omitted(st.integers(2, 5))},  # its router always picks two
        ONE_WINDOW,
        switches("attention_bias", "lm_head_bias"),
    ),
    "gpt_oss": (shape(8), EITHER_COUNT, MIXED_WINDOWS, BIAS),
    "qwen2_moe": (
        shape(16),
        experts("num_experts"),
        QWEN_EXPERTS,
        SHARED,
        QWEN_WINDOWS,
        switches("qkv_bias"),
    ),
    "qwen3_moe": (
        shape(4),
        EITHER_COUNT,
        QWEN_EXPERTS,
        ONE_WINDOW,
        switches("attention_bias", "use_sliding_window"),
    ),
    "qwen3_vl_moe_text": (shape(16, nullable=HEAD), EITHER_COUNT, QWEN_EXPERTS, BIAS),
    "llama4_text": (shape(8), LLAMA4),
    "muse_spark_text": (shape(16), MUSE_SPARK),
    "glm4_moe": (shape(8), DEEPSEEK_EXPERTS, switches("attention_bias", "use_qk_norm")),
    "deepseek_v2": (shape(), LATENT, switches("mlp_bias")),
    "deepseek_v3": (shape(), LATENT),
    "kimi_k2": (shape(), LATENT),
    "deepseek_v32": (shape(), LATENT, INDEXED),
    "glm_moe_dsa": (shape(), LATENT, INDEXED, {"index_topk_freq": or_omitted(few)}),
    "mamba": (shape(), MAMBA),
    "bamba": (shape(8, nullable=KV), BAMBA),
    "nemotron_h": (shape(8), NEMOTRON_H),
    "qwen3_next": (shape(2), DELTA_NET, experts("num_experts"), QWEN_EXPERTS, SHARED),
    "qwen3_5_text": (shape(4), DELTA_NET),
    "qwen3_5_moe_text": (
        shape(2),
        DELTA_NET,
        experts("num_experts"),
        {"moe_intermediate_size": sizes, **SHARED, **without("intermediate_size")},
    ),
}
# Each multimodal family, and the language models that it may hold.
MULTIMODAL = {
    "llava": ("llama", "mistral", "qwen2"),
    "mistral3": ("mistral", "ministral3"),
    "mllama": ("mllama_text_model",),
    **{
        name: (f"{name}_text",)
        for name in (
            *("gemma3", "gemma4", "llama4", "muse_spark", "qwen2_vl", "qwen2_5_vl"),
            *("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"),
        )
    },
}
