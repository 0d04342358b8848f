"""Dense decoders in Llama's mould."""

from roofproof.impl.families.reading import decoder, family, refuse, windowed
from roofproof.impl.fields import Fields
from roofproof.impl.model import Attention, Layer, Mlp, Model

_7B = {"hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32}
_MISTRAL = {"intermediate_size": 14336, "num_key_value_heads": 8, "sliding_window": 4096}
_QWEN = {
    "vocab_size": 151936,
    "intermediate_size": 22016,
    "num_key_value_heads": 32,
    "sliding_window": 4096,
    "max_window_layers": 28,
}


@family("llama", **_7B, vocab_size=32000, intermediate_size=11008)
def llama(config: Fields) -> Model:
    refuse(config, "sliding_window", "layer_types")
    bias = config.flag("attention_bias")
    attention = Attention(*config.heads(), qkv_bias=bias, out_bias=bias)
    mlp = Mlp(config.size("intermediate_size"), config.flag("mlp_bias"))
    return decoder(config, [Layer(attention, mlp)] * config.depth())


@family("mistral", **_7B, **_MISTRAL, vocab_size=32000)
def mistral(config: Fields) -> Model:
    window = config.optional_size("sliding_window")
    mlp = Mlp(config.size("intermediate_size"))
    mixers = windowed(config, Attention(*config.heads()), window, lambda index: True)
    return decoder(config, [Layer(mixer, mlp) for mixer in mixers])


@family("qwen2", **_7B, **_QWEN)
def qwen2(config: Fields) -> Model:
    return _qwen(config, Attention(*config.heads(), qkv_bias=True))


@family("qwen3", **_7B, **_QWEN, head_dim=128)
def qwen3(config: Fields) -> Model:
    bias = config.flag("attention_bias")
    return _qwen(config, Attention(*config.heads(), qkv_bias=bias, out_bias=bias, head_norms=True))


def _qwen(config: Fields, attention: Attention) -> Model:
    window = config.optional_size("sliding_window") if config.flag("use_sliding_window") else None
    mixers = windowed(
        config, attention, window, lambda i: i >= config.size("max_window_layers", minimum=0)
    )
    mlp = Mlp(config.size("intermediate_size"))
    return decoder(config, [Layer(mixer, mlp) for mixer in mixers])
