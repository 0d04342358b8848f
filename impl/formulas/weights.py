"""Parameters and weight bytes: sums over the inventory."""

from roofproof.impl.families import read_model
from roofproof.spec.arguments import bit_width
from roofproof.spec.questions import Config


def parameters(config: Config) -> int:
    """The language model with its output head. Tied weights count once."""
    return read_model(config).parameters


def active_parameters(config: Config) -> int:
    """The parameters less the experts, and any other layers, that one token does not visit."""
    return read_model(config).active_parameters


def weight_bytes(config: Config, bits: int) -> int:
    """The embedding and the head at 16 bits, all else at `bits`, with no scales."""
    bits = bit_width("bits", bits)
    tensors = read_model(config).tensors()
    return sum(t.size * t.copies * (16 if t.is_embedding_or_head else bits) for t in tensors) // 8
