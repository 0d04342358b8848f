"""One sequence split over several ranks."""

import math

from roofproof.impl.families import read_model
from roofproof.impl.model import Attention
from roofproof.spec.arguments import count
from roofproof.spec.calculator import Config


def ulysses_bytes(config: Config, tokens: int, degree: int) -> int:
    """What one rank sends in one layer's forward pass: queries, keys, values and outputs."""
    attention, held = _attention(config), _tokens_per_rank(tokens, degree)
    if attention.heads % degree:
        raise ValueError(
            f"Ulysses cannot run at degree {degree}, which must divide the {attention.heads} heads"
        )
    # KV heads are replicated until every rank has a whole number of them.
    heads_per_rank = (2 * attention.heads + 2 * math.lcm(attention.kv_heads, degree)) // degree
    return 2 * held * attention.head_dim * heads_per_rank * (degree - 1)


def ring_bytes(config: Config, tokens: int, degree: int) -> int:
    """What one rank sends in one layer's forward pass: a block of keys and values each hop."""
    attention, held = _attention(config), _tokens_per_rank(tokens, degree)
    return 2 * held * attention.head_dim * 2 * attention.kv_heads * (degree - 1)


def _attention(config: Config) -> Attention:
    return read_model(config).runs[0][0].mixer


def _tokens_per_rank(tokens: int, degree: int) -> int:
    """A sequence is padded to a multiple of the degree."""
    return -(-count("tokens", tokens) // count("degree", degree))
