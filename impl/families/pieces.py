"""Building blocks that the families' readers share."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import TypeVar

from roofproof.impl.families.fields import Fields
from roofproof.impl.model import (
    Attention,
    Experts,
    FeedForward,
    Layer,
    Mixer,
    Mlp,
    Model,
    Role,
    Tensor,
    norms,
)
from roofproof.spec.arguments import show
from roofproof.spec.errors import BadInputError, NotCoveredError

FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
_OLDER_KINDS = {
    "attention": FULL,
    "mamba": LINEAR,
    "deepseek_sparse_attention": "indexed_attention",
}
_Part = TypeVar("_Part")
_Mixer = TypeVar("_Mixer", bound=Mixer)
_FeedForward = TypeVar("_FeedForward", bound=FeedForward)


def attention(config: Fields, bias_key: str = "attention_bias") -> Attention:
    bias = config.flag(bias_key)
    return Attention(*config.heads(), qkv_bias=bias, out_bias=bias)


def mlp(config: Fields, width_key: str = "intermediate_size", bias: bool = False) -> Mlp:
    return Mlp(config.size(width_key), bias)


def experts(config: Fields, expert: Mlp, per_token_key: str = "num_experts_per_tok") -> Experts:
    total, per_token = config.size("experts"), config.size(per_token_key)
    if per_token > total:
        raise BadInputError(f"{per_token_key} ({per_token}) is more than the {total} experts")
    return Experts(total, per_token, expert)


def by_layer(
    config: Fields, key: str, parts: Mapping[str, _Part], usual: Callable[[int], str]
) -> list[_Part]:
    """Each layer's part, by the kind that `key` lists for it, or else by `usual(index)`."""
    depth, kinds = config.depth(), config.get(key)
    if kinds is None:
        kinds = [usual(index) for index in range(depth)]
    if not isinstance(kinds, list) or len(kinds) != depth:
        raise BadInputError(f"{key} must list all {depth} layers, not {show(kinds)}")
    kinds = [_OLDER_KINDS.get(str(kind), str(kind)) for kind in kinds]
    for kind in kinds:
        if kind == SLIDING and kind not in parts:
            raise BadInputError(f"{key} has sliding layers, but no sliding_window is switched on")
        if kind not in parts:
            raise NotCoveredError(f"{show(kind)} in {key} is not covered")
    return [parts[kind] for kind in kinds]


def windowed(
    config: Fields, full: Attention, slides: Callable[[int], bool], *, switched_on: bool = True
) -> list[Attention]:
    """Each layer's attention, as `layer_types` lists them or else as `slides(index)` says."""
    window = config.optional_size("sliding_window") if switched_on else None
    parts = {FULL: full, SLIDING: full._replace(window=window)} if window else {FULL: full}
    return by_layer(
        config, "layer_types", parts, lambda i: SLIDING if window and slides(i) else FULL
    )


def all_but_every(period: int) -> Callable[[int], bool]:
    return lambda index: (index + 1) % period != 0


def decoder(
    config: Fields,
    mixers: Mixer | list[_Mixer],
    feed_forwards: FeedForward | list[_FeedForward],
    *,
    norms_per_layer: int = 2,
    norm_bias: bool = False,
) -> Model:
    """A list gives each layer its own part; anything else is the same in all."""
    others = norms(config.size("hidden_size"), norms_per_layer, bias=norm_bias)
    depth = config.depth()
    if isinstance(mixers, list) or isinstance(feed_forwards, list):
        each_mixer = mixers if isinstance(mixers, list) else [mixers] * depth
        each = feed_forwards if isinstance(feed_forwards, list) else [feed_forwards] * depth
        layers = [Layer(mixer, part, others) for mixer, part in zip(each_mixer, each, strict=True)]
    else:
        layers = [Layer(mixers, feed_forwards, others)] * depth
    return stack(config, layers, norm_bias=norm_bias)


def stack(config: Fields, layers: Sequence[Layer], *, norm_bias: bool = False) -> Model:
    """Puts an embedding before the layers, and a final norm and a head after them."""
    hidden, vocabulary = config.size("hidden_size"), config.size("vocab_size")
    head_copies = 0 if config.flag("tie_word_embeddings") else 1
    head = Tensor("lm_head", (vocabulary, hidden), Role.HEAD, head_copies)
    return Model(
        family=config.get("model_type"),
        hidden=hidden,
        vocabulary=vocabulary,
        before=(Tensor("embed_tokens", (vocabulary, hidden), Role.EMBEDDING),),
        runs=tuple((layer, len(list(run))) for layer, run in groupby(layers)),
        after=(*norms(hidden, bias=norm_bias), head),
        longest_context=config.optional_size("max_position_embeddings"),
    )


def with_head_bias(model: Model) -> Model:
    return model._replace(after=(Tensor("lm_head", (model.vocabulary,)), *model.after))
