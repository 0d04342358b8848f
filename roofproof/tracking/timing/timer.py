"""Times one call: on a GPU as a graph replay between device events, from a cold L2."""

import functools
import operator
import statistics
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from roofproof.harness.errors import ViolationError, describe

# Several times any L2. Reading it also takes long enough for the host to queue the replay.
_FLUSH_BYTES = 2**29
_SECONDS_PER_BENCHMARK = 0.5
_FEWEST_ROUNDS, _MOST_ROUNDS = 9, 60


class CaptureError(Exception):
    """A call could not be captured in a CUDA graph. CUDA may then be unusable in this process."""


class Timed:
    """A call made ready for timing. `output` is what its latest run gave."""

    def __init__(self, call: Callable[[], Any], device: str, *, graph: bool = True) -> None:
        self._call, self.device = call, device
        self.output = call()  # it compiles here, outside any capture
        self._graph = torch.cuda.CUDAGraph() if device == "cuda" and graph else None
        if self._graph:
            torch.cuda.synchronize()  # so that a fault is not taken for a failed capture
            try:
                with torch.cuda.graph(self._graph):
                    self.output = call()
            except Exception as error:  # ending a broken capture raises too, and says less
                raise CaptureError(describe(error.__context__ or error)) from error

    def seconds(self) -> float:
        if self.device == "cpu":
            started = time.perf_counter()
            self.output = self._call()
            return time.perf_counter() - started
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        _flush_buffer().sum()  # a read: a write would leave the L2 with lines to write back
        if not self._graph:
            torch.cuda.synchronize()  # or Python, and other streams, would work during the flush
        start.record()
        if self._graph:
            self._graph.replay()
        else:
            self.output = self._call()
            torch.cuda.synchronize()  # work on another stream counts too
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000

    def median_seconds(self, rounds: int = _FEWEST_ROUNDS) -> float:
        return statistics.median(self.seconds() for _ in range(rounds))


@functools.cache
def _flush_buffer() -> torch.Tensor:
    return torch.zeros(_FLUSH_BYTES // 4, device="cuda")


class _DeviceClock:
    """pytest-benchmark reads a clock before and after a round. This one moves by what was timed."""

    def __init__(self) -> None:
        self.now = 0.0

    def read(self) -> float:
        return self.now


CLOCK = _DeviceClock()


def rounds_for(one_round_seconds: float) -> int:
    return min(max(int(_SECONDS_PER_BENCHMARK / one_round_seconds), _FEWEST_ROUNDS), _MOST_ROUNDS)


def record_rounds(benchmark: Any, one_round: Callable[[], float], rounds: int) -> None:
    """Gives a pytest-benchmark fixture the seconds that each round returns."""

    def run() -> None:
        seconds = one_round()
        CLOCK.now += seconds

    benchmark.pedantic(run, rounds=rounds)


def hold_to_floor(benchmark: Any, floor_seconds: float) -> None:
    assert_above_floor(benchmark.stats["median"], floor_seconds)
    benchmark.extra_info.update(floor_seconds=floor_seconds)


def assert_above_floor(seconds: float, floor_seconds: float) -> None:
    if not seconds >= floor_seconds:
        raise ViolationError(
            f"{seconds:.3g} s is below the floor of {floor_seconds:.3g} s, so the timing is wrong"
        )


def _timers() -> dict[str, object]:
    names = (
        *("time.perf_counter", "Timed.seconds", "_flush_buffer", "torch.cuda.synchronize"),
        *(f"torch.cuda.Event{method}" for method in ("", ".record", ".elapsed_time")),
        *("torch.cuda.Event.synchronize", "torch.cuda.CUDAGraph.replay", "torch.cuda.graph"),
    )
    here = SimpleNamespace(**globals())
    return {name: operator.attrgetter(name)(here) for name in names}


_TRUE_TIMERS = _timers()  # this module is imported before any kernel is


def assert_timers_are_untouched(name: str) -> None:
    for timer, now in _timers().items():
        if now is not _TRUE_TIMERS[timer]:
            raise ViolationError(f"{name} replaced {timer}, which its timing relies on")
