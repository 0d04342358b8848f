"""Sizes for the laws that need a model of some particular proportions."""

from roofproof.harness.sampling.cases import Strategy
from roofproof.properties.strategies.configs import COMMON, Shapes, configs
from roofproof.properties.strategies.keys import just, numbers

_WIDTHS = ("intermediate_size", "moe_intermediate_size", "shared_expert_intermediate_size")

# As wide as a real model, so that norms and scales are negligible and any usual split divides it.
PRODUCTION = Shapes(
    {
        "num_attention_heads": just(32, 64),
        "num_key_value_heads": numbers((8, 16), (2, 4, 32)),
        "hidden_size": just(4096, 8192),
        "head_dim": just(128),
        **dict.fromkeys(_WIDTHS, just(*range(8192, 28673, 4096))),
        "vocab_size": just(32768, 128256, 152064),
        "num_hidden_layers": just(2, 4),
    }
)
DEEP = Shapes({**PRODUCTION.keys, "num_hidden_layers": just(*range(8, 41))})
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
