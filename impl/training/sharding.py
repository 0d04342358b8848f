"""What torch's FSDP holds beside its shards. Each layer is a unit, and the rest is one more.

A gather lands in a buffer, which lasts until the next unit's weights are copied out of theirs.
Gradients are scattered from a buffer too, which lasts until the next unit's are ready.
"""

from collections.abc import Callable
from typing import NamedTuple

from roofproof.impl.training.modules import Modules
from roofproof.impl.training.tape import Value


class Unit(NamedTuple):
    """In bytes. All but the gradients themselves are padded, so that they shard evenly."""

    weights: int = 0
    grads: int = 0
    scattered: int = 0


def gathered_layer(
    m: Modules,
    units: tuple[Unit, Unit, Unit],
    layer: Callable[[Value], Value],
    first: bool,
    x: Value,
) -> Value:
    earlier, own, later = units
    reshards = m.recipe.sharding == "fsdp"

    def before_backward(gradient: list[Value]) -> list[Value]:
        if reshards:  # its buffer was prefetched, and now the earlier layer's is
            m.ledger.add_and_free("weights", own.weights)
            m.ledger.add("weights", 0 if first else earlier.weights)
        return gradient

    def after_backward(gradient: list[Value]) -> list[Value]:
        scatter(m, own, later)
        return gradient

    m.ledger.add("weights", 2 * own.weights)
    m.ledger.add("weights", -earlier.weights)
    end = m.leaf(after_backward, [x])
    if not x.node:  # no gradient will come to set it off
        end.gradients.append(Value(0, 0, None))
    output = layer(x.view(x.node and end))
    m.ledger.add("weights", -own.weights * reshards)
    return m.record(output, [output], before_backward)


def scatter(m: Modules, own: Unit, later: Unit) -> None:
    """A unit's weights are let go, and this rank keeps its share of their gradients."""
    m.ledger.add("weights", -own.weights)
    m.ledger.add("grads", own.scattered - later.scattered)
    m.ledger.add("grads", -own.grads)
    share = own.scattered // m.recipe.gpus
    (m.ledger.add_and_free if m.recipe.grad_accum_buffer else m.ledger.add)("grads", share)
