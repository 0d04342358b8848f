"""Times one call: on a GPU as a graph replay between device events, from a cold L2."""

import functools
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch

# Several times any L2. Reading it also takes long enough for the host to queue the replay.
_FLUSH_BYTES = 2**29
_SECONDS_PER_BENCHMARK = 0.5
_FEWEST_ROUNDS, _MOST_ROUNDS = 9, 60


class Timed:
    """A call made ready for timing. `output` is what its latest run gave."""

    def __init__(self, call: Callable[[], Any], device: str, *, graph: bool = True) -> None:
        self._call, self._device = call, device
        self.output = call()  # it compiles here, outside any capture
        self._graph = torch.cuda.CUDAGraph() if device == "cuda" and graph else None
        if self._graph:
            with torch.cuda.graph(self._graph):
                self.output = call()

    def seconds(self) -> float:
        if self._device == "cpu":
            started = time.perf_counter()
            self._run()
            return time.perf_counter() - started
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        _flush_buffer().sum()  # a read: a write would leave the L2 with lines to write back
        start.record()
        self._run()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000

    def median_seconds(self, rounds: int = _FEWEST_ROUNDS) -> float:
        return statistics.median(self.seconds() for _ in range(rounds))

    def _run(self) -> None:
        if self._graph:
            self._graph.replay()
        else:
            self.output = self._call()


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


def record(benchmark: Any, subject: Timed, peers: Mapping[str, Timed]) -> dict[str, float]:
    """Gives a pytest-benchmark fixture its rounds. Returns the peers' medians.

    The peers run before each round, so that a drift in the machine's speed falls on all alike.
    """
    one_round = sum(timed.seconds() for timed in (subject, *peers.values()))
    rounds = min(max(int(_SECONDS_PER_BENCHMARK / one_round), _FEWEST_ROUNDS), _MOST_ROUNDS)
    samples: dict[str, list[float]] = {name: [] for name in peers}

    def run_peers() -> None:
        for name, peer in peers.items():
            samples[name].append(peer.seconds())

    def run_subject() -> None:
        CLOCK.now += subject.seconds()

    benchmark.pedantic(run_subject, setup=run_peers, rounds=rounds)
    return {name: statistics.median(times) for name, times in samples.items()}


def hold_to_floor(benchmark: Any, floor_seconds: float) -> None:
    seconds = benchmark.stats["median"]
    assert seconds >= floor_seconds, (
        f"{seconds:.3g} s is below the floor of {floor_seconds:.3g} s, so the timing is wrong"
    )
    benchmark.extra_info.update(floor_seconds=floor_seconds)
