"""How one law ended on one subject."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from roofproof.properties.harness.errors import Blame
from roofproof.properties.harness.settings import Example

Status = Literal["passed", "failed", "known", "skipped"]
STATUSES: tuple[Status, ...] = get_args(Status)


@dataclass
class Outcome:
    """Apart from `warnings`, the fields are the keys of a law in `check --json`."""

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
    blame: Blame | None = None  # for a failure
    authority: str | None = None
    warnings: tuple[str, ...] = ()  # about its known failure, and the libraries that ran it
