"""The values that each key of a config may take. A family is a sequence of steps that add keys."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

Drawn = dict[str, Any]
Values = Sequence[Any]

OMITTED = object()  # a key with this value is taken out


class Key(NamedTuple):
    """`covering.py` builds a few configs for each family from the fields after `cases`."""

    cases: tuple[Values, ...]  # all that it may be, the simplest first
    on: Values  # never a family's default, and such that every other key has an effect too
    off: Values = ()  # for a switch, which hides or replaces something when it is off
    large: Values = ()
    unset: Values = ()  # omitted, and then null if that is allowed
    full: Values = ()  # as in a published model, where that is too slow for most configs


Keys = Mapping[str, Key | Callable[[Drawn], Key]]
"""Drawn in order. A function is given the config so far."""


def just(*values: object) -> Key:
    return Key((values,), values)


def numbers(on: Values, others: Values) -> Key:
    return Key((others, on), on)


def or_omitted(key: Key, *, or_null: bool = False) -> Key:
    unset = (OMITTED, None) if or_null else (OMITTED,)
    return key._replace(cases=(*key.cases, unset), unset=unset)


def replacing(values: Values, telling: Values = ()) -> Key:
    """A key that overrides others, such as a list of layers. Those count only while it is out."""
    return Key(((OMITTED,), values), (OMITTED,), off=telling or values, unset=(OMITTED,))


def widths(largest: int = 2**15) -> Key:
    """Small enough to read, or large enough to overflow 32 bits and round in a float."""
    large = range(largest // 4 + 1, largest, 2)
    return Key((range(1, 16), range(17, largest), large), range(5, 16, 2), large=large)


omitted = just(OMITTED)
flags = Key(((OMITTED,), (True,), (False,)), (True,), off=(False,), unset=(OMITTED,))
few = numbers((3, 5), (1, 2, 4))
kernel_sizes = or_omitted(numbers((2, 3, 5), (4,)))
sizes = or_omitted(widths())
# transformers keeps everything for a window of 1.
windows = Key((range(2, 41), (1024, 4096)), range(2, 16), large=range(1025, 2048))
# RoPE turns pairs, and some families turn only a quarter of a head.
head_sizes = Key(((8, 16, 24, 40), (64, 128)), (8, 16, 24, 40), large=(80, 96, 160))


def each_layer(*kinds: object) -> Callable[[Drawn], Key]:
    def lists(config: Drawn) -> Key:
        depth = config["num_hidden_layers"]
        every = [
            [*(each * depth)[:depth]] for each in itertools.product(kinds, repeat=min(depth, 4))
        ]
        # No period or threshold gives this: only the third layer of four is of the second kind.
        return replacing(every, [[kinds[index % 4 == 2] for index in range(depth)]])

    return lists


def some_layers(config: Drawn) -> Key:
    layers = range(min(4, config["num_hidden_layers"]))
    every = [[*each] for size in range(5) for each in itertools.combinations(layers, size)]
    return replacing(every, [[layer] for layer in layers[1:2]])


def shape(
    usual_kv_heads: int | None = None, *, nullable: str = "", whole_heads: bool = True
) -> Keys:
    """Llama's keys. `usual_kv_heads` is the family's default, which must divide the heads."""

    def kv_heads(config: Drawn) -> Key:
        heads = config["num_attention_heads"]
        divisors = [n for n in range(1, heads + 1) if heads % n == 0]
        grouped = [n for n in divisors[1:-1] if n != usual_kv_heads]
        key = Key((divisors, divisors), grouped or divisors)
        may_omit = heads % (usual_kv_heads or heads) == 0
        return or_omitted(key, or_null="num_key_value_heads" in nullable) if may_omit else key

    def hidden(config: Drawn) -> Key:
        heads = config["num_attention_heads"]
        small, usual, large = (
            [heads * n for n in v] for v in (*head_sizes.cases, head_sizes.large)
        )
        if whole_heads:
            return Key((small, usual), small, large=large)
        uneven = [size + heads // 2 for size in small]
        return Key((small, usual, uneven), small, large=[large[0] + 1])

    def head_dim(config: Drawn) -> Key:
        implied = config["hidden_size"] // config["num_attention_heads"]
        on, large = (
            [n for n in each if n != implied] for each in (head_sizes.on, head_sizes.large)
        )
        key = or_omitted(Key(head_sizes.cases, on, large=large), or_null="head_dim" in nullable)
        return key._replace(cases=(key.unset, *head_sizes.cases))

    return {
        # 64 heads can take any family's default KV heads.
        "num_attention_heads": Key(
            ((1, 2, 3, 4), (6, 7, 8, 12, 14), (16, 28, 32, 64)),
            on=(6, 12, 14),
            large=(24, 28, 40, 48),
            unset=(64,),
        ),
        "num_key_value_heads": kv_heads,
        "hidden_size": hidden,
        "head_dim": head_dim,
        "intermediate_size": sizes,
        "num_hidden_layers": Key((range(1, 5),), (2,), large=(3,)),
        "vocab_size": or_omitted(widths(2**18)),
        # Nothing depends on it, so it needs no config of its own.
        "tie_word_embeddings": flags._replace(off=(), large=(False,)),
    }


def without(*keys: str) -> Keys:
    return dict.fromkeys(keys, omitted)


def switches(*keys: str) -> Keys:
    return dict.fromkeys(keys, flags)


def renamed(**names: str) -> Keys:
    """Moves each usual key to a family's own spelling of it."""

    def value_of(usual: str) -> Callable[[Drawn], Key]:
        return lambda config: just(config.get(usual, OMITTED))

    return {**{own: value_of(usual) for usual, own in names.items()}, **without(*names)}


def experts(*spellings: str, per_token: str = "num_experts_per_tok") -> Keys:
    """One expert is as likely as many. Any one of the spellings gives their number."""

    def total(key: str) -> Callable[[Drawn], Key]:
        def values(config: Drawn) -> Key:
            least = config[per_token]
            number = Key(((least,), range(least, least + 4), (64,)), (6, 7), large=(72, 96))
            if config.keys() & set(spellings):
                return omitted
            either = number._replace(
                cases=(*number.cases, (OMITTED,), (OMITTED,), (OMITTED,)), large=(OMITTED,)
            )
            return number if key == spellings[-1] else either

        return values

    return {per_token: few, **{key: total(key) for key in spellings}}
