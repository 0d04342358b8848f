"""The field's conventions for counting FLOPs, and the true figure under each.

A choice is here because sound formulas make it. What their makers have fixed as a bug is not: the
embedding as a product, a prefill's head on every token, or a window that is halved or ignored.
"""

import functools
from collections.abc import Callable
from enum import Enum
from fractions import Fraction
from typing import Any

from roofproof.contracts.calculator import Band
from roofproof.harness.errors import require
from roofproof.properties import oracles
from roofproof.properties.calculator.conventions import Convention, Count, Figure, points
from roofproof.properties.oracles.flops import Mask
from roofproof.properties.oracles.forward import ForwardPass
from roofproof.properties.oracles.work import INDEXER, SPARSE_ATTENTION, Pairing, Weights, Work
from roofproof.spec.questions import Config

# For one token and one entry of a recurrent state. Formulas leave the recurrence out, or count 4 to
# 9 for the scan, and a chunked algorithm takes up to about this.
MOST_RECURRENCE_FLOPS = 12
_LAYERS_WITH_PLAIN_KEYS = {
    "full_attention",
    "sliding_attention",
    "chunked_attention",
    "linear_attention",
    "hybrid",
    "conv",
    "mlp",
    "moe",
}


class Pairs(Enum):
    EXACT = "T(T+1)/2 pairs"
    HALF_SQUARE = "T²/2 pairs"  # and T·W − W²/2 in a window
    HALF_SQUARE_EXACT_WINDOW = "T²/2 pairs but exact windows"
    SQUARE = "no causal halving"  # min(T, W) keys for each query
    SQUARE_CHUNKS = "no causal halving within each chunk"


HALVED = (Pairs.EXACT, Pairs.HALF_SQUARE, Pairs.HALF_SQUARE_EXACT_WINDOW)
UNHALVED = (Pairs.SQUARE, Pairs.SQUARE_CHUNKS)


class Keys(Enum):
    """Those that a new token attends after T others."""

    WITH_ITS_OWN = "a new token's own key"  # min(T + 1, W)
    AS_THE_LAST_TOKEN = "as many keys as cached tokens"  # min(T, W)
    WITHOUT_ITS_OWN = "all but a new token's own key"  # min(T, W − 1)


class Norms(Enum):
    NONE = "no norms"
    ALL = "the norms' weights"
    LATENT = "only latent attention's norms"
    BUT_THE_LAYERS = "only attention's norms and the final one"
    BUT_ATTENTIONS = "all norms but attention's"
    LAYERS = "only the layers' own norms"


class Biases(Enum):
    NONE = "no biases"
    ALL = "the biases"


class Router(Enum):
    ALL = "the router"
    NONE = "no router"
    NO_SHARED_GATE = "no gate on the shared expert"


class Latent(Enum):
    EXPANDED = "latent attention expanded"
    ABSORBED = "latent attention absorbed"


class SparseLatent(Enum):
    """Engines run sparse attention absorbed even in a prefill."""

    EXPANDED = "sparse attention expanded"
    ABSORBED = "sparse attention absorbed"


class Backward(Enum):
    """Attention's backward pass."""

    TWICE = "attention's backward pass at twice its forward one"
    FLASH = "attention's backward pass at 2.5 times its forward one"  # it makes the scores again


class Indexer(Enum):
    TRAINED = "the indexer trained"
    FROZEN = "no backward pass through the indexer"  # as in transformers


class SharingLayers(Enum):
    LAST_TOKEN = "cache-sharing layers on the last token only"
    EVERY_TOKEN = "cache-sharing layers on every token"


def adjustment(weights: Weights, convention: Convention) -> int:
    """The weights that it counts for one token, less those in the layers' matrices."""
    norms = {
        Norms.NONE: 0,
        Norms.ALL: (
            weights.layer_norms
            + weights.final_norm
            + weights.latent_norms
            + weights.attention_norms
        ),
        Norms.LATENT: weights.latent_norms,
        Norms.BUT_THE_LAYERS: weights.final_norm + weights.latent_norms + weights.attention_norms,
        Norms.BUT_ATTENTIONS: weights.layer_norms + weights.final_norm,
        Norms.LAYERS: weights.layer_norms,
    }
    counted = next(number for choice, number in norms.items() if choice in convention)
    if Biases.ALL in convention:
        counted += weights.biases + weights.expert_biases
        if Router.NONE not in convention:
            counted += weights.router_bias
    if Router.NONE in convention:
        counted -= weights.router
    if Router.ALL not in convention:
        counted -= weights.shared_expert_gate
    return counted


def head_weights(weights: Weights, convention: Convention) -> int:
    return weights.head + (weights.head_bias if Biases.ALL in convention else 0)


def _recurrence(work: Work) -> int:
    """The most that one token's may take, with the layers' convolutions and other vectors."""
    return MOST_RECURRENCE_FLOPS * work.state_entries + 2 * work.weights.recurrent


def _flops_per_pair(pairing: Pairing, convention: Convention) -> int:
    absorbed = SparseLatent.ABSORBED if pairing.kind == SPARSE_ATTENTION else Latent.ABSORBED
    return pairing.absorbed_flops_per_pair if absorbed in convention else pairing.flops_per_pair


