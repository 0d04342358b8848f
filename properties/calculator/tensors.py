"""transformers' parameters, sorted by what an engine may do with them. Sizes are in values."""

import math
import re
from collections import Counter
from collections.abc import Iterator

from roofproof.properties import oracles
from roofproof.properties.oracles.weights import inventory
from roofproof.spec.questions import Config

_LOOKUPS = r"wpe|positions|embed_tokens_per_layer"  # besides the embedding itself
_ROUTERS = r"router|\.gate\.|expert_gate"
_MAY_BE_REPLICATED = (
    rf"bias|{_ROUTERS}|q_a_proj|kv_a_proj|indexer|per_layer_(input|proj|model)|latent_proj"
    r"|expert_proj|project_(in|out)"
)
_MAY_STAY_WIDE = (
    rf"bias|{_ROUTERS}|wpe|positions|indexer|kv_b_proj|conv|A_log|in_proj_(a|b|ba)\."
    r"|project_(in|out)"
)


def _named(config: Config, pattern: str, *, or_vectors: bool = False) -> int:
    shapes = inventory(config).shapes.items()
    return sum(
        math.prod(shape)
        for name, shape in shapes
        if re.search(pattern, name) or (or_vectors and len(shape) == 1)
    )


def routed_experts(config: Config) -> int:
    return _named(config, r"\.experts\.")


def unrouted_mlps(config: Config) -> int:
    return _named(config, r"shared_expert|\.(mlp|feed_forward)\.(?!experts)")


def dense_mlps(config: Config) -> int:
    return _named(config, r"\.mlp\.(?!experts)")


def per_layer_embeddings(config: Config) -> int:
    return _named(config, "embed_tokens_per_layer")


def lookups(config: Config) -> int:
    """The tables besides the embedding, of which a token reads one row."""
    return _named(config, _LOOKUPS)


def unquantized_at_most(config: Config) -> int:
    """What may stay at 16 bits in any format, besides the embeddings and the head."""
    return _named(config, _MAY_STAY_WIDE, or_vectors=True)


def may_stay_wide(name: str) -> bool:
    return bool(re.search(_MAY_STAY_WIDE, name))


def head(config: Config) -> int:
    is_tied = not any("lm_head" in name for name in inventory(config).shapes)
    return oracles.table_parameters(config) // (1 if is_tied else 2)


def replicated_at_most(config: Config, tp: int) -> float:
    """What one tensor-parallel rank may hold beyond an even share, apart from `lookups`."""
    whole = _named(config, _MAY_BE_REPLICATED, or_vectors=True)
    return whole * (1 - 1 / tp) + sum(_replicated_heads(config, tp))


def _replicated_heads(config: Config, tp: int) -> Iterator[float]:
    """A rank projects to at least one whole KV head, or one whole group of a Mamba 2 layer."""
    text, layers = oracles.text_config(config), oracles.cached_layers(config)
    attending = [layer for layer in layers if layer.kv_heads]
    if attending and not oracles.setting(config, "kv_lora_rank"):
        # Cross-attention, and a layer that shares a cache, have such matrices and no cache.
        uncached = text.num_hidden_layers - sum(1 for layer in layers if layer.bytes(1))
        if oracles.setting(config, "cross_attention_layers", "num_kv_shared_layers"):
            attending += [min(attending, key=lambda layer: layer.kv_heads)] * uncached
        for layer in attending:
            yield layer.bytes_per_token / 2 * text.hidden_size * (layer.share_of_heads(tp) - 1 / tp)
    state = oracles.setting(config, "ssm_state_size", "mamba_d_state") or 0
    yield from (2 * state * text.hidden_size for layer in layers if layer.state_bytes)


def by_layer(config: Config) -> list[int]:
    sizes = Counter[int]()
    for name, shape in inventory(config).shapes.items():
        if number := re.search(r"\.(\d+)\.", name):
            sizes[int(number[1])] += math.prod(shape)
    return [sizes[index] for index in range(max(sizes) + 1)]
