"""Parameters and weight bytes: sums over the inventory."""

from roofproof.impl.families import read_model
from roofproof.spec.arguments import bit_width
from roofproof.spec.questions import Config


def parameters(config: Config) -> int:
    """The language model with its output head. Tied weights count once."""
    return sum(tensor.size * tensor.copies for tensor in read_model(config).tensors())


def active_parameters(config: Config) -> int:
    """The parameters less the experts, and any other layers, that one token does not visit."""
    tensors = read_model(config).tensors()
    return sum(tensor.size * min(tensor.active, tensor.copies) for tensor in tensors)


def weight_bytes(config: Config, bits: int) -> int:
    """The embedding and the head at 16 bits, all else at `bits`, with no scales."""
    bits = bit_width("bits", bits)
    tensors = read_model(config).tensors()
    return sum(t.size * t.copies * (16 if t.is_embedding_or_head else bits) for t in tensors) // 8
