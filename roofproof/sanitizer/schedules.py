"""What runs: which programs and in what order, which iterations, and which autotune config."""

import contextlib
import math
import random
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from roofproof.sanitizer.findings import Program
from roofproof.sanitizer.torch_memory import UnfilledTensors
from roofproof.sanitizer.watcher import Call, every_program

_SAMPLES_PER_AXIS = 12
_SAMPLES_AT_THE_END = 4
_SAMPLED_LAUNCHES = 16  # a later launch runs only its last program
_MOST_ACCESSES = 2000  # of one sampled program


class Schedule:
    """Runs everything, in order."""

    makes_writes = True

    def works(self, amount: float) -> None:
        """See `budget.py`."""

    def around_call(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def programs(self, grid: Program) -> Iterable[Program]:
        return every_program(grid)

    def iterations(self, loop: range) -> Iterable[int]:
        return loop

    def allows_access(self) -> bool:
        """Asked once the checks have seen an access. If not, the program ends without making it."""
        return True


class Backward(Schedule):
    def programs(self, grid: Program) -> Iterable[Program]:
        return reversed(list(every_program(grid)))


class NoPrograms(Schedule):
    """Only the Python around the launches runs."""

    def programs(self, grid: Program) -> Iterable[Program]:
        return ()


class AddressSample(Schedule):
    """Meets the largest addresses of a call that is too large to interpret, and spoils its values.

    Most programs are left out, and so is the middle of each loop. A large tensor that the call
    allocates is mapped and never filled. Nothing more runs once `is_done()` is true.
    """

    def __init__(self, is_done: Callable[[], bool]) -> None:
        self._is_done = is_done
        self._launches = 0
        self._accesses = 0

    def around_call(self) -> contextlib.AbstractContextManager[Any]:
        return UnfilledTensors()

    def programs(self, grid: Program) -> Iterator[Program]:
        self._launches += 1
        if self._is_done() or not math.prod(grid):
            return
        sample = [tuple(size - 1 for size in grid)]
        if self._launches <= _SAMPLED_LAUNCHES:
            sample.extend(_late_on_one_axis(grid))
        for program in dict.fromkeys(sample):
            self._accesses = 0
            yield program

    def iterations(self, loop: range) -> Iterable[int]:
        return loop if len(loop) <= 2 else (loop[0], loop[-1])

    def allows_access(self) -> bool:
        """Not every `while` loop can be shortened, so its program is cut off instead."""
        self._accesses += 1
        return self._accesses <= _MOST_ACCESSES and not self._is_done()


def _late_on_one_axis(grid: Program) -> Iterator[Program]:
    """The very last program often returns early, so these are late on one axis only.

    On that axis, the first few count back from its end and the rest lie in its last quarter. On
    the other axes, the samples are by turns near the start and anywhere.
    """
    below = random.Random(0).randrange
    for number in range(_SAMPLES_PER_AXIS):
        for axis, length in enumerate(grid):
            program = [below(size if number % 2 else min(size, 2)) for size in grid]
            from_the_end = number if number < _SAMPLES_AT_THE_END else below(length) // 4
            program[axis] = max(0, length - 1 - from_the_end)
            yield tuple(program)


class Autotuning:
    """`@triton.autotune` cannot time its configs here, so this picks the first that compiles."""

    def __init__(self) -> None:
        self.chosen: list[str] = []  # each config that has run, once

    def candidates(self, configs: Sequence[Any]) -> Iterator[Any]:
        """The next is asked for only if the last did not compile."""
        for config in self._in_order(configs):
            name = ", ".join(f"{key}={value}" for key, value in self._options(config).items())
            if name not in self.chosen:
                self.chosen.append(name)
            yield config
            self.chosen.remove(name)

    def rehearse(self, call: Call, configs: Sequence[Any], launch: Callable[[Any], Any]) -> None:
        """A chance to try other configs first. `launch` runs the kernel with one."""

    def _in_order(self, configs: Sequence[Any]) -> Sequence[Any]:
        return configs

    def _options(self, config: Any) -> dict[str, Any]:
        return dict(config.all_kwargs())


class ConfigsExcept(Autotuning):
    def __init__(self, excluded: Collection[str]) -> None:
        """Each is named as `str(config)` gives it."""
        super().__init__()
        self._excluded = excluded

    def _in_order(self, configs: Sequence[Any]) -> Sequence[Any]:
        return [config for config in configs if str(config) not in self._excluded]


class RotatingConfigs(Autotuning):
    """Starts from the next config after each `advance`, so that successive calls meet them all."""

    def __init__(self) -> None:
        super().__init__()
        self.most_configs = 1  # of any kernel that has been launched
        self._first = 0

    def advance(self) -> None:
        self._first += 1

    def _in_order(self, configs: Sequence[Any]) -> Sequence[Any]:
        self.most_configs = max(self.most_configs, len(configs))
        return [configs[(self._first + step) % len(configs)] for step in range(len(configs))]

    def _options(self, config: Any) -> dict[str, Any]:
        return dict(config.kwargs, num_warps=config.num_warps)


class NumberedConfig(Autotuning):
    """Each number stands for one config of each kernel, and successive numbers meet them all."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self._number = number

    def _in_order(self, configs: Sequence[Any]) -> Sequence[Any]:
        # Those that differ only in their warps and stages are the same to the interpreter.
        tiles = list(dict.fromkeys(str(config.kwargs) for config in configs))
        first = tiles[self._number % len(tiles)]
        return sorted(configs, key=lambda config: str(config.kwargs) != first)

    def _options(self, config: Any) -> dict[str, Any]:
        return dict(config.kwargs)
