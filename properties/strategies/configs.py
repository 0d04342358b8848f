"""config.json dicts that transformers accepts, with the awkward cases drawn often."""

from collections.abc import Sequence

from hypothesis import strategies as st

from roofproof.properties.strategies.families import FAMILIES, MULTIMODAL
from roofproof.properties.strategies.keys import Drawn, Keys, Strategy, flags, omitted, with_keys

COMMON = ("llama", "mistral", "qwen2", "qwen3")
# Every layer of these has the same heads, so that a sequence can be split over them.
UNIFORM = (*COMMON, "gemma", "gemma2", "gemma3", "phi3", "olmo2", "phi", "mixtral", "gpt_oss")
EVERY_FAMILY = (*FAMILIES, *MULTIMODAL)
_BOOKKEEPING: Strategy = st.sampled_from(
    [
        {},
        {"torch_dtype": "bfloat16"},
        {"torch_dtype": "float32"},
        {"dtype": "float16"},
        {"use_cache": False},
        {"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True}},
    ]
)


@st.composite
def configs(draw: st.DrawFn, *families: str) -> Drawn:
    """Half are of the common families, since many calculators read no others."""
    any_family = st.sampled_from(COMMON) | st.sampled_from(EVERY_FAMILY)
    model_type = draw(st.sampled_from(families) if families else any_family)
    config: Drawn = {"model_type": model_type}
    if model_type in FAMILIES:
        return with_keys(draw, config, *FAMILIES[model_type]) | dict(draw(_BOOKKEEPING))
    text = draw(configs(*MULTIMODAL[model_type]))
    text.pop("quantization_config", None)
    if model_type in ("qwen2_vl", "qwen2_5_vl") and draw(st.booleans()):
        return text | config  # their older files are flat
    if model_type == "muse_spark":
        config["audio_config"] = {"out_hidden_size": text["hidden_size"]}
    return with_keys(draw, config | {"text_config": text}, {"tie_word_embeddings": flags})


@st.composite
def configs_of(draw: st.DrawFn, families: Sequence[str], overrides: Keys) -> Drawn:
    """With some keys drawn otherwise. The keys that depend on those follow them."""
    common = [family for family in families if family in COMMON]
    model_type = draw(st.sampled_from(common or families) | st.sampled_from(families))
    steps = (
        {key: drawn if drawn is omitted else overrides.get(key, drawn) for key, drawn in k.items()}
        for k in FAMILIES[model_type]
    )
    return with_keys(draw, {"model_type": model_type}, *steps)


@st.composite
def configs_with_four_queries_per_kv_head(draw: st.DrawFn) -> Drawn:
    """Heads × head size is also the hidden size, as in Llama 3.1 8B."""
    kv_heads, head_dim = draw(st.sampled_from([2, 3, 4, 6, 8, 32])), 2 * draw(st.integers(1, 64))
    return draw(configs(*COMMON)) | {
        "hidden_size": 4 * kv_heads * head_dim,
        "num_attention_heads": 4 * kv_heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_dim,
    }


def unquantized(config: Drawn) -> Drawn:
    kept = {
        k: v for k, v in config.items() if k not in ("quantization_config", "compression_config")
    }
    return kept | {key: unquantized(kept[key]) for key in ["text_config"] if kept.get(key)}
