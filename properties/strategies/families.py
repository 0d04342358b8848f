"""For each family, every key that bears on its size. transformers accepts all that is drawn."""

from roofproof.properties.strategies.keys import (
    OMITTED,
    Drawn,
    Key,
    Keys,
    each_layer,
    experts,
    few,
    flags,
    head_sizes,
    just,
    kernel_sizes,
    numbers,
    omitted,
    or_omitted,
    renamed,
    replacing,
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
NO_PADDING: Keys = {"pad_token_id": just(None)}  # its default would lie outside a small vocabulary
ONE_WINDOW: Keys = {"sliding_window": or_omitted(windows, or_null=True)}
MIXED_WINDOWS: Keys = {
    "sliding_window": or_omitted(windows),
    "layer_types": each_layer(FULL, SLIDING),
}
PERIOD: Keys = {"sliding_window_pattern": or_omitted(numbers((2,), (1, 3, 4)))}
QWEN_WINDOWS: Keys = {
    **switches("use_sliding_window"),
    "sliding_window": or_omitted(windows),
    "max_window_layers": or_omitted(numbers((1, 2), (0, 3, 4))),
    "layer_types": lambda c: each_layer(FULL, SLIDING if c.get("use_sliding_window") else FULL)(c),
}
GPT2 = renamed(
    hidden_size="n_embd",
    num_hidden_layers="n_layer",
    num_attention_heads="n_head",
    intermediate_size="n_inner",
)
EITHER_COUNT = experts("num_experts", "num_local_experts")
EVERY_OTHER = or_omitted(numbers((2,), (1,)))
QWEN_EXPERTS: Keys = {
    "moe_intermediate_size": sizes,
    "decoder_sparse_step": EVERY_OTHER,
    "mlp_only_layers": some_layers,
}
SHARED: Keys = {"shared_expert_intermediate_size": sizes}
DEEPSEEK_EXPERTS: Keys = {
    "num_experts_per_tok": few,
    "n_routed_experts": numbers((6, 12), (6, 64)),  # a group's best two are summed
    "n_group": just(1),
    "topk_group": just(1),
    "n_shared_experts": or_omitted(numbers((3, 4), (1, 2))),
    "moe_intermediate_size": sizes,
    "first_k_dense_replace": or_omitted(numbers((2,), (0, 1))),
}
LATENT: Keys = {
    **NO_HEAD_SIZE,
    KV: lambda config: just(config["num_attention_heads"]),
    "q_lora_rank": or_omitted(widths(), or_null=True),
    "kv_lora_rank": sizes,
    **dict.fromkeys(("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"), or_omitted(head_sizes)),
    **BIAS,
    **DEEPSEEK_EXPERTS,
}
INDEXED: Keys = {
    "q_lora_rank": sizes,
    "index_topk": or_omitted(windows),
    "index_n_heads": or_omitted(few),
    "index_head_dim": or_omitted(numbers((168, 176), (160,))),  # no less than its rotated part
    "mlp_layer_types": each_layer("dense", "sparse"),
}


def _with_a_layer_of(kind: str, key: Key, place: slice = slice(None)) -> Key:
    lists, telling = ([v for v in each if kind in v[place]] for each in (key.cases[1], key.off))
    return replacing(lists, telling)


def _or_empty(key: Key) -> Key:
    return key._replace(cases=(*key.cases, ([],)))


SHARED_INDEXERS: Keys = {
    "index_topk_freq": or_omitted(numbers((2, 3), (1, 4))),
    "index_skip_topk_offset": or_omitted(numbers((4,), (1, 2))),
    # The first layer has no earlier indexer to share.
    "indexer_types": lambda c: _with_a_layer_of("full", each_layer("full", "shared")(c), slice(1)),
}


def _attention_intervals(config: Drawn) -> Key:
    """transformers cannot run a hybrid that has no attention layer."""
    intervals = range(1, config["num_hidden_layers"] + 1)
    return Key((intervals,), intervals[:2][-1:])


DELTA_NET: Keys = {
    "linear_num_key_heads": few,
    "linear_num_value_heads": lambda c: numbers(
        *([group * c["linear_num_key_heads"] for group in each] for each in ((2, 3), (1, 4)))
    ),
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), or_omitted(head_sizes)),
    "linear_conv_kernel_dim": kernel_sizes,
    "full_attention_interval": _attention_intervals,
    "layer_types": lambda c: _with_a_layer_of(FULL, each_layer(LINEAR, FULL)(c)),
    **BIAS,
}
# Qwen's vision models divide a head's pairs among time, height and width.
MROPE: Keys = {
    **NO_HEAD_SIZE,
    "rope_scaling": lambda c: just(
        {
            "type": "mrope",
            "mrope_section": [c["hidden_size"] // c["num_attention_heads"] // 2 - 2, 1, 1],
        }
    ),
}


def _shareable_layers(config: Drawn) -> Key:
    """A layer can share a cache only with an earlier one of its kind. The last is always full."""
    usual = [SLIDING if (index + 1) % 6 else FULL for index in range(config["num_hidden_layers"])]
    kinds = [*config.get("layer_types", usual)[:-1], FULL]
    shareable = [n for n in range(len(kinds)) if set(kinds[: len(kinds) - n]) == set(kinds)]
    return Key((shareable,), shareable[-1:])


GEMMA4: Keys = {
    **MIXED_WINDOWS,
    **switches("attention_bias", "attention_k_eq_v", "use_double_wide_mlp", "enable_moe_block"),
    "global_head_dim": or_omitted(head_sizes),
    "num_global_key_value_heads": or_omitted(just(1)),
    "num_kv_shared_layers": _shareable_layers,
    "hidden_size_per_layer_input": or_omitted(numbers(range(1, 9), (0,))._replace(off=(0,))),
    "vocab_size_per_layer_input": sizes,
    **experts("num_experts", per_token="top_k_experts"),
    "moe_intermediate_size": widths(),
}
LLAMA4: Keys = {
    **experts("num_local_experts"),
    "intermediate_size_mlp": sizes,
    "interleave_moe_layer_step": EVERY_OTHER,
    "moe_layers": some_layers,
    "attention_chunk_size": or_omitted(windows),
    "layer_types": each_layer(FULL, "chunked_attention"),
    "no_rope_layer_interval": or_omitted(numbers((2,), (1, 3, 4))),
    "no_rope_layers": lambda c: _or_empty(each_layer(0, 1)(c)),
    **BIAS,
}
FALCON: Keys = {
    **switches("new_decoder_architecture", "bias"),
    # These two count only in the older architecture.
    **dict.fromkeys(("multi_query", "parallel_attn"), flags._replace(on=(False,), off=(True,))),
    "num_ln_in_parallel_attn": replacing((1,)),
    KV: lambda c: just(c[KV]) if c.get("new_decoder_architecture") and KV in c else omitted,
    **renamed(intermediate_size="ffn_hidden_size"),
}
NEW_FALCON_IS_PARALLEL: Keys = {
    "parallel_attn": lambda c: just(
        OMITTED if c.get("new_decoder_architecture") else c.get("parallel_attn", OMITTED)
    )
}
OPT: Keys = {
    **switches("enable_bias", "do_layer_norm_before", "layer_norm_elementwise_affine"),
    "_remove_final_layer_norm": flags._replace(on=(False,), off=(True,)),
    "word_embed_proj_dim": sizes,
    "max_position_embeddings": sizes,
}
MAMBA: Keys = {
    **without("num_attention_heads", KV, HEAD, "intermediate_size"),
    **dict.fromkeys(("state_size", "expand", "time_step_rank"), or_omitted(few)),
    "conv_kernel": kernel_sizes,
    **switches("use_bias", "use_conv_bias"),
}


def _attention_layers(config: Drawn) -> Key:
    lists = some_layers(config).cases[1][1:]  # all but the empty one
    return Key((lists,), [each for each in ([1], [0, 2]) if each in lists] or lists)


BAMBA: Keys = {
    "attn_layer_indices": _attention_layers,
    "mamba_n_heads": just(2, 4, 8),
    "mamba_n_groups": EVERY_OTHER,
    **dict.fromkeys(("mamba_expand", "mamba_d_state"), or_omitted(few)),
    "mamba_d_conv": kernel_sizes,
    **switches("attention_bias", "mlp_bias", "mamba_conv_bias", "mamba_proj_bias"),
}
NEMOTRON_H: Keys = {
    **without("num_hidden_layers"),
    "hybrid_override_pattern": numbers(("M*-EE", "ME*--"), ("M*", "M*M", "M*-", "M*E", "M**E")),
    "mamba_num_heads": just(8, 16),
    **dict.fromkeys(("mamba_head_dim", "ssm_state_size"), or_omitted(few)),
    "n_groups": EVERY_OTHER,
    "conv_kernel": kernel_sizes,
    "n_routed_experts": or_omitted(just(6)),
    "num_experts_per_tok": or_omitted(few),
    **dict.fromkeys(("moe_intermediate_size", "moe_shared_expert_intermediate_size"), sizes),
    "moe_latent_size": sizes,
    **switches("mlp_bias", "use_bias", "use_conv_bias"),
}
MUSE_SPARK: Keys = {
    **experts("num_local_experts"),
    **dict.fromkeys(("moe_intermediate_size", "moe_hidden_size"), sizes),
    "mlp_layer_types": each_layer("dense", "sparse"),
    **MIXED_WINDOWS,
    **BIAS,
}

# A family with one of these keys needs more layers to show it: seven for any default period.
PATTERNS = {
    "layer_types",
    "mlp_layer_types",
    "mlp_only_layers",
    "first_k_dense_replace",
    "cross_attention_layers",
    "attn_layer_indices",
}
PATTERNED_DEPTH: Keys = {"num_hidden_layers": Key((range(1, 5),), (4,), large=(5,), unset=(7, 4))}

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
        {"cross_attention_layers": or_omitted(numbers([[1, 2]], [[], [1], [3], [2, 3]]))},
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
    "falcon": (
        shape(),
        NO_HEAD_SIZE,
        FALCON,
        NEW_FALCON_IS_PARALLEL,
        renamed(num_key_value_heads="num_kv_heads"),
    ),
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
        {"num_local_experts": or_omitted(numbers((3, 5), (2, 4)))},  # its router picks two
        ONE_WINDOW,
        switches("attention_bias", "lm_head_bias"),
    ),
    "gpt_oss": (shape(8), EITHER_COUNT, MIXED_WINDOWS, BIAS),
    "qwen2_moe": (
        shape(16),
        experts("num_experts"),
        QWEN_EXPERTS,
        SHARED,
        # Here every other layer below that number slides.
        {**QWEN_WINDOWS, "max_window_layers": or_omitted(numbers((3,), (0, 1, 2, 4)))},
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
    "glm_moe_dsa": (shape(), LATENT, INDEXED, SHARED_INDEXERS),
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
            "gemma3",
            "gemma4",
            "llama4",
            "muse_spark",
            "qwen2_vl",
            "qwen2_5_vl",
            "qwen3_vl",
            "qwen3_vl_moe",
            "qwen3_5",
            "qwen3_5_moe",
        )
    },
}


def steps_with(family: str, keys: Keys) -> list[Keys]:
    """The family's steps, with `keys` in place of its own wherever it has them."""
    if any(PATTERNS & step.keys() for step in FAMILIES[family]):
        keys = {**PATTERNED_DEPTH, **keys}
    steps, drawn = list[Keys](), set[str]()
    for step in FAMILIES[family]:
        # A later step that derives a key from the others is a rule of the family, so it stays.
        rules = {n for n, key in step.items() if key is omitted or (n in drawn and callable(key))}
        steps.append({n: key if n in rules else keys.get(n, key) for n, key in step.items()})
        drawn.update(step)
    return steps
