"""The allocations of a traced step in order, and those of the layers that did not run.

A step is cut into stretches: each layer's forward pass, each layer's backward pass, and what comes
before, between and after them. Layers of one kind allocate and free alike, so the whole model's
timeline has, in each layer's place, the stretch of the layer that ran for it. Outside the layers, a
storage that belongs to a layer counts once for each layer that this one stands for: its weights,
optimizer state and gradients, and the casts that autocast drops when the forward pass ends. If the
result frees what it did not allocate, or the reverse, the layers were not alike after all.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal, NamedTuple


@dataclass
class Block:
    """One storage. What it is for may turn out only later, as with a gradient."""

    bucket: str
    in_a_layer: bool
    copies: int | Fraction = 1  # in the whole model
    size: int = 0


class Change(NamedTuple):
    block: Block
    size: int  # negative for a release
    moment: str


@dataclass
class Stretch:
    way: Literal["forward", "backward", "outside"]
    layer: int = 0
    changes: list[Change] = field(default_factory=list)


class Peak(NamedTuple):
    bytes: int
    buckets: dict[str, int]
    moment: str


class UnlikeLayersError(Exception):
    """The layers that ran cannot stand for the others."""


def resident_bytes(set_up: Stretch) -> Counter[str]:
    """By bucket, before the step."""
    buckets = Counter[str]()
    for block, size, _ in _for_every_layer(set_up):
        buckets[block.bucket] += size
    return buckets


def peak_of(stretches: Sequence[Stretch], stands_for: Sequence[int]) -> Peak:
    """The first stretch is the set-up, whose own peak does not count."""
    set_up, *step = stretches
    buckets = resident_bytes(set_up)
    total = buckets.total()
    peak = Peak(total, dict(buckets), "")
    is_whole = len(set(stands_for)) == len(stands_for)
    changes = (c for each in step for c in each.changes) if is_whole else _spliced(step, stands_for)
    for block, size, moment in changes:
        buckets[block.bucket] += size
        total += size
        if total > peak.bytes:
            peak = Peak(total, dict(buckets), moment)
    blocks = {id(c.block): c.block for stretch in stretches for c in stretch.changes}
    if total != sum(int(block.size * block.copies) for block in blocks.values()):
        raise UnlikeLayersError
    return peak


def _spliced(step: Sequence[Stretch], stands_for: Sequence[int]) -> Iterator[Change]:
    layers = range(len(stands_for))
    forward = [stretch for stretch in step if stretch.way == "forward"]
    backward = {stretch.layer: stretch for stretch in step if stretch.way == "backward"}
    if [stretch.layer for stretch in forward] != list(layers):
        raise UnlikeLayersError  # the model repeats a layer, or leaves one out
    if list(backward) != sorted(backward, reverse=True) or not backward.keys() >= set(stands_for):
        raise UnlikeLayersError
    skipped = (stretch for stretch in forward if stretch.layer not in backward)
    if any(change.size for stretch in skipped for change in stretch.changes):  # a view has none
        raise UnlikeLayersError  # the model does work of its own between its layers
    for stretch in step:
        if stretch.way == "outside":
            yield from _for_every_layer(stretch)
        elif stretch is forward[0]:
            for layer in layers:
                yield from _in_place_of(layer, forward[stands_for[layer]])
        elif stretch is backward[layers[-1]]:
            for layer in reversed(layers):
                yield from _in_place_of(layer, backward[stands_for[layer]])


def _for_every_layer(stretch: Stretch) -> Iterator[Change]:
    for block, size, moment in stretch.changes:
        yield Change(block, int(size * block.copies), moment)


def _in_place_of(layer: int, stretch: Stretch) -> Iterator[Change]:
    """What all the layers share, such as a mask, is freed only once."""
    return (c for c in stretch.changes if c.block.in_a_layer or layer == stretch.layer)