def _pairs(mask: Mask, tokens: int, convention: Convention) -> Band:
    """Half of an odd square may be rounded either way."""
    if Pairs.SQUARE_CHUNKS in convention and mask.is_chunked:
        squares = 2 * mask.pairs - tokens
        return Band(squares, squares)
    if not convention.isdisjoint(UNHALVED):
        return Band(mask.queries * mask.most_keys, mask.queries * mask.most_keys)
    is_exact = Pairs.EXACT in convention or mask.queries < tokens
    if is_exact or (Pairs.HALF_SQUARE_EXACT_WINDOW in convention and mask.most_keys < tokens):
        return Band(mask.pairs, mask.pairs)
    diagonal = tokens if mask.is_chunked else mask.most_keys  # of the mask's triangles
    return Band(mask.pairs - (diagonal + 1) // 2, mask.pairs - diagonal // 2)


def _attention(work: Work, pairing: Pairing, convention: Convention) -> Band:
    pairs, each = (
        _pairs(pairing.mask, work.tokens, convention),
        _flops_per_pair(pairing, convention),
    )
    return Band(each * pairs.least, each * pairs.most)


def prefill_flops(whole: Work, shortened: Work, convention: Convention) -> Band:
    """In the `shortened` pass, only the last token goes through the layers that share a cache."""
    work = whole if SharingLayers.EVERY_TOKEN in convention else shortened
    least: float = work.matrix_flops + 2 * work.tokens * adjustment(work.weights, convention)
    least += 2 * head_weights(work.weights, convention)
    most = least + work.tokens * _recurrence(work)
    for pairing in work.pairings:
        attention = _attention(work, pairing, convention)
        least, most = least + attention.least, most + attention.most
    return Band(least, most)


def training_flops(work: Work, convention: Convention) -> Band:
    """Each product's backward pass is two more of its size."""
    tokens, weights = work.tokens, work.weights
    indexer_passes = 1 if Indexer.FROZEN in convention else 3
    attention_passes = Fraction(7, 2) if Backward.FLASH in convention else 3
    per_token = 2 * (adjustment(weights, convention) + head_weights(weights, convention))
    least = 3 * (work.matrix_flops + tokens * per_token)
    least -= (3 - indexer_passes) * tokens * 2 * weights.indexer
    most = least + 3 * tokens * _recurrence(work)
    for pairing in work.pairings:
        passes = indexer_passes if pairing.kind == INDEXER else attention_passes
        attention = _attention(work, pairing, convention)
        least += int(passes * attention.least)
        most += int(passes * attention.most)
    # Trainers count whole FLOPs per token, and a window's mean number of keys is a fraction.
    return Band(least // tokens * tokens, -(-most // tokens) * tokens)


def decode_flops(work: Work, convention: Convention) -> Band:
    """Of the pass's last token."""
    flops = work.matrix_flops_per_token
    flops += 2 * (adjustment(work.weights, convention) + head_weights(work.weights, convention))
    for pairing in work.pairings:
        keys = pairing.mask.last_keys
        if Keys.AS_THE_LAST_TOKEN in convention:
            keys = pairing.mask.previous_keys
        elif Keys.WITHOUT_ITS_OWN in convention:
            keys -= 1
        flops += _flops_per_pair(pairing, convention) * keys
    return Band(flops, flops + _recurrence(work))


def pass_with_plain_keys(config: Config, tokens: int) -> ForwardPass:
    """Where a key stands for a block of tokens, the mask does not show which pairs are needed."""
    kinds = oracles.layer_types(config) - _LAYERS_WITH_PLAIN_KEYS
    if oracles.setting(config, "kv_lora_rank"):  # DeepSeek's indexer picks single tokens
        kinds -= {"indexed_attention"}
    require(not kinds, f"the oracle cannot tell the keys that {', '.join(sorted(kinds))} attends")
    return oracles.whole_pass(config, tokens)


def _count_a_prefill(config: Config, tokens: int) -> Count:
    whole, shortened = pass_with_plain_keys(config, tokens), oracles.prefill(config, tokens)
    return functools.partial(prefill_flops, whole.work, shortened.work)


def _count_training(config: Config, tokens: int) -> Count:
    return functools.partial(training_flops, pass_with_plain_keys(config, tokens).work)


def _count_a_decode_step(config: Config, tokens: int) -> Count:
    return functools.partial(decode_flops, pass_with_plain_keys(config, tokens + 1).work)


def _plainly(function: Callable[..., float], config: Config, tokens: int) -> float:
    return function(config, tokens)


def _without_halving(function: Callable[..., float], config: Config, tokens: int) -> float:
    return function(config, tokens, causal=False)


def _timed(name: str, pass_times: Callable[..., Any], config: Config, tokens: int) -> float:
    flops: float = pass_times(config, gpu="h100", prompt=tokens)[name]["flops"]
    return flops


_WEIGHTS = points(Norms, Biases, Router)
_OF_A_PREFILL = points(Pairs, SparseLatent, SharingLayers) + _WEIGHTS
_OF_TRAINING = points(Backward, SparseLatent, Indexer) + _WEIGHTS
_OF_A_DECODE_STEP = points(Keys, Latent, SparseLatent) + _WEIGHTS

PREFILL = Figure("prefill_flops", "", _OF_A_PREFILL, _plainly, _count_a_prefill)
DECODE = Figure(
    "decode_flops", "", _OF_A_DECODE_STEP, _plainly, _count_a_decode_step, tokens_ahead=1
)
TIMED_PREFILL = PREFILL._replace(
    function="pass_times", name="the prefill's FLOPs", ask=functools.partial(_timed, "prefill")
)
TIMED_DECODE = DECODE._replace(
    function="pass_times", name="the decode's FLOPs", ask=functools.partial(_timed, "decode")
)
# A function with no `causal` keyword may halve or not. One that has it must do as it is told.
ANY_TRAINING = Figure("training_flops", "", points(Pairs) + _OF_TRAINING, _plainly, _count_training)
HALVED_TRAINING = ANY_TRAINING._replace(choices=points(HALVED) + _OF_TRAINING)
UNHALVED_TRAINING = ANY_TRAINING._replace(
    name="causal=False", choices=points(UNHALVED) + _OF_TRAINING, ask=_without_halving
)
