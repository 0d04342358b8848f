"""A benchmark is timed in rounds: by `measure` for `bench`, or else by pytest-benchmark."""

import abc
from typing import Any, ClassVar

from pytest_benchmark.stats import Stats

from roofproof.spec.questions import METHODS

TRAINING_STEPS = {f"train-{method}": method for method in METHODS}
PASSES = ("prefill", "decode")
STEPS = (*TRAINING_STEPS, *PASSES)

_SECONDS_PER_BENCHMARK = 0.5
_FEWEST_ROUNDS = 9
_MOST_ROUNDS = 60
# pytest-benchmark saves its options with each result. These are the ones that gpu_tests/ runs with.
_SAVED_OPTIONS = {
    "disable_gc": False,
    "timer": "read",
    "min_rounds": 5,
    "max_time": 1.0,
    "min_time": 5e-06,
    "precision": None,
    "confidence": None,
    "warmup": False,
}


class Benchmark(abc.ABC):
    """Its constructor does all the set-up, and checks that what it will time is right."""

    group: ClassVar[str]  # in a saved run. Its tests are in gpu_tests/test_GROUP.py
    test: str  # the function there that runs it
    name: str
    rounds: int  # how often to call `run_round`

    @abc.abstractmethod
    def run_round(self) -> float:
        """The seconds that the device took."""

    @abc.abstractmethod
    def figures(self) -> dict[str, Any]:
        """After the rounds: what is saved beside the times, such as the floor."""


def rounds_for(one_round_seconds: float) -> int:
    affordable = int(_SECONDS_PER_BENCHMARK / one_round_seconds)
    return min(max(affordable, _FEWEST_ROUNDS), _MOST_ROUNDS)


def measure(benchmark: Benchmark, repeats: int = 1) -> dict[str, Any]:
    """Runs its rounds so many times. The result is an entry as pytest-benchmark saves one."""
    stats = Stats()
    for _ in range(repeats * benchmark.rounds):
        stats.update(benchmark.run_round())
    test = f"{benchmark.test}[{benchmark.name}]"
    return {
        "group": benchmark.group,
        "name": test,
        "fullname": f"gpu_tests/test_{benchmark.group}.py::{test}",
        "params": None,
        "param": benchmark.name,
        "extra_info": benchmark.figures(),
        "options": _SAVED_OPTIONS,
        "stats": stats.as_dict() | {"data": stats.data, "iterations": 1},
    }
