"""What goes into a run of a law, and what comes out."""

from dataclasses import dataclass, field
from typing import Any, Literal

Example = dict[str, Any]
"""A law's arguments. They are plain JSON, so any counterexample can be saved and loaded."""

PROFILES = {"quick": 1, "ci": 3, "deep": 30}  # times each law's own number of examples
Status = Literal["passed", "failed", "known", "skipped"]
STATUSES: tuple[Status, ...] = ("passed", "failed", "known", "skipped")


@dataclass(frozen=True)
class Settings:
    profile: str = "quick"
    seed: int = 0
    tolerance: float = 0.0  # a fraction, by which a calculator's figures may be off
    any_shape: bool = False
    tight: bool = False
    device: str = "cpu"
    timeout: float | None = None  # seconds for one call; None: what suits the kind of subject
    shrink: bool = True
    failures_folder: str | None = None  # where counterexamples are saved, and tried first from


@dataclass
class Outcome:
    name: str
    statement: str
    subject: str
    status: Status
    model: str | None = None
    examples: int = 0
    declined: int = 0
    reason: str | None = None
    counterexample: Example | None = None
    saved: str | None = None
    seconds: float = field(default=0.0, compare=False)
