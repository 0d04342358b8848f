"""The four generations of Gemma."""

from roofproof.impl.families.dense import sliding_by_period
from roofproof.impl.families.pieces import (
    all_but_every,
    attention,
    decoder,
    experts,
    mlp,
    stack,
    windowed,
)
from roofproof.impl.families.registry import Defaults, family
from roofproof.impl.feed_forward import FeedForward
from roofproof.impl.fields import Fields, as_object
from roofproof.impl.mixers import Attention
from roofproof.impl.model import Layer, Model
from roofproof.impl.tensors import Role, Tensor, linear, norms
from roofproof.spec.arguments import show
from roofproof.spec.calculator import NotCoveredError

_USUAL: Defaults = {"tie_word_embeddings": True, "sliding_window": 4096, "layer_types": None}


@family("gemma", (256000, 3072, 24576, 28, 16, 16, 256), tie_word_embeddings=True)
def gemma(config: Fields) -> Model:
    return decoder(config, attention(config), mlp(config))


@family("gemma2", (256000, 2304, 9216, 26, 8, 4, 256), **_USUAL)
def gemma2(config: Fields) -> Model:
    mixers = windowed(config, attention(config), all_but_every(2))
    return decoder(config, mixers, mlp(config), norms_a_layer=4)


@family("gemma3_text", (262208, 2304, 9216, 26, 8, 4, 256), **_USUAL, sliding_window_pattern=6)
def gemma3(config: Fields) -> Model:
    full = attention(config)._replace(qk_norm="head")
    mixers = windowed(config, full, lambda index: sliding_by_period(config, index))
    return decoder(config, mixers, mlp(config), norms_a_layer=4)


@family(
    "gemma4_text",
    (262144, 2304, 9216, 30, 8, 4, 256),
    "num_experts",
    **_USUAL | {"sliding_window": 512},
    global_head_dim=512,
    num_kv_shared_layers=0,
    vocab_size_per_layer_input=262144,
    hidden_size_per_layer_input=256,
    per_layer_config=None,
    use_bidirectional_attention=None,
)
def gemma4(config: Fields) -> Model:
    if config.get("use_bidirectional_attention") not in (None, "vision"):
        raise NotCoveredError("use_bidirectional_attention is not covered, other than for vision")
    hidden, depth = config.size("hidden_size"), config.depth()
    windows = [mixer.window for mixer in windowed(config, attention(config), all_but_every(6))]
    windows[-1] = None  # transformers insists that the last layer is a full one
    first_sharing = depth - config.size("num_kv_shared_layers", minimum=0)
    if set(windows[: max(0, first_sharing)]) != set(windows):
        raise NotCoveredError("num_kv_shared_layers leaves some layers with no cache to share")

    # Each layer also gets a small embedding of its own for every token.
    own_width = config.size("hidden_size_per_layer_input", minimum=0)
    others = norms(hidden, 4 + bool(own_width))
    if own_width:
        others += (*linear("per_layer_input_gate", hidden, own_width),)
        others += (*linear("per_layer_projection", own_width, hidden),)
    if config.flag("enable_moe_block"):
        others += (*norms(hidden, 4), Tensor("router", (config.size("experts"),)))

    layers = []
    for index, window in enumerate(windows):
        shares = index >= first_sharing
        mixer = _gemma4_attention(config, index, window, shares)
        layers.append(Layer(mixer, _gemma4_feed_forward(config, shares), others))
    model = stack(config, layers)
    if not own_width:
        return model
    table = (config.size("vocab_size_per_layer_input"), depth * own_width)
    per_layer = (
        Tensor("embed_tokens_per_layer", table, Role.LOOKUP),
        *linear("per_layer_model_projection", hidden, depth * own_width),
        *norms(own_width),
    )
    return model._replace(before=model.before + per_layer)


def _gemma4_attention(config: Fields, index: int, window: int | None, shares: bool) -> Attention:
    keys_as_values = config.flag("attention_k_eq_v") and not window
    overrides: dict[str, object] = {}
    if "per_layer_config" in config.given:
        listed = as_object("per_layer_config", config.get("per_layer_config") or {})
        own = [v for key, v in listed.items() if str(key).lstrip("0") == str(index).lstrip("0")]
        overrides = dict(as_object("each of per_layer_config", own[0])) if own else {}
        for key in overrides.keys() - {"head_dim", "num_key_value_heads"}:
            raise NotCoveredError(f"{show(key)} in per_layer_config is not covered")
    elif not window:
        overrides = {"head_dim": config.size("global_head_dim")}
        if keys_as_values and (kv_heads := config.optional_size("num_global_key_value_heads")):
            overrides["num_key_value_heads"] = kv_heads
    return attention(config.changed(**overrides))._replace(
        window=window,
        qk_norm="head",
        kv="an earlier layer's" if shares else "keys as values" if keys_as_values else "own",
    )


def _gemma4_feed_forward(config: Fields, shares: bool) -> FeedForward:
    dense = mlp(config)
    if shares and config.flag("use_double_wide_mlp"):
        dense = dense._replace(width=2 * dense.width)
    if not config.flag("enable_moe_block"):
        return dense
    return experts(config, mlp(config, "moe_intermediate_size"), "top_k_experts")._replace(
        shared=dense, adapts_router=True, paths=("router.proj", "experts", "mlp")
    )
