"""The work in a prefill."""

from roofproof.impl.families import read_model
from roofproof.impl.model import Role
from roofproof.spec.arguments import count
from roofproof.spec.calculator import Config


def prefill_flops(config: Config, tokens: int) -> int:
    """A prefill's matrix products: attended pairs only, and the head on the last token."""
    model, tokens = read_model(config), count("tokens", tokens)
    uses = {Role.LINEAR: tokens, Role.HEAD: 1}
    weights = sum(2 * t.size * t.active * uses.get(t.role, 0) for t in model.tensors())
    attention = sum(layer.mixer.prefill_flops(tokens) * repeats for layer, repeats in model.runs)
    return weights + attention
