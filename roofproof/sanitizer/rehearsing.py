"""Which configs of an autotuned kernel a session runs.

On a GPU the autotuner runs every config, so a fault in any of them does harm. Here the one with the
largest tile runs, since it is the quickest to interpret. Before a launch at a new size, the
others are rehearsed: the edges of the grid run under the checks, and write nothing.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from roofproof.sanitizer.schedules import Autotuning
from roofproof.sanitizer.watcher import Call

_FOR_REHEARSALS = 0.15  # of one kernel, as `Budget` counts work. The first always runs
_MOST_SIZES = 4  # at which one test rehearses one kernel


class Rehearsing(Autotuning):
    def __init__(self, rehearse_one: Callable[[Callable[[], Any], str], float]) -> None:
        """`rehearse_one` takes a launch and the name of its config, and gives the work it did."""
        super().__init__()
        self._rehearse_one = rehearse_one
        self._rehearsed: dict[object, set[object]] = {}  # the sizes, by kernel

    def renew(self) -> None:
        self._rehearsed.clear()

    def _in_order(self, configs: Sequence[Any]) -> Sequence[Any]:
        return sorted(configs, key=_tile_size, reverse=True)

    def rehearse(self, call: Call, configs: Sequence[Any], launch: Callable[[Any], Any]) -> None:
        earlier = self._rehearsed.setdefault(call.kernel, set())
        if call.sizes in earlier or len(earlier) >= _MOST_SIZES:
            return
        earlier.add(call.sizes)
        # Those that differ only in their warps and stages are the same to the interpreter.
        by_name = {_name(config): config for config in self._in_order(configs)}
        spent = 0.0
        for name in reversed(list(by_name)[1:]):
            if spent < _FOR_REHEARSALS:
                spent += self._rehearse_one(functools.partial(launch, by_name[name]), name)


def _tile_size(config: Any) -> int:
    return math.prod(each for each in config.kwargs.values() if type(each) is int and each > 0)


def _name(config: Any) -> str:
    return ", ".join(f"{name}={value}" for name, value in config.kwargs.items())
