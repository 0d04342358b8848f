"""Finds a launch that starts early and does not wait for the one before it.

With `launch_pdl=True`, programmatic dependent launch, a kernel may start while the previous one is
still running. What that one writes is visible only after `gdc_wait()`.
"""

import contextlib
from collections.abc import Iterator

import numpy as np

from roofproof.sanitizer.checks.base import Check, TracedAccess
from roofproof.sanitizer.watcher import Addresses, running_launch


class EarlyAccesses(Check):
    def __init__(self) -> None:
        super().__init__()
        self._written: list[Addresses] = []  # by the running launch
        self._pending: Addresses = np.empty(0, np.int64)  # by the one before, if it may not be done
        self._has_waited = False

    @contextlib.contextmanager
    def around_launch(self) -> Iterator[None]:
        launch = running_launch.get()
        starts_early = launch is not None and launch.options.get("launch_pdl")
        earlier = self._written if starts_early else []
        self._pending = np.sort(np.concatenate([self._pending[:0], *earlier]))
        self._written = []
        yield

    def on_other_work(self) -> None:
        """A torch operation has run, so the next launch does not follow the last one directly."""
        self._written = []

    def on_dependency_wait(self) -> None:
        self._has_waited = True

    def on_program_end(self) -> None:
        self._has_waited = False

    def on_access(self, traced: TracedAccess) -> None:
        if traced.access.writes:
            self._written.append(traced.addresses)
        if self._has_waited or not self._pending.size or traced.argument is None:
            return
        # Not np.isin, which would sort all that is pending again for every access.
        places = np.searchsorted(self._pending, traced.addresses).clip(max=self._pending.size - 1)
        early = traced.addresses[self._pending[places] == traced.addresses]
        if early.size:
            address = int(early[0])
            message = (
                f"{traced.action()} {traced.argument.describe(address)} before any gdc_wait(), "
                "and with launch_pdl the launch that writes it may still be running"
            )
            self.report(traced.finding("race", message, address))
