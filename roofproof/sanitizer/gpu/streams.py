"""Streams and events. Work runs when it is queued, so there is never anything to wait for."""

import contextlib
import itertools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Self

from roofproof.sanitizer.gpu.graphs import refuse_in_a_capture
from roofproof.sanitizer.gpu.placement import DEVICE
from roofproof.sanitizer.limits import note_a_made_up_figure

# Code that tunes itself by timing then makes the same choice on every run, and repeats little.
ELAPSED_MS = 1000.0
_handles = itertools.count()


class Event:
    def __init__(self, *_: Any, **__: Any) -> None:
        self.device = DEVICE

    def record(self, stream: object = None) -> None:
        pass

    def wait(self, stream: object = None) -> None:
        pass

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        refuse_in_a_capture()

    def elapsed_time(self, end_event: "Event") -> float:
        note_a_made_up_figure("Event.elapsed_time")
        return ELAPSED_MS


class Stream:
    def __init__(self, device: object = None, priority: int = 0, **_: Any) -> None:
        self.device, self.device_index, self.priority = DEVICE, 0, priority
        self.cuda_stream = self.stream_id = next(_handles)
        self._outer: list[Stream] = []

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def wait_event(self, event: Event) -> None:
        pass

    def wait_stream(self, stream: "Stream") -> None:
        pass

    def record_event(self, event: Event | None = None) -> Event:
        return event or Event()

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        refuse_in_a_capture()

    def __enter__(self) -> Self:
        self._outer.append(current_stream())
        set_stream(self)
        return self

    def __exit__(self, *_: object) -> None:
        set_stream(self._outer.pop())


DEFAULT_STREAM = Stream()
_current = ContextVar("stream", default=DEFAULT_STREAM)


def current_stream(device: object = None) -> Stream:
    return _current.get()


def set_stream(stream: Stream) -> None:
    _current.set(stream)


@contextlib.contextmanager
def on_stream(stream: Stream | None) -> Iterator[None]:
    with stream or current_stream():
        yield


def synchronize(device: object = None) -> None:
    refuse_in_a_capture()
