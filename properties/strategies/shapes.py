"""Sizes for the laws that need a model of some particular proportions."""

from roofproof.harness.sampling.cases import Strategy
from roofproof.properties.strategies.configs import COMMON, UNIFORM, Shapes, configs
from roofproof.properties.strategies.keys import OMITTED, Drawn, Key, just, numbers, or_omitted

_WIDTHS = ("intermediate_size", "moe_intermediate_size", "shared_expert_intermediate_size")

_PRODUCTION_WIDTHS = just(*range(8192, 28673, 4096))
_REAL_WINDOWS = or_omitted(numbers((1024, 4096), range(2, 41)))
# The sizes that only some families have, as in their published models.
_FAMILY_SIZES = {
    "intermediate_size_mlp": _PRODUCTION_WIDTHS,
    "moe_shared_expert_intermediate_size": _PRODUCTION_WIDTHS,
    **dict.fromkeys(("num_experts_per_tok", "top_k_experts"), just(2)),
    "n_routed_experts": just(15, 16),
    "moe_hidden_size": just(2048, 4096),
    "moe_latent_size": just(1024, 2048),
    **dict.fromkeys(("sliding_window", "attention_chunk_size"), _REAL_WINDOWS),
    "word_embed_proj_dim": just(OMITTED),
    "global_head_dim": just(256, 512),
    "num_global_key_value_heads": just(2, 4),
    "q_lora_rank": just(1024, 1536),
    "kv_lora_rank": just(512),
    "qk_rope_head_dim": just(64),
    "index_n_heads": just(32, 64),
    "linear_num_key_heads": just(16, 32),
    "hybrid_override_pattern": just("ME*-E*", "M-*ME*"),
    "mamba_head_dim": just(64),
    "state_size": just(16),
    "time_step_rank": just(256),
    **dict.fromkeys(("qk_nope_head_dim", "v_head_dim", "index_head_dim"), just(128)),
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), just(128)),
    **dict.fromkeys(("mamba_num_heads", "mamba_n_heads"), just(128)),
    **dict.fromkeys(("ssm_state_size", "mamba_d_state"), just(128)),
    **dict.fromkeys(("n_groups", "mamba_n_groups"), just(8)),
    **dict.fromkeys(("expand", "mamba_expand"), just(2)),
}


def _few_layers(config: Drawn) -> Key:
    """Four show a family's pattern of layers."""
    return just(2, 4) if config.get("model_type") in UNIFORM else just(4)


def _many_layers(config: Drawn) -> Key:
    return just(*range(8, 41)) if config.get("model_type") in COMMON else _few_layers(config)


# As wide as a real model, so that norms and scales are negligible and any usual split divides it.
PRODUCTION = Shapes(
    {
        "num_attention_heads": just(32, 64),
        "num_key_value_heads": numbers((8, 16), (2, 4, 32)),
        "hidden_size": just(4096, 8192),
        "head_dim": just(128),
        **dict.fromkeys(_WIDTHS, _PRODUCTION_WIDTHS),
        "vocab_size": just(32768, 128256, 152064),
        "num_hidden_layers": _few_layers,
        **_FAMILY_SIZES,
    },
    covered_in_full=UNIFORM,
)
# The other families are drawn as in PRODUCTION, and so share its oracles' answers.
DEEP = Shapes({**PRODUCTION.keys, "num_hidden_layers": _many_layers}, covered_in_full=UNIFORM)
# Quick to trace, and wide enough that no fixed slack hides an error.
TRACEABLE = Shapes(
    {
        "num_attention_heads": just(16, 32),
        "num_key_value_heads": just(2, 4, 8),
        "hidden_size": just(512, 1024),
        "head_dim": just(64, 128),
        **dict.fromkeys(_WIDTHS, just(*range(1024, 3073, 8))),
        "vocab_size": just(*range(8000, 32001)),
        "num_hidden_layers": just(2),
    }
)
# FSDP holds the embedding and two or three layers whole, so most weights must lie in other layers.
SHARDABLE = Shapes(
    {**TRACEABLE.keys, "num_hidden_layers": just(5), "vocab_size": just(*range(2000, 8001))}
)
# Heads × head size is also the hidden size, as in Llama 3.1 8B.
FOUR_QUERIES_PER_KV_HEAD = Shapes(
    {
        "num_attention_heads": just(8, 12, 16, 24, 32, 128),
        "num_key_value_heads": lambda c: just(c["num_attention_heads"] // 4),
        "hidden_size": lambda c: just(*(c["num_attention_heads"] * n for n in range(2, 129, 2))),
        "head_dim": lambda c: just(c["hidden_size"] // c["num_attention_heads"]),
    }
)


def configs_with_four_queries_per_kv_head() -> Strategy:
    return configs(*COMMON, shapes=FOUR_QUERIES_PER_KV_HEAD)
