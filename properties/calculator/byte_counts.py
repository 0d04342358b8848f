"""The field's conventions for the bytes that a pass moves, and the true figure under each."""

import functools
import math
from collections.abc import Callable
from enum import Enum
from typing import Any

from roofproof.contracts.calculator import Band
from roofproof.harness.errors import require
from roofproof.properties.calculator.conventions import Convention, Count, Figure, points
from roofproof.properties.calculator.flop_counts import (
    Biases,
    Norms,
    Router,
    adjustment,
    head_weights,
    pass_with_plain_keys,
)
from roofproof.properties.oracles.forward import ForwardPass
from roofproof.properties.oracles.models import unquantized
from roofproof.properties.oracles.work import SPARSE_ATTENTION, Pairing, Work
from roofproof.spec.questions import Config

_BYTES = 2  # of a weight or an activation
# Unfused, the norms, activation functions and attention between the matrices move that much again,
# and more.
_MOST_PASSES_OVER_ACTIVATIONS = 4


class Activations(Enum):
    NONE = "no activations"
    MOVED = "activations"


class Written(Enum):
    """What a prefill writes."""

    WHAT_IS_KEPT = "the cache that a prefill leaves"
    EVERY_TOKEN = "every token written, even outside a window"
    NOTHING = "no cache in a prefill"


class ReadBack(Enum):
    NO = "a prefill's cache moved once"
    YES = "a prefill's cache written and read back"


class Experts(Enum):
    """Those that a prefill reads."""

    OF_ONE_TOKEN = "one token's experts in a prefill"
    ALL = "every expert in a prefill"
    ALL_DIFFERENT = "as many experts as a prefill's tokens can pick"
    UNIFORM = "the experts that uniform routing touches"


class Rows(Enum):
    NONE = "no look-ups"
    LOOKED_UP = "the embedding's rows"


class State(Enum):
    READ = "a recurrent state read"
    READ_AND_WRITTEN = "a recurrent state read and written"


class Chunks(Enum):
    ATTENDED = "the current chunk read"
    HELD = "a chunked cache read whole"


class Sparse(Enum):
    ATTENDED = "sparse attention's top keys read"
    HELD = "a sparse cache read whole"


class Shared(Enum):
    BY_EACH_LAYER = "a shared cache read by each layer"
    ONCE = "a shared cache read once"


def held_keys(pairing: Pairing, tokens: int) -> int:
    return tokens if pairing.kind == SPARSE_ATTENTION else pairing.mask.most_keys


def traced(config: Config, tokens: int) -> ForwardPass:
    """A model from outside the families may have a cache of some other form."""
    real = pass_with_plain_keys(config, tokens)
    own = (each for each in real.work.pairings if not each.shares_a_cache)
    by_key = sum(each.bytes_per_key * held_keys(each, tokens) for each in own)
    require(
        by_key + real.work.state_bytes == real.cache_bytes_with_whole_windows,
        "its cache holds more than keys, values and recurrent states",
    )
    return real


def _cache_read(work: Work, convention: Convention) -> Band:
    """By the pass's last token. Its own key may be left out, or be both written and read."""
    read = one_token = 0
    for pairing in work.pairings:
        if pairing.shares_a_cache and Shared.ONCE in convention:
            continue
        keys = pairing.mask.last_keys
        whole = Sparse.HELD if pairing.kind == SPARSE_ATTENTION else Chunks.HELD
        if whole in convention:
            keys = held_keys(pairing, work.tokens)
        read += pairing.bytes_per_key * keys
        one_token += pairing.bytes_per_key
    read += work.state_bytes * (2 if State.READ_AND_WRITTEN in convention else 1)
    return Band(read - one_token, read + one_token)


