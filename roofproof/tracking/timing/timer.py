"""Times one call: on a GPU as a graph replay between device events, from a cold L2."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from roofproof.harness.errors import ViolationError, describe

# Several times any L2. Reading it also takes long enough for the host to queue the replay.
_FLUSH_BYTES = 2**29


class CaptureError(Exception):
    """A call could not be captured in a CUDA graph. CUDA may then be unusable in this process."""


class TimedCall:
    """A call made ready for timing. `output` is what its latest run gave."""

    def __init__(self, call: Callable[[], Any], device: str, *, graph: bool = True) -> None:
        self._call = call
        self.device = device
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
        start = torch.cuda.Event(enable_timing=True)
        end = torch.cuda.Event(enable_timing=True)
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

    def median_seconds(self, rounds: int = 9) -> float:
        return statistics.median(self.seconds() for _ in range(rounds))


@functools.cache
def _flush_buffer() -> torch.Tensor:
    return torch.zeros(_FLUSH_BYTES // 4, device="cuda")


def assert_above_floor(seconds: float, floor_seconds: float) -> None:
    if not seconds >= floor_seconds:
        raise ViolationError(
            f"{seconds:.3g} s is below the floor of {floor_seconds:.3g} s, so the timing is wrong"
        )


def _timers() -> dict[str, object]:
    """All that a kernel could replace in order to look fast."""
    return {
        "time.perf_counter": time.perf_counter,
        "TimedCall.seconds": TimedCall.seconds,
        "_flush_buffer": _flush_buffer,
        "torch.cuda.synchronize": torch.cuda.synchronize,
        "torch.cuda.Event": torch.cuda.Event,
        "torch.cuda.Event.record": torch.cuda.Event.record,
        "torch.cuda.Event.elapsed_time": torch.cuda.Event.elapsed_time,
        "torch.cuda.Event.synchronize": torch.cuda.Event.synchronize,
        "torch.cuda.CUDAGraph.replay": torch.cuda.CUDAGraph.replay,
        "torch.cuda.graph": torch.cuda.graph,
    }


_TRUE_TIMERS = _timers()  # this module is imported before any kernel is


def assert_timers_are_untouched(name: str) -> None:
    for timer, now in _timers().items():
        if now is not _TRUE_TIMERS[timer]:
            raise ViolationError(f"{name} replaced {timer}, which its timing relies on")
