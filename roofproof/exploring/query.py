"""What the user asked, and the cases into which that divides."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from roofproof.exploring.usage import Usage
from roofproof.harness.claims.claim import Claim
from roofproof.spec.errors import BadInputError
from roofproof.spec.questions import Config
from roofproof.spec.schema import VARIABLES

_MOST_CASES = 4096
_MOST_EXAMPLES, _FEWEST_EXAMPLES = 400, 8
_MILLISECONDS_FOR_ONE_CASE, _MILLISECONDS_FOR_ALL = 2000, 5000
_EXAMPLES_WITH_AN_ORACLE, _FEWEST_WITH_AN_ORACLE = 60, 3
_LONGEST_WITH_AN_ORACLE = 2**17


class Setting(NamedTuple):
    """One `--set`. A range is searched, and each value of a list is a case of its own."""

    values: Sequence[Any]
    is_range: bool = False


class Case(NamedTuple):
    """One of the given models, with one value from each list. It gets a verdict of its own."""

    model: str | None
    listed: Mapping[str, Any]


@dataclass(frozen=True)
class Query:
    claim: Claim | None = None
    objective: Claim | None = None
    sign: int = 1  # -1 to minimize the objective
    worst: str | None = None
    models: Mapping[str, Config] = field(default_factory=dict)  # with none, they are drawn
    settings: Mapping[str, Setting] = field(default_factory=dict)
    realistic: bool = False
    examples: int | None = None
    seed: int = 0

    @cached_property
    def usage(self) -> Usage:
        expressions = (self.claim, self.objective, self.worst and Claim(self.worst))
        return Usage([each for each in expressions if each])

    @cached_property
    def unused(self) -> list[str]:
        """The variables that were set, to no effect."""
        usable = VARIABLES if self.worst else self.usage.may_be_set
        return [name for name in self.settings if name in VARIABLES and name not in usable]

    @cached_property
    def domains(self) -> dict[str, Sequence[Any]]:
        """The values of each variable in use, and of each field that is set."""
        given = {name: each.values for name, each in self.settings.items()}
        variables = [n for n in VARIABLES if n in self.usage.variables or n in given]
        return {name: given.get(name) or self._usual_values(name) for name in variables} | given

    @cached_property
    def lists(self) -> dict[str, Sequence[Any]]:
        return {
            name: values
            for name, (values, is_range) in self.settings.items()
            if len(values) > 1 and not is_range and name in self.domains
        }

    @cached_property
    def searched(self) -> list[str]:
        """What varies within a case, apart from a drawn model."""
        return [n for n, values in self.domains.items() if len(values) > 1 and n not in self.lists]

    @cached_property
    def cases(self) -> list[Case]:
        models: list[str | None] = [*self.models] if self.models else [None]
        if (number := len(models) * math.prod(map(len, self.lists.values()))) > _MOST_CASES:
            raise BadInputError(
                f"the models and lists make {number:,} cases, and at most {_MOST_CASES:,} are "
                "tried; give a range, such as 1..64, in place of a long list"
            )
        return [
            Case(model, dict(zip(self.lists, values, strict=True)))
            for model, *values in itertools.product(models, *self.lists.values())
        ]

    @cached_property
    def examples_per_case(self) -> int:
        """Fewer for slow functions, by a table and not by the clock, so that a run repeats."""
        if self.examples:
            return self.examples
        if self.worst or self.usage.asks_an_oracle:
            is_slow = "oracle.training_memory" in self.usage.functions
            shared = 0 if is_slow else _EXAMPLES_WITH_AN_ORACLE // len(self.cases)
            return max(_FEWEST_WITH_AN_ORACLE, shared)
        time = min(_MILLISECONDS_FOR_ONE_CASE, _MILLISECONDS_FOR_ALL / len(self.cases))
        affordable = int(time / self.usage.milliseconds(self.domains))
        return min(_MOST_EXAMPLES, max(_FEWEST_EXAMPLES, affordable))

    def _usual_values(self, name: str) -> Sequence[Any]:
        variable = VARIABLES[name]
        if self.realistic or variable.is_split or not isinstance(variable.values, range):
            return (self.realistic and variable.realistic) or variable.values
        if name == "tokens" and self.usage.asks_an_oracle:
            return range(1, _LONGEST_WITH_AN_ORACLE + 1)
        # `tokens < 10**9` must not hold merely because the usual range ends sooner.
        return range(1, max(variable.values[-1], 2 * max(self.usage.marks(name), default=0)) + 1)
