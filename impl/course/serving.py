"""Serving memory: weights, cache, activations and overhead, against one GPU."""

from roofproof.impl.course.model import NOTE, read_dense_model
from roofproof.spec.arguments import amount, bit_width, count
from roofproof.spec.cards import GIB, Card, find_card
from roofproof.spec.questions import Config, ServingMemory

PREFILL_CHUNK_TOKENS = 2048


def weight_bytes(config: Config, bits: int) -> int:
    model = read_dense_model(config)
    quantized = model.parameters(square_attention=True) - model.embedding_parameters
    return 2 * model.embedding_parameters + quantized * bit_width("bits", bits) // 8


def kv_cache_bytes(config: Config, tokens: int) -> int:
    return 2 * read_dense_model(config).cache_values_per_token * count("tokens", tokens, minimum=0)


def serving_memory(
    config: Config,
    *,
    gpu: str | Card = "h100",
    context: int = 8192,
    chats: int = 1,
    bits: int = 16,
    utilization: float = 0.92,
) -> ServingMemory:
    model = read_dense_model(config)
    context, chats = count("context", context), count("chats", chats)
    utilization = amount("utilization", utilization, positive=True, maximum=1)
    offered = max(1, int(utilization * find_card(gpu).nominal_bytes))
    per_token = kv_cache_bytes(config, 1)
    parts = {
        "weights": weight_bytes(config, bits),
        "kv_cache": per_token * context * chats,
        "activations": 2 * PREFILL_CHUNK_TOKENS * (3 * model.mlp_width + 4 * model.hidden),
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
        "notes": [NOTE, "The number of GPUs needed assumes that everything splits evenly."],
    }
