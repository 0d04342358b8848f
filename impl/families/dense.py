"""Dense decoders that are built like Llama."""

from roofproof.impl.families.fields import Fields
from roofproof.impl.families.pieces import all_but_every, attention, decoder, mlp, stack, windowed
from roofproof.impl.families.registry import Defaults, Sizes, family
from roofproof.impl.model import FUSED_GATE, Attention, Layer, Model, Tensor, norms
from roofproof.impl.model.mixers import KvSource, QkNorm

QWEN_WINDOWS: Defaults = {"sliding_window": 4096, "max_window_layers": 28, "layer_types": None}
_QWEN_VL_WINDOWS: Defaults = QWEN_WINDOWS | {"max_window_layers": 80}


@family("llama", Sizes(vocab=32000, hidden=4096, mlp=11008, layers=32, heads=32), also="granite")
def llama(config: Fields) -> Model:
    return decoder(config, attention(config), mlp(config, bias=config.flag("mlp_bias")))


@family(
    "mistral",
    Sizes(vocab=32000, hidden=4096, mlp=14336, layers=32, heads=32, kv_heads=8),
    also="ministral",
    sliding_window=4096,
    layer_types=None,
)
@family(
    "ministral3",
    Sizes(vocab=131072, hidden=4096, mlp=14336, layers=34, heads=32, kv_heads=8, head_dim=128),
    sliding_window=None,
)
def mistral(config: Fields) -> Model:
    mixers = windowed(config, Attention(*config.heads()), lambda index: True)
    return decoder(config, mixers, mlp(config))


@family(
    "qwen2",
    Sizes(vocab=151936, hidden=4096, mlp=22016, layers=32, heads=32, kv_heads=32),
    **QWEN_WINDOWS,
)
def qwen2(config: Fields) -> Model:
    return _qwen(config, Attention(*config.heads(), qkv_bias=True))


@family(
    "qwen2_vl_text",
    Sizes(vocab=152064, hidden=8192, mlp=29568, layers=80, heads=64, kv_heads=8),
    also="qwen2_5_vl_text",
    **_QWEN_VL_WINDOWS,
)
def qwen2_vl(config: Fields) -> Model:
    return qwen2(config.changed(head_dim=None))


@family(
    "qwen3",
    Sizes(vocab=151936, hidden=4096, mlp=22016, layers=32, heads=32, kv_heads=32, head_dim=128),
    **QWEN_WINDOWS,
)
def qwen3(config: Fields) -> Model:
    return _qwen(config, attention(config)._replace(qk_norm=QkNorm.PER_HEAD))


@family(
    "qwen3_vl_text",
    Sizes(vocab=151936, hidden=4096, mlp=22016, layers=32, heads=32, kv_heads=32, head_dim=128),
)
def qwen3_vl(config: Fields) -> Model:
    return decoder(config, attention(config)._replace(qk_norm=QkNorm.PER_HEAD), mlp(config))


def _qwen(config: Fields, full: Attention) -> Model:
    mixers = windowed(
        config,
        full,
        lambda index: index >= config.size("max_window_layers", minimum=0),
        switched_on=config.optional_flag("use_sliding_window"),
    )
    return decoder(config, mixers, mlp(config))


@family("olmo2", Sizes(vocab=50304, hidden=4096, mlp=11008, layers=32, heads=32))
def olmo2(config: Fields) -> Model:
    return decoder(config, attention(config)._replace(qk_norm=QkNorm.ALL_HEADS), mlp(config))


@family("phi3", Sizes(vocab=32064, hidden=3072, mlp=8192, layers=32, heads=32), sliding_window=None)
def phi3(config: Fields) -> Model:
    window = config.optional_size("sliding_window")
    mixer = Attention(*config.heads(), window=window, fused_qkv="qkv_proj")
    return decoder(config, mixer, mlp(config)._replace(names=FUSED_GATE))


@family(
    "cohere2",
    Sizes(vocab=256000, hidden=8192, mlp=22528, layers=40, heads=64),
    tie_word_embeddings=True,
    sliding_window=4096,
    sliding_window_pattern=4,
    layer_types=None,
)
def cohere2(config: Fields) -> Model:
    mixers = windowed(config, attention(config), lambda index: sliding_by_period(config, index))
    return decoder(config, mixers, mlp(config), norms_per_layer=1)


def sliding_by_period(config: Fields, index: int) -> bool:
    return all_but_every(config.size("sliding_window_pattern"))(index)


@family(
    "mllama_text_model",
    Sizes(vocab=128256, hidden=4096, mlp=14336, layers=40, heads=32, kv_heads=8),
    cross_attention_layers=None,
)
def mllama(config: Fields) -> Model:
    hidden, own = config.size("hidden_size"), Attention(*config.changed(head_dim=None).heads())
    crossing = own._replace(qk_norm=QkNorm.PER_HEAD, kv=KvSource.IMAGE)
    text = Layer(own, mlp(config), norms(hidden, 2))
    image = Layer(crossing, mlp(config), (*norms(hidden, 2), Tensor("gates", (2,))), False)
    listed = config.get("cross_attention_layers") is not None
    crossed = config.indices("cross_attention_layers") if listed else range(3, 39, 5)
    layers = [image if index in crossed else text for index in range(config.depth())]
    model = stack(config.changed(tie_word_embeddings=False), layers)
    with_special_tokens = model.before[0]._replace(shape=(model.vocabulary + 8, hidden))
    return model._replace(before=(with_special_tokens,))
