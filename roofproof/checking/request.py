"""What one run is asked to check."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from roofproof.properties.harness.declaration import Law, laws_in
from roofproof.properties.harness.settings import Settings
from roofproof.spec.arguments import choice
from roofproof.spec.questions import Config

LAW_PACKAGES = ("roofproof.properties", "roofproof.golden")
FAILURES_FOLDER = str(Path(".roofproof", "failures"))


@functools.cache
def all_laws() -> dict[str, Law]:
    return laws_in(*LAW_PACKAGES)


def law_names(given: Iterable[str]) -> tuple[str, ...]:
    return tuple(choice("law", name.removeprefix("test_"), all_laws()) for name in given)


@dataclass(frozen=True)
class Request:
    settings: Settings
    references: dict[str, Any] = field(default_factory=dict)  # by kind: a REF, or the object
    models: Mapping[str, Config] = field(default_factory=dict)  # by the name that the user gave
    laws: tuple[str, ...] = ()  # none: all
    known_failures: str | None = None
    benchmarks: bool = False  # asked for by name, so they run on a CPU too
    journal_folder: str | None = None  # where a worker notes its call, in case that kills it
