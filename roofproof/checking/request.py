"""What one run is asked to check."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

from roofproof.properties.harness.declaration import Law, laws_in
from roofproof.properties.harness.settings import Settings
from roofproof.spec.calculator import Config

LAW_PACKAGES = ("roofproof.properties", "roofproof.golden")


@functools.cache
def all_laws() -> dict[str, Law]:
    return laws_in(*LAW_PACKAGES)


@dataclass(frozen=True)
class Request:
    settings: Settings
    references: dict[str, str] = field(default_factory=dict)  # by kind of subject
    models: Mapping[str, Config] = field(default_factory=dict)  # by the name that the user gave
    laws: tuple[str, ...] = ()  # none: all
    known_failures: str | None = None
    benchmarks: bool = False  # asked for by name, so they run on a CPU too
    journal_folder: str | None = None  # where a worker notes its call, in case that kills it
