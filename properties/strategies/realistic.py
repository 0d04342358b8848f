"""Each family at the sizes and proportions of published models: about 0.1B to 1.5T parameters.

A key that is not listed here keeps transformers' default, which is some published model's value.
"""

import functools
from collections.abc import Callable, Collection

from roofproof.properties.strategies.families import FAMILIES, HEAD, KV
from roofproof.properties.strategies.keys import OMITTED, Drawn, Key, Keys, just, omitted

_FEW_WIDE_EXPERTS = ("mixtral", "phimoe", "llama4_text")
_NARROW_EXPERTS = ("gpt_oss", "minimax_m2")  # whose width is their intermediate_size
_EXPERT_WIDTHS = just(512, 768, 1024, 1536, 2048)
_COUNTS_OF_EXPERTS = ("num_experts", "num_local_experts", "n_routed_experts")


@functools.cache
def _keys_of(family: str) -> set[str]:
    return {name for step in FAMILIES[family] for name in step}


def _hidden(config: Drawn) -> Key:
    heads, has_experts = (
        config["num_attention_heads"],
        _keys_of(config["model_type"]) & {*_COUNTS_OF_EXPERTS},
    )
    sizes = [heads * size for size in (64, 128) if heads * size >= 1024 or size == 128]
    return just(*([size for size in sizes if size <= 8192 or not has_experts] or sizes[:1]))


def _kv_heads(config: Drawn) -> Key:
    heads = config["num_attention_heads"]
    return just(*dict.fromkeys(n for n in (8, 4, 2, 1, 16, heads) if heads % n == 0))


def _head_dim(config: Drawn) -> Key:
    heads = config["num_attention_heads"]
    sizes = [config["hidden_size"] // heads, 128]
    if heads <= 16:
        sizes.append(256)
    return just(*dict.fromkeys(sizes))


def _mlp_width(config: Drawn) -> Key:
    if config["model_type"] in _NARROW_EXPERTS:
        return _EXPERT_WIDTHS
    ratios = (2.7, 3, 3.5) if config["model_type"] in _FEW_WIDE_EXPERTS else (2.7, 3, 3.5, 4, 5.3)
    return just(*(256 * max(1, round(config["hidden_size"] * each / 256)) for each in ratios))


def _depths(config: Drawn) -> range:
    """Wider models are deeper."""
    hidden = min(config["hidden_size"], 16384)
    return range(max(12, hidden // 160), min(128, 20 + hidden // 100) + 1)


def _layer_pattern(config: Drawn) -> Key:
    repeats = _depths(config)[0] // 4
    return just("M-M-M*-" * repeats, "MEMEM*E" * repeats)


def _experts(config: Drawn) -> Key:
    return just(8, 16) if config["model_type"] in _FEW_WIDE_EXPERTS else just(32, 64, 128, 256)


def _experts_per_token(config: Drawn) -> Key:
    return just(2) if config["model_type"] in _FEW_WIDE_EXPERTS else just(4, 6, 8)


def _window(config: Drawn) -> Key:
    is_off_by_default = "use_sliding_window" in _keys_of(config["model_type"])
    if is_off_by_default and not config.get("use_sliding_window"):
        return omitted
    return just(4096, 1024, 512, 128)


_SIZES: dict[str, Key | Callable[[Drawn], Key]] = {
    "num_attention_heads": just(8, 12, 16, 24, 28, 32, 40, 48, 64, 96, 128),
    KV: _kv_heads,
    "hidden_size": _hidden,
    HEAD: _head_dim,
    **dict.fromkeys(("intermediate_size", "intermediate_size_mlp"), _mlp_width),
    "num_hidden_layers": lambda config: just(*_depths(config)),
    "vocab_size": just(32000, 49152, 100352, 128256, 151936, 200064, 262144),
    "tie_word_embeddings": just(False, True),
    "sliding_window": _window,
    "attention_chunk_size": just(8192),
    **dict.fromkeys(("n_positions", "max_position_embeddings"), just(2048, 8192)),
    **dict.fromkeys(("new_decoder_architecture", "enable_moe_block"), just(False, True)),
    **dict.fromkeys(_COUNTS_OF_EXPERTS, _experts),
    **dict.fromkeys(("num_experts_per_tok", "top_k_experts"), _experts_per_token),
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size"), _EXPERT_WIDTHS),
    "n_shared_experts": just(1, 2),
    "first_k_dense_replace": just(1, 3),
    "q_lora_rank": just(1536, 2048),
    "kv_lora_rank": just(512),
    **dict.fromkeys(("qk_nope_head_dim", "v_head_dim"), just(128)),
    "qk_rope_head_dim": just(64),
    "linear_num_key_heads": just(16),
    "linear_num_value_heads": just(32, 48),
    "full_attention_interval": just(4),
    "attn_layer_indices": lambda config: just([*range(9, config["num_hidden_layers"], 9)]),
    "mamba_n_heads": lambda config: just(config["hidden_size"] // 32),
    "mamba_num_heads": lambda config: just(config["hidden_size"] // 32),
    "hybrid_override_pattern": _layer_pattern,
}


def steps(family: str, varied: Collection[str] = ()) -> list[Keys]:
    """As in FAMILIES. The `varied` keys take all their values, if they have no realistic ones."""

    def realistic(name: str, usual: Key | Callable[[Drawn], Key], config: Drawn) -> Key:
        key = usual if isinstance(usual, Key) else usual(config)
        first = key.cases[0]
        if len(key.cases) == len(first) == 1:  # the family allows nothing else
            return key
        if name in _SIZES:
            size = _SIZES[name]
            return size if isinstance(size, Key) else size(config)
        return key if name in varied else just(OMITTED if key.unset else first[0])

    return [
        {
            name: key if key is omitted else functools.partial(realistic, name, key)
            for name, key in step.items()
        }
        for step in FAMILIES[family]
    ]
