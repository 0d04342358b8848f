"""One sequence split over several ranks. It is padded to a multiple of the degree."""

import math
from typing import NamedTuple

from roofproof.impl.families import read_model
from roofproof.impl.model import Attention, Experts, FeedForward, LatentAttention, Model, Recurrent
from roofproof.spec.arguments import amount, count
from roofproof.spec.errors import NotCoveredError, SplitError
from roofproof.spec.questions import Config


class _Heads(NamedTuple):
    queries: int
    keys: int
    width: int  # of a query and its output together, or of a key and its value


def context_model(config: Config | Model) -> Model:
    """Each function here takes this in place of a config, so that a table reads it only once."""
    return config if isinstance(config, Model) else read_model(config).merged()


def sequence_bytes(
    config: Config | Model, tokens: int, degree: int, *, value_bytes: float = 2
) -> dict[str, float]:
    """What one rank holds. The cache is that of the rank with the latest tokens."""
    model, held = context_model(config), _tokens_per_rank(tokens, degree)
    state = model.cache_bytes(held, value_bytes=0)  # recurrent, with a precision of its own
    values = {
        "logits": held * model.vocabulary if model.generates else 0,
        "checkpoint_inputs": held * model.depth * model.hidden,
        "mlp_recompute": held * max(_intermediates(layer.feed_forward) for layer, _ in model.runs),
        "naive_scores": held * held * int(degree) * max(each.queries for each in _attention(model)),
        "kv_cache": model.cache_bytes(held, value_bytes=1) - state,
    }
    sizes = {term: _bytes(size, value_bytes) for term, size in values.items()}
    return sizes | {"kv_cache": sizes["kv_cache"] + state}


def ulysses_bytes(
    config: Config | Model, tokens: int, degree: int, *, value_bytes: float = 2
) -> float:
    """What one rank sends in one layer's forward pass: queries, keys, values and outputs."""
    held, degree, values = _tokens_per_rank(tokens, degree), int(degree), []
    for heads in _attention(context_model(config)):
        if heads.queries % degree:
            raise SplitError(
                f"Ulysses cannot run: degree {degree} must divide the {heads.queries} heads"
            )
        # KV heads are replicated until every rank has a whole number of them.
        heads_per_rank = (heads.queries + math.lcm(heads.keys, degree)) // degree
        values.append(held * heads.width * heads_per_rank * (degree - 1))
    return _bytes(max(values), value_bytes)


def ring_bytes(
    config: Config | Model, tokens: int, degree: int, *, value_bytes: float = 2
) -> float:
    """What one rank sends in one layer's forward pass: a block of keys and values each hop."""
    held = _tokens_per_rank(tokens, degree)
    block = held * max(heads.keys * heads.width for heads in _attention(context_model(config)))
    return _bytes(block * (int(degree) - 1), value_bytes)


def max_ulysses_degree(config: Config | Model) -> dict[str, int]:
    layers = _attention(context_model(config))
    return {
        "plain": math.gcd(*(heads.keys for heads in layers)),
        "replicated": math.gcd(*(heads.queries for heads in layers)),
    }


def context_notes(config: Config | Model) -> list[str]:
    model = context_model(config)
    notes = [*model.notes, "A sequence is padded to a multiple of the degree."]
    mixers = [mixer for mixer, _ in model.mixers()]
    if len(_attention(model)) > 1:
        notes.append("The layers differ; the traffic is that of the layer that sends most.")
    if any(isinstance(mixer, Attention) and mixer.window for mixer in mixers):
        notes.append(
            "Ring passes every block to every rank; a sliding layer could stop at its window."
        )
        notes.append("The cache is the last rank's, which holds each sliding layer's whole window.")
    if any(isinstance(mixer, LatentAttention) for mixer in mixers):
        notes.append("Latent attention is sent expanded, as transformers runs it.")
    if any(isinstance(mixer, Recurrent) for mixer in mixers):
        notes.append("Recurrent layers pass their state along, which is not counted.")
    return notes


def _attention(model: Model) -> set[_Heads]:
    found = set()
    for mixer, _ in model.mixers():
        if isinstance(mixer, Attention):
            found.add(_Heads(mixer.heads, mixer.kv_heads, mixer.pair_width))
        elif isinstance(mixer, LatentAttention):
            width = mixer.plain_dim + mixer.rotary_dim + mixer.value_dim
            found.add(_Heads(mixer.heads, mixer.heads, width))
    if not found:
        raise NotCoveredError(f"this {model.family} model has no attention to split")
    return found


def _intermediates(part: FeedForward | None) -> int:
    """Values per token: gate, activation, up and their product, or two where there is no gate."""
    if isinstance(part, Experts):
        return part.per_token * _intermediates(part.expert) + _intermediates(part.shared)
    return part.width * (4 if part.gated else 2) if part else 0


def _tokens_per_rank(tokens: int, degree: int) -> int:
    return -(-count("tokens", tokens) // count("degree", degree))


def _bytes(values: int, value_bytes: float) -> float:
    each = amount("value_bytes", value_bytes, positive=True, maximum=16)
    return values * int(each) if each.is_integer() else math.ceil(values * each)
