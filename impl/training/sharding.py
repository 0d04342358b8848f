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
    buffer: int = 0
    cast: int = 0  # with no shards there is no buffer: it casts and copies one tensor at a time


def gather(m: Modules, own: Unit, earlier: Unit) -> None:
    m.ledger.add("weights", own.weights + own.buffer)
    m.ledger.add_and_free("weights", own.cast)
    m.ledger.add("weights", -earlier.buffer)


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
            gather(m, own._replace(buffer=0), own)
            m.ledger.add("weights", 0 if first else earlier.buffer)
        return gradient

    def after_backward(gradient: list[Value]) -> list[Value]:
        scatter(m, own, later)
        return gradient

    gather(m, own, earlier)
    end = m.leaf(after_backward, [x])
    if not x.node:  # no gradient will come to set it off
        end.gradients.append(Value(0, 0, None))
    output = layer(x.view(x.node and end))
    if reshards:
        m.ledger.add("weights", -own.weights)
    return m.record(output, [output], before_backward)


def scatter(m: Modules, own: Unit, later: Unit, last: int = 0) -> None:
    """A unit's weights are let go, and this rank keeps its share of their gradients."""
    m.ledger.add("weights", -own.weights)
    m.ledger.add("grads", own.scattered - later.scattered)
    m.ledger.add("grads", -own.grads)
    share = own.scattered // m.recipe.shards
    # With master weights, it is reduced in bf16 and then cast to fp32.
    narrow = share if m.recipe.precision == "master" else 0
    m.ledger.add("grads", share + 2 * narrow)
    m.ledger.add_and_free("grads", last)  # a loop variable keeps the last gradient until here
    if m.recipe.grad_accum_buffer:
        m.ledger.add("grads", -(share + narrow))
    if m.recipe.shards == m.recipe.gpus:  # replicas keep it until the backward pass ends
        m.ledger.add("grads", -narrow)
