"""What every subject has in common, as a law sees it."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from roofproof.properties.harness.guard import guarded_call
from roofproof.properties.harness.known import KnownFailure
from roofproof.properties.harness.settings import Example, Settings
from roofproof.spec.attention.step import Step

Watcher = Callable[[str, Example, float], contextlib.AbstractContextManager[object]]
"""Wraps each call, given its name, example and time limit, for a supervisor outside the process."""


@dataclass
class Subject:
    """On its own, it stands for the built-in parts that golden files pin."""

    name: str
    target: Any = None
    settings: Settings = field(default_factory=Settings)
    known_failures: Mapping[str, KnownFailure] = field(default_factory=dict)
    unavailable: str | None = None  # why every law must be skipped here
    watcher: Watcher | None = None
    example: Example = field(default_factory=dict, init=False)  # the one being tried
    last_step: Step | None = field(default=None, init=False)  # a kernel's, saved when a law fails

    kinds: ClassVar[tuple[str | None, ...]] = (None,)
    usual_timeout: ClassVar[float] = 20

    def lacks(self, need: str) -> str | None:
        """Why a law that needs this must be skipped, or None."""
        return None

    def why_skipped(self, needs: Iterable[str]) -> str | None:
        return self.unavailable or next(filter(None, map(self.lacks, needs)), None)

    def call(self, name: str, call: Callable[[], Any]) -> Any:
        seconds = self.settings.timeout or self.usual_timeout
        watched = self.watcher and self.watcher(name, self.example, seconds)
        with watched or contextlib.nullcontext():
            return guarded_call(name, call, seconds)
