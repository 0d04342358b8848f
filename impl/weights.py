"""Parameters, weight bytes and adapters: sums over the inventory."""

from roofproof.impl.families import read_model
from roofproof.impl.model import Role
from roofproof.impl.targets import ALL_LINEAR, resolve_targets
from roofproof.spec.arguments import bit_width, count
from roofproof.spec.calculator import Config, Targets


def parameters(config: Config) -> int:
    """The language model with its output head. Tied weights count once."""
    return sum(tensor.size * tensor.copies for tensor in read_model(config).tensors())


def active_parameters(config: Config) -> int:
    """The parameters less the experts that one token does not visit."""
    tensors = read_model(config).tensors()
    return sum(tensor.size * min(tensor.active, tensor.copies) for tensor in tensors)


def weight_bytes(config: Config, bits: int) -> int:
    """The embedding and the head at 16 bits, all else at `bits`, with no scales."""
    bits = bit_width("bits", bits)
    tables = (Role.EMBEDDING, Role.HEAD)
    tensors = read_model(config).tensors()
    return sum(t.size * t.copies * (16 if t.role in tables else bits) for t in tensors) // 8


def lora_parameters(config: Config, rank: int, *, targets: Targets = ALL_LINEAR) -> int:
    """What peft trains: two thin matrices beside each targeted one."""
    matrices = [tensor for tensor in read_model(config).tensors() if tensor.role is Role.LINEAR]
    names = resolve_targets(targets, dict.fromkeys(matrix.name for matrix in matrices))
    edges = sum(sum(matrix.shape) * matrix.copies for matrix in matrices if matrix.name in names)
    return count("rank", rank) * edges
