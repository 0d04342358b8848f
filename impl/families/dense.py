"""Dense decoders in Llama's mould."""

from roofproof.impl.families.pieces import (
    all_but_every,
    attention,
    decoder,
    mlp,
    stack,
    windowed,
)
from roofproof.impl.families.registry import Defaults, family
from roofproof.impl.feed_forward import FUSED_GATE
from roofproof.impl.fields import Fields
from roofproof.impl.mixers import Attention
from roofproof.impl.model import Layer, Model
from roofproof.impl.tensors import Tensor, norms

QWEN_WINDOWS: Defaults = {"sliding_window": 4096, "max_window_layers": 28, "layer_types": None}
_QWEN_VL_WINDOWS: Defaults = QWEN_WINDOWS | {"max_window_layers": 80}


@family("llama", (32000, 4096, 11008, 32, 32))
@family("granite", (32000, 4096, 11008, 32, 32))
def llama(config: Fields) -> Model:
    return decoder(config, attention(config), mlp(config, bias=config.flag("mlp_bias")))


@family("mistral", (32000, 4096, 14336, 32, 32, 8), sliding_window=4096, layer_types=None)
@family("ministral", (32000, 4096, 14336, 32, 32, 8), sliding_window=4096, layer_types=None)
@family("ministral3", (131072, 4096, 14336, 34, 32, 8, 128), sliding_window=None)
def mistral(config: Fields) -> Model:
    mixers = windowed(config, Attention(*config.heads()), lambda index: True)
    return decoder(config, mixers, mlp(config))


@family("qwen2", (151936, 4096, 22016, 32, 32, 32), **QWEN_WINDOWS)
def qwen2(config: Fields) -> Model:
    return _qwen(config, Attention(*config.heads(), qkv_bias=True))


@family("qwen2_vl_text", (152064, 8192, 29568, 80, 64, 8), **_QWEN_VL_WINDOWS)
@family("qwen2_5_vl_text", (152064, 8192, 29568, 80, 64, 8), **_QWEN_VL_WINDOWS)
def qwen2_vl(config: Fields) -> Model:
    return qwen2(config.changed(head_dim=None))


@family("qwen3", (151936, 4096, 22016, 32, 32, 32, 128), **QWEN_WINDOWS)
def qwen3(config: Fields) -> Model:
    return _qwen(config, attention(config)._replace(qk_norm="head"))


@family("qwen3_vl_text", (151936, 4096, 22016, 32, 32, 32, 128))
def qwen3_vl(config: Fields) -> Model:
    return decoder(config, attention(config)._replace(qk_norm="head"), mlp(config))


def _qwen(config: Fields, full: Attention) -> Model:
    mixers = windowed(
        config,
        full,
        lambda index: index >= config.size("max_window_layers", minimum=0),
        switched_on=config.optional_flag("use_sliding_window"),
    )
    return decoder(config, mixers, mlp(config))


@family("olmo2", (50304, 4096, 11008, 32, 32))
def olmo2(config: Fields) -> Model:
    return decoder(config, attention(config)._replace(qk_norm="all heads"), mlp(config))


@family("phi3", (32064, 3072, 8192, 32, 32), sliding_window=None)
def phi3(config: Fields) -> Model:
    window = config.optional_size("sliding_window")
    mixer = Attention(*config.heads(), window=window, fused_qkv="qkv_proj")
    return decoder(config, mixer, mlp(config)._replace(names=FUSED_GATE))


@family(
    "cohere2",
    (256000, 8192, 22528, 40, 64),
    tie_word_embeddings=True,
    sliding_window=4096,
    sliding_window_pattern=4,
    layer_types=None,
)
def cohere2(config: Fields) -> Model:
    mixers = windowed(config, attention(config), lambda index: sliding_by_period(config, index))
    return decoder(config, mixers, mlp(config), norms_a_layer=1)


def sliding_by_period(config: Fields, index: int) -> bool:
    return all_but_every(config.size("sliding_window_pattern"))(index)


@family(
    "mllama_text_model",
    (128256, 4096, 14336, 40, 32, 8),
    cross_attention_layers=None,
)
def mllama(config: Fields) -> Model:
    hidden, own = config.size("hidden_size"), Attention(*config.changed(head_dim=None).heads())
    crossing = own._replace(qk_norm="head", kv="an image's")
    text = Layer(own, mlp(config), norms(hidden, 2))
    image = Layer(crossing, mlp(config), (*norms(hidden, 2), Tensor("gates", (2,))), False)
    listed = config.get("cross_attention_layers") is not None
    crossed = config.indices("cross_attention_layers") if listed else range(3, 39, 5)
    layers = [image if index in crossed else text for index in range(config.depth())]
    model = stack(config.changed(tie_word_embeddings=False), layers)
    with_special_tokens = model.before[0]._replace(shape=(model.vocabulary + 8, hidden))
    return model._replace(before=(with_special_tokens,))
