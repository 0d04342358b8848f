"""config.json dicts that transformers accepts, with the awkward cases drawn often."""

from collections.abc import Callable, Mapping
from typing import Any

from hypothesis import strategies as st

Drawn = dict[str, Any]
Strategy = st.SearchStrategy[Any]

OMITTED = object()
omitted = st.just(OMITTED)
flags = st.sampled_from([OMITTED, True, False])
windows = st.integers(2, 40) | st.just(4096)  # transformers keeps everything for a window of 1
_BOOKKEEPING: Strategy = st.sampled_from(
    [
        {},
        {"torch_dtype": "bfloat16"},
        {"torch_dtype": "float32"},
        {"dtype": "float16", "max_position_embeddings": 512},
        {"use_cache": False},
        {"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True}},
    ]
)


def widths(largest: int = 2**15) -> Strategy:
    """Small enough to read, or large enough to overflow 32 bits and round in a float."""
    return st.integers(1, 16) | st.integers(17, largest)


def rarely(rare: Strategy, usual: Strategy, one_in: int = 6) -> Strategy:
    return st.sampled_from([usual] * (one_in - 1) + [rare]).flatmap(lambda chosen: chosen)


def with_keys(draw: st.DrawFn, config: Drawn, keys: Mapping[str, Strategy]) -> Drawn:
    merged = config | {key: draw(strategy) for key, strategy in keys.items()}
    return {key: value for key, value in merged.items() if value is not OMITTED}


def layer_types(config: Drawn, *kinds: str) -> Strategy:
    depth = config["num_hidden_layers"]
    return st.lists(st.sampled_from(kinds), min_size=depth, max_size=depth)


def _llama_keys(
    draw: st.DrawFn,
    *,
    usual_kv_heads: int | None = None,
    nullable: tuple[str, ...] = (),
    whole_heads: bool = False,
) -> Drawn:
    """`usual_kv_heads` is the family's default, which must divide the heads to be left out."""
    kv_heads = draw(st.sampled_from([1, 2, 3, 4, 8]))
    heads = kv_heads * draw(st.sampled_from([1, 2, 3, 4, 7, 8]))
    even = st.integers(1, 8).map(lambda half: 2 * half) | st.sampled_from([64, 128])  # for RoPE
    spare = 0 if whole_heads else draw(rarely(st.integers(0, heads - 1), st.just(0)))

    def unset(key: str) -> Strategy:
        return st.sampled_from([OMITTED, None]) if key in nullable else omitted

    kv = st.just(kv_heads)
    if heads % (usual_kv_heads or heads) == 0:
        kv = rarely(unset("num_key_value_heads"), kv, one_in=3)
    keys = {
        "hidden_size": even.map(lambda size: heads * size + spare),
        "intermediate_size": rarely(omitted, widths()),
        "num_hidden_layers": st.integers(1, 4),
        "num_attention_heads": st.just(heads),
        "num_key_value_heads": kv,
        "head_dim": unset("head_dim") | even,
        "vocab_size": rarely(omitted, widths(2**18)),
        "tie_word_embeddings": flags,
    }
    return with_keys(draw, {}, keys)


def _llama(draw: st.DrawFn) -> Drawn:
    config = _llama_keys(draw, nullable=("num_key_value_heads", "head_dim"), whole_heads=True)
    return with_keys(draw, config, {"attention_bias": flags, "mlp_bias": flags})


def _mistral(draw: st.DrawFn) -> Drawn:
    config = _llama_keys(draw, usual_kv_heads=8, nullable=("head_dim",))
    return with_keys(draw, config, {"sliding_window": omitted | st.none() | windows})


def _qwen2(draw: st.DrawFn) -> Drawn:
    config = _llama_keys(draw, usual_kv_heads=32, nullable=("num_key_value_heads",))
    if draw(st.booleans()):
        switched_off = {"use_sliding_window": omitted | st.just(False), "sliding_window": windows}
        return with_keys(draw, config, switched_off | {"max_window_layers": st.integers(0, 4)})
    keys = {
        "use_sliding_window": st.just(True),
        "sliding_window": rarely(omitted, windows),
        "max_window_layers": rarely(omitted, st.integers(0, 4)),
        "layer_types": omitted | layer_types(config, "full_attention", "sliding_attention"),
    }
    return with_keys(draw, config, keys)


def _qwen3(draw: st.DrawFn) -> Drawn:
    return with_keys(draw, _qwen2(draw), {"attention_bias": flags})


FAMILIES: dict[str, Callable[[st.DrawFn], Drawn]] = {
    "llama": _llama,
    "mistral": _mistral,
    "qwen2": _qwen2,
    "qwen3": _qwen3,
}


@st.composite
def configs(draw: st.DrawFn, *families: str) -> Drawn:
    model_type = draw(st.sampled_from(families or list(FAMILIES)))
    return {"model_type": model_type, **FAMILIES[model_type](draw), **draw(_BOOKKEEPING)}


@st.composite
def configs_with_four_queries_a_kv_head(draw: st.DrawFn) -> Drawn:
    """And whose heads make up the hidden size, as in Llama 3.1 8B."""
    kv_heads, head_dim = draw(st.sampled_from([2, 3, 4, 6, 8, 32])), 2 * draw(st.integers(1, 64))
    return draw(configs()) | {
        "hidden_size": 4 * kv_heads * head_dim,
        "num_attention_heads": 4 * kv_heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_dim,
    }
