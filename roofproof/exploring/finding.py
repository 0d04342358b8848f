"""What a search found."""

from dataclasses import dataclass, field
from typing import Any

from hypothesis.errors import Unsatisfiable

from roofproof.properties.harness.attack import Attack
from roofproof.properties.harness.errors import OracleError, ViolationError, reason_for
from roofproof.properties.harness.settings import Example
from roofproof.spec.errors import BadInputError


class RefutedError(ViolationError):
    """The claim is false for this example. `values` are those of its terms."""

    def __init__(self, values: dict[str, Any]) -> None:
        super().__init__()
        self.values = values


@dataclass
class Finding:
    examples: int = 0
    passed_over: int = 0  # the calculator refused them, or the claim had no value
    why_passed_over: str = "no valid config has those fields"
    counterexample: Example | None = None
    values: dict[str, Any] = field(default_factory=dict)
    reason: str | None = None  # where the calculator broke, or disagreed with its oracle
    boundary: dict[str, int] = field(default_factory=dict)  # just below it, where the claim holds
    unused: list[str] = field(default_factory=list)  # variables that were set, to no effect


def finding_of(attack: Attack) -> Finding:
    """Only the calculator can refute a claim. Any other failure is raised as what it is."""
    found = Finding(attack.examples, attack.declined + attack.not_applicable)
    found.why_passed_over = attack.why_unjudged or found.why_passed_over
    if not attack.failure or isinstance(error := attack.failure.error, Unsatisfiable):
        return found
    if isinstance(error, OracleError):
        raise BadInputError(reason_for(error))
    if not isinstance(error, ViolationError):
        raise error
    found.counterexample = attack.failure.example
    if isinstance(error, RefutedError):
        found.values = error.values
    else:
        found.reason = str(error)
    return found
