"""Tries points, once each, and counts what they covered."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from roofproof.exploring.asking import Calculators, CannotSplitError
from roofproof.exploring.fields import fields_of
from roofproof.exploring.finding import REAL_SIZES, Finding, widened
from roofproof.exploring.names import Names
from roofproof.exploring.query import Case, Query
from roofproof.exploring.space import SPLITS, Point, Space
from roofproof.harness.errors import (
    DeclinedError,
    HungError,
    NotApplicableError,
    OracleError,
    ViolationError,
)
from roofproof.harness.settings import Example
from roofproof.spec.arguments import show

_Result = TypeVar("_Result")
_DECLINES_TO_DROP_A_FAMILY = 3
_SIZES_SHOWN = ("hidden_size", "num_hidden_layers")


@dataclass
class Trial:
    point: Point
    names: Names
    unjudged: Exception | None = None
    broke: ViolationError | None = None

    @property
    def family(self) -> str:
        return str(self.point.example["config"].get("model_type"))


class Trials:
    def __init__(self, query: Query, case: Case, calculators: Calculators) -> None:
        self.query, self.space, self.calculators = query, Space(query, case), calculators
        self._trials: dict[str, Trial] = {}
        self._declines = defaultdict[str, Counter[str]](Counter)  # by family, and then by function
        self._answered = defaultdict[str, set[str]](set)
        self.broken: Trial | None = None  # the last on which a calculator broke

    def __len__(self) -> int:
        return len(self._trials)

    @property
    def has_hung(self) -> bool:
        return bool(self.broken and isinstance(self.broken.broke, HungError))

    def of(self, point: Point) -> Trial:
        key = json.dumps(point.example, sort_keys=True, default=repr)
        if key not in self._trials:
            self._trials[key] = Trial(point, Names(self.calculators, point.example))
        return self._trials[key]

    def read(self, point: Point | None, reading: Callable[[Names], _Result]) -> _Result | None:
        """None if the point has no answer, or a calculator broke on it."""
        if point is None or self.has_hung:  # each further hang would take as long
            return None
        trial = self.of(point)
        if trial.unjudged or trial.broke:
            return None
        try:
            result = reading(trial.names)
        except ViolationError as error:
            trial.broke, self.broken = error, trial
        except (NotApplicableError, DeclinedError, OracleError) as error:
            trial.unjudged = error.with_traceback(None)
            self._declines[trial.family][trial.names.asking] += isinstance(error, DeclinedError)
        else:
            self._answered[trial.family] |= {*trial.names.answered, trial.names.asking}
            return result
        return None

    def fails(self, point: Point | None) -> bool | None:
        """Whether the claim is false there, or a calculator breaks. None if it has no answer."""
        claim = self.query.claim
        if point is None or self.has_hung:
            return None
        holds = self.read(point, lambda names: names.holds(claim) if claim else True)
        return True if self.of(point).broke else None if holds is None else not holds

    def samples(self) -> Iterator[Point]:
        """As many as the query asks for. Those that do not count are replaced, up to a limit."""
        wanted, counted = self.query.examples_per_case, 0
        pinned = [point for point in self.space.pinned() if point][: wanted // 4]
        tries = 4 * wanted + _DECLINES_TO_DROP_A_FAMILY * len(self.space.families)
        for number, point in zip(range(tries), self.space.samples(self._is_dropped), strict=False):
            if point is not None:
                before = len(self)
                yield point
                trial = self.of(point)
                is_left_out = self._times_declined(trial.family) or self._cannot_run(trial)
                counted += len(self) > before and not is_left_out
            none_is_valid = not len(self) and number > 2 * len(self.space.families) + wanted // 10
            if counted >= wanted - len(pinned) or self.has_hung or none_is_valid:
                break
        yield from pinned

    def finding(self) -> Finding:
        """The tally of the trials so far."""
        found = Finding(needs_real_sizes=bool(self.space.families) and not self.query.worst)
        reasons = Counter[str]()
        for trial in self._trials.values():
            if self._times_declined(trial.family):
                found.declined |= {trial.family: str(trial.unjudged)} if trial.unjudged else {}
            elif self._cannot_run(trial):
                found.impossible_splits += 1
                found.why_passed_over = str(trial.unjudged)
            else:
                parts = [*trial.names.reached, *[REAL_SIZES] * (not trial.point.is_toy)]
                (found.unjudged_in if trial.unjudged else found.judged_in).update(parts)
                if trial.unjudged:
                    found.passed_over += 1
                    reasons[_why(trial.unjudged)] += 1
                else:
                    found.examples += 1
                    found.families.add(trial.family)
                    found.ranges = widened(found.ranges, self._figures(trial.point.example))
        whys = [*reasons, *found.declined.values(), found.why_passed_over or self._why_no_config()]
        found.why_passed_over = max(whys, key=reasons.__getitem__)
        found.is_exhaustive = len(self) >= self.space.size
        found.untried = {*self.space.families} - {each.family for each in self._trials.values()}
        return found

    def _figures(self, example: Example) -> Iterable[tuple[str, tuple[int, int]]]:
        names: list[str] = [*self.query.domains, *_SIZES_SHOWN, *sorted(self.query.usage.fields)]
        values: dict[str, Any] = fields_of(example["config"]) | example
        return ((name, (values[name],) * 2) for name in names if type(values.get(name)) is int)

    def _times_declined(self, family: str) -> int:
        """By a function that has never answered for that family, among drawn models."""
        declines = self._declines[family].items() if self.space.families else ()
        return sum(n for function, n in declines if function not in self._answered[family])

    def _is_dropped(self, family: str) -> bool:
        return self._times_declined(family) >= _DECLINES_TO_DROP_A_FAMILY

    def _cannot_run(self, trial: Trial) -> bool:
        """A split that cannot run is no example, where the search itself chose it or the toy."""
        is_ours = trial.point.is_toy or any(name in SPLITS for name in self.space.searched)
        return is_ours and isinstance(trial.unjudged, CannotSplitError)

    def _why_no_config(self) -> str:
        given = (f"{k}={show(v[0])}" for k, v in self.space.domains.items() if len(v) == 1)
        return f"no valid config has {', '.join(given) or 'those fields'}"


def _why(error: Exception) -> str:
    return f"the oracle failed: {error}" if isinstance(error, OracleError) else str(error)
