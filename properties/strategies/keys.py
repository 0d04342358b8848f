"""Strategies for the keys of a config. A family is a sequence of steps that each add some."""

from collections.abc import Callable, Mapping
from typing import Any

from hypothesis import strategies as st

Drawn = dict[str, Any]
Strategy = st.SearchStrategy[Any]
Keys = Mapping[str, Strategy | Callable[[Drawn], Strategy]]
"""Drawn in order. A function is given the config so far. A key drawn as OMITTED is taken out."""

OMITTED = object()
omitted = st.just(OMITTED)
flags = st.sampled_from([OMITTED, True, False])
few = st.integers(1, 4)
windows = st.integers(2, 40) | st.just(4096)  # transformers keeps everything for a window of 1
# RoPE turns pairs, and some families turn only a quarter of a head.
head_sizes = st.sampled_from([8, 16, 24, 40, 64, 128])


def rarely(rare: Strategy, usual: Strategy, one_in: int = 6) -> Strategy:
    return st.sampled_from([usual] * (one_in - 1) + [rare]).flatmap(lambda chosen: chosen)


def or_omitted(given: Strategy) -> Strategy:
    return rarely(omitted, given)


def widths(largest: int = 2**15) -> Strategy:
    """Small enough to read, or large enough to overflow 32 bits and round in a float."""
    return st.integers(1, 16) | st.integers(17, largest)


sizes = or_omitted(widths())


def with_keys(draw: st.DrawFn, config: Drawn, *steps: Keys) -> Drawn:
    config = dict(config)
    for key, strategy in (item for keys in steps for item in keys.items()):
        config[key] = draw(
            strategy if isinstance(strategy, st.SearchStrategy) else strategy(config)
        )
        if config[key] is OMITTED:
            del config[key]
    return config


def each_layer(*kinds: object) -> Callable[[Drawn], Strategy]:
    def lists(config: Drawn) -> Strategy:
        depth = config["num_hidden_layers"]
        return omitted | st.lists(st.sampled_from(kinds), min_size=depth, max_size=depth)

    return lists


def some_layers(config: Drawn) -> Strategy:
    return omitted | st.lists(st.integers(0, config["num_hidden_layers"] - 1), unique=True)


def shape(
    usual_kv_heads: int | None = None, *, nullable: str = "", whole_heads: bool = True
) -> Keys:
    """Llama's keys. `usual_kv_heads` is the family's default, which must divide the heads."""

    def unset(key: str) -> Strategy:
        return st.sampled_from([OMITTED, None]) if key in nullable else omitted

    def kv_heads(config: Drawn) -> Strategy:
        heads = config["num_attention_heads"]
        given = st.sampled_from([n for n in range(1, heads + 1) if heads % n == 0])
        may_omit = heads % (usual_kv_heads or heads) == 0
        return rarely(unset("num_key_value_heads"), given, 4) if may_omit else given

    def hidden(config: Drawn) -> Strategy:
        heads = config["num_attention_heads"]
        spare = st.just(0) if whole_heads else rarely(st.integers(0, heads - 1), st.just(0))
        return st.builds(lambda size, more: heads * size + more, head_sizes, spare)

    return {
        "num_attention_heads": st.sampled_from([1, 2, 3, 4, 6, 7, 8, 12, 14, 16, 28, 32, 64]),
        "num_key_value_heads": kv_heads,
        "hidden_size": hidden,
        "head_dim": unset("head_dim") | head_sizes,
        "intermediate_size": sizes,
        "num_hidden_layers": few,
        "vocab_size": or_omitted(widths(2**18)),
        "tie_word_embeddings": flags,
    }


def without(*keys: str) -> Keys:
    return dict.fromkeys(keys, omitted)


def switches(*keys: str) -> Keys:
    return dict.fromkeys(keys, flags)


def renamed(**names: str) -> Keys:
    """Moves each usual key to a family's own spelling of it."""

    def value_of(usual: str) -> Callable[[Drawn], Strategy]:
        return lambda config: st.just(config.get(usual, OMITTED))

    return {**{own: value_of(usual) for usual, own in names.items()}, **without(*names)}


def experts(*spellings: str, per_token: str = "num_experts_per_tok") -> Keys:
    """One expert is as likely as many. Any one of the spellings gives their number."""

    def total(key: str) -> Callable[[Drawn], Strategy]:
        def drawn(config: Drawn) -> Strategy:
            least = config[per_token]
            number = st.just(least) | st.integers(least, least + 3) | st.just(64)
            if config.keys() & set(spellings):
                return omitted
            return number if key == spellings[-1] else number | omitted

        return drawn

    return {per_token: few, **{key: total(key) for key in spellings}}