def _cache_written(real: ForwardPass, convention: Convention) -> Band:
    if Written.NOTHING in convention:
        return Band(0, 0)
    work, times = real.work, 2 if ReadBack.YES in convention else 1
    if Written.WHAT_IS_KEPT in convention:
        return Band(times * real.cache_bytes, times * real.cache_bytes_with_whole_windows)
    per_token = sum(each.bytes_per_key for each in work.pairings if not each.shares_a_cache)
    written = times * (per_token * work.tokens + work.state_bytes)
    return Band(written, written)


def _beside_the_cache(work: Work, tokens: int, convention: Convention) -> Band:
    """The weights that one token uses, and the activations of that many tokens."""
    weights = work.weights
    least = work.matrix_flops_per_token // 2  # a product takes two FLOPs for each weight
    least += adjustment(weights, convention) + head_weights(weights, convention)
    most = least + weights.recurrent
    if Rows.LOOKED_UP in convention:
        least += tokens * weights.embedding_row
        most += tokens * (weights.embedding_row + weights.other_rows)
    if Activations.MOVED in convention:
        least += tokens * 2 * weights.embedding_row * work.layers  # each layer's input and output
        most += tokens * _MOST_PASSES_OVER_ACTIVATIONS * weights.edges
    return Band(_BYTES * least, _BYTES * most)


def _more_experts(work: Work, convention: Convention) -> Band:
    """Those that a prefill reads beside one token's."""
    weights = work.weights
    if not weights.experts or Experts.OF_ONE_TOKEN in convention:
        return Band(0, 0)
    own = weights.experts + (weights.expert_biases if Biases.ALL in convention else 0)
    every = own * weights.stored_experts // weights.experts
    least = most = every
    if Experts.ALL_DIFFERENT in convention:
        least = most = min(every, work.tokens * own)
    elif Experts.UNIFORM in convention:
        expected = every * (1 - (1 - own / every) ** work.tokens)
        least, most = math.floor(expected) - 1, math.ceil(expected) + 1
    return Band(_BYTES * (least - own), _BYTES * (most - own))


def _total(*parts: Band) -> Band:
    return Band(sum(part.least for part in parts), sum(part.most for part in parts))


def prefill_bytes(real: ForwardPass, convention: Convention) -> Band:
    return _total(
        _beside_the_cache(real.work, real.work.tokens, convention),
        _more_experts(real.work, convention),
        _cache_written(real, convention),
    )


def decode_bytes(work: Work, convention: Convention) -> Band:
    return _total(_beside_the_cache(work, 1, convention), _cache_read(work, convention))


def _count_a_prefill(config: Config, tokens: int) -> Count:
    return functools.partial(prefill_bytes, traced(config, tokens))


def _count_a_decode_step(config: Config, tokens: int) -> Count:
    return functools.partial(decode_bytes, traced(config, tokens + 1).work)


def _timed(name: str, pass_times: Callable[..., Any], config: Config, tokens: int) -> float:
    moved: float = pass_times(unquantized(config), gpu="h100", prompt=tokens)[name]["bytes"]
    return moved


_CHOICES = points(
    Activations,
    dict.fromkeys([Norms.ALL, *Norms]),  # a pass does read them, though they are in no product
    [Biases.ALL, Biases.NONE],
    Router,
    Rows,
    Written,
    ReadBack,
    Experts,
    State,
    Chunks,
    Sparse,
    Shared,
)
_BYTES_OF_A_PASS = Figure(
    "pass_times",
    "the prefill's bytes",
    _CHOICES,
    functools.partial(_timed, "prefill"),
    _count_a_prefill,
    source="transformers' tensors take",
)
DECODE_BYTES = _BYTES_OF_A_PASS._replace(
    name="the decode's bytes",
    ask=functools.partial(_timed, "decode"),
    truth=_count_a_decode_step,
    tokens_ahead=1,
)
# A long prompt touches every expert, however they are counted.
PREFILL_BYTES = _BYTES_OF_A_PASS._replace(probe_lengths=(*_BYTES_OF_A_PASS.probe_lengths, 1, 2))
BOTH_PASSES = (DECODE_BYTES, PREFILL_BYTES)
