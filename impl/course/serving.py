"""Serving memory: weights, cache, activations and overhead, against one card."""

from roofproof.impl.course.shape import NOTE, read_shape
from roofproof.spec.arguments import amount, bit_width, count
from roofproof.spec.calculator import Config, ServingMemory
from roofproof.spec.cards import GIB, Card, find_card

PREFILL_CHUNK_TOKENS = 2048


def weight_bytes(config: Config, bits: int) -> int:
    shape = read_shape(config)
    quantized = shape.parameters(square_attention=True) - shape.table_parameters
    return 2 * shape.table_parameters + quantized * bit_width("bits", bits) // 8


def kv_cache_bytes(config: Config, tokens: int) -> int:
    return 2 * read_shape(config).cache_values_per_token * count("tokens", tokens, minimum=0)


def serving_memory(
    config: Config,
    *,
    gpu: str | Card = "h100",
    context: int = 8192,
    chats: int = 1,
    bits: int = 16,
    utilization: float = 0.92,
) -> ServingMemory:
    shape = read_shape(config)
    context, chats = count("context", context), count("chats", chats)
    utilization = amount("utilization", utilization, positive=True, maximum=1)
    offered = max(1, int(utilization * find_card(gpu).nominal_bytes))
    per_token = kv_cache_bytes(config, 1)
    parts = {
        "weights": weight_bytes(config, bits),
        "kv_cache": per_token * context * chats,
        "activations": 2 * PREFILL_CHUNK_TOKENS * (3 * shape.mlp_width + 4 * shape.hidden),
        "overhead": GIB,
    }
    total = sum(parts.values())
    cache_budget = offered - (total - parts["kv_cache"])
    return {
        "bytes": parts | {"total": total},
        "cache_budget_bytes": cache_budget,
        "fits": total <= offered,
        "cards_needed": -(-total // offered),
        "chats_that_fit": max(0, cache_budget // (per_token * context)),
        "max_context": max(0, cache_budget // (per_token * chats)),
        "notes": [NOTE, "Cards needed assumes that the load splits evenly."],
    }
