"""The four generations of Gemma."""

from roofproof.impl.families.dense import sliding_by_period
from roofproof.impl.families.fields import Fields, as_object
from roofproof.impl.families.pieces import (
    all_but_every,
    attention,
    decoder,
    experts,
    mlp,
    stack,
    windowed,
)
from roofproof.impl.families.registry import Defaults, Sizes, family
from roofproof.impl.model import (
    Attention,
    Cut,
    FeedForward,
    Layer,
    Model,
    Role,
    Tensor,
    linear,
    norms,
)
from roofproof.impl.model.mixers import KvSource, QkNorm
from roofproof.spec.arguments import show
from roofproof.spec.errors import NotCoveredError

_USUAL: Defaults = {"tie_word_embeddings": True, "sliding_window": 4096, "layer_types": None}


@family(
    "gemma",
    Sizes(vocab=256000, hidden=3072, mlp=24576, layers=28, heads=16, kv_heads=16, head_dim=256),
    tie_word_embeddings=True,
)
def gemma(config: Fields) -> Model:
    return decoder(config, attention(config), mlp(config))


@family(
    "gemma2",
    Sizes(vocab=256000, hidden=2304, mlp=9216, layers=26, heads=8, kv_heads=4, head_dim=256),
    **_USUAL,
)
def gemma2(config: Fields) -> Model:
    mixers = windowed(config, attention(config), all_but_every(2))
    return decoder(config, mixers, mlp(config), norms_per_layer=4)


@family(
    "gemma3_text",
    Sizes(vocab=262208, hidden=2304, mlp=9216, layers=26, heads=8, kv_heads=4, head_dim=256),
    **_USUAL,
    sliding_window_pattern=6,
    max_position_embeddings=131072,
)
def gemma3(config: Fields) -> Model:
    full = attention(config)._replace(qk_norm=QkNorm.PER_HEAD)
    mixers = windowed(config, full, lambda index: sliding_by_period(config, index))
    return decoder(config, mixers, mlp(config), norms_per_layer=4)


@family(
    "gemma4_text",
    Sizes(vocab=262144, hidden=2304, mlp=9216, layers=30, heads=8, kv_heads=4, head_dim=256),
    spellings="num_experts",
    tie_word_embeddings=True,
    sliding_window=512,
    layer_types=None,
    global_head_dim=512,
    max_position_embeddings=131072,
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
    others = norms(hidden, 5 if own_width else 4)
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
    embedding = (config.size("vocab_size_per_layer_input"), depth * own_width)
    per_layer = (
        Tensor("embed_tokens_per_layer", embedding, Role.LOOKUP, cut=Cut.OUTPUTS),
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
    own_kv = KvSource.KEYS_AS_VALUES if keys_as_values else KvSource.OWN
    return attention(config.changed(**overrides))._replace(
        window=window,
        qk_norm=QkNorm.PER_HEAD,
        kv=KvSource.EARLIER_LAYER if shares else own_kv,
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
