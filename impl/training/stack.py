"""The stack of layers. Each kind of middle layer is run once, and then replayed."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from roofproof.impl.model import Layer, Model
from roofproof.impl.training.layers import decoder_layer
from roofproof.impl.training.ledger import Stretch
from roofproof.impl.training.modules import Modules
from roofproof.impl.training.sharding import Unit, gathered_layer
from roofproof.impl.training.tape import Value, keeping


class _Place(NamedTuple):
    """A layer, with the units before it, of it and after it, whose buffers overlap under FSDP."""

    layer: Layer
    units: tuple[Unit, Unit, Unit]


class _Replay(NamedTuple):
    forward: Stretch
    end_of_autocast: Stretch
    backward: Stretch


class Stack:
    def __init__(
        self, model: Model, units: Mapping[Layer, Unit], ends: Unit, fresh: Callable[[], Modules]
    ) -> None:
        self._hidden, self._fresh = model.hidden, fresh
        self._places = [(place, n) for place, n in _places(model, units, ends) if n > 0]
        self._middle: list[tuple[_Replay, int]] = []

    def run(self, m: Modules, x: Value) -> Value:
        (first, _), *rest = self._places
        m.enter("the first layer")
        x = self._layer(m, first, x, first=True)
        if not rest:
            return x
        *middle, (last, _) = rest
        replays = {place: self._alone(place, x) for place in dict(middle)}
        runs = self._middle = [(replays[place], repeats) for place, repeats in middle]

        def backward(gradient: list[Value]) -> list[Value]:
            for replay, repeats in reversed(runs):
                m.ledger.replay(replay.backward, repeats)
            return gradient

        if runs:
            m.enter("a middle layer")
            for replay, repeats in runs:
                m.ledger.replay(replay.forward, repeats)
            x = m.record(m.new(x.size, x.itemsize), [x], backward)
        m.enter("the last layer")
        return self._layer(m, last, x)

    def end_autocast(self, m: Modules) -> None:
        m.autocast_cache.clear()
        for replay, repeats in self._middle:
            m.ledger.replay(replay.end_of_autocast, repeats)

    def _alone(self, place: _Place, like: Value) -> _Replay:
        m, found = self._fresh(), list[Value]()
        x = m.new(like.size, like.itemsize).view(m.leaf(keeping(found)))
        m.ledger.stretch()
        x = self._layer(m, place, x)
        forward = m.ledger.stretch()
        m.autocast_cache.clear()
        released, gradient = m.ledger.stretch(), [m.new(x.size, x.itemsize)]
        m.ledger.stretch()
        m.backward(x.node, gradient, [])
        return _Replay(forward, released, m.ledger.stretch())

    def _layer(self, m: Modules, place: _Place, x: Value, first: bool = False) -> Value:
        run = functools.partial(decoder_layer, m, place.layer, self._hidden)
        if m.recipe.checkpointing:
            run = functools.partial(m.checkpoint, run)
        return gathered_layer(m, place.units, run, first, x) if m.recipe.uses_fsdp else run(x)


def _places(model: Model, units: Mapping[Layer, Unit], ends: Unit) -> Iterator[tuple[_Place, int]]:
    """The first and the last layer of each run stand alone, since their neighbours may differ."""
    around = [ends, *(units[layer] for layer, _ in model.runs), Unit()]
    for index, (layer, repeats) in enumerate(model.runs):
        before, own, after = around[index : index + 3]
        yield _Place(layer, (before, own, own if repeats > 1 else after)), 1
        yield _Place(layer, (own, own, own)), repeats - 2
        yield _Place(layer, (own, own, after)), min(1, repeats - 1)
