"""Evaluates a case's claim once per point, and counts what the points covered."""

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from roofproof.exploring.asking import Calculators, CannotSplitError, InvalidInputError, Namespace
from roofproof.exploring.conclusion import SearchResult
from roofproof.exploring.fields import inputs_of
from roofproof.exploring.query import Case, Query
from roofproof.exploring.space import SPLITS, Point, Space
from roofproof.harness.errors import (
    DeclinedError,
    HungError,
    NotApplicableError,
    OracleError,
    ViolationError,
)
from roofproof.spec.arguments import show
from roofproof.spec.schema import VARIABLES

_Value = TypeVar("_Value")
_DECLINES_TO_DROP_A_FAMILY = 3
_SHORT_RANGE = 16  # each value of such a `--set` range must be judged, and the ends of any other
_ATTEMPTS_AT_A_VALUE = 3


@dataclass
class Evaluation:
    """What is known about one example."""

    point: Point
    namespace: Namespace
    no_answer: Exception | None = None  # why it cannot be judged
    violation: ViolationError | None = None  # how a calculator broke on it

    @property
    def family(self) -> str:
        return str(self.point.example["config"].get("model_type"))


class Evaluator:
    """Remembers every example of one case, so that a search may return to a point for free."""

    def __init__(self, query: Query, case: Case, calculators: Calculators) -> None:
        self.query = query
        self.space = Space(query, case)
        self.calculators = calculators
        self.last_violation: Evaluation | None = None
        self.notes_where_it_holds: set[str] = set()  # so they do not say why it is false
        self._evaluations: dict[str, Evaluation] = {}
        # By family: how often each function declined it, and which functions answered for it.
        self._declines: dict[str, Counter[str]] = defaultdict(Counter)
        self._answered: dict[str, set[str]] = defaultdict(set)

    @property
    def examples_tried(self) -> int:
        return len(self._evaluations)

    @property
    def has_hung(self) -> bool:
        """Nothing is evaluated after a hang, since each further one would cost a whole timeout."""
        return bool(self.last_violation and isinstance(self.last_violation.violation, HungError))

    def evaluation_of(self, point: Point) -> Evaluation:
        key = json.dumps(point.example, sort_keys=True, default=repr)
        if key not in self._evaluations:
            self._evaluations[key] = Evaluation(point, Namespace(self.calculators, point.example))
        return self._evaluations[key]

    def evaluate(
        self, point: Point | None, function: Callable[[Namespace], _Value]
    ) -> _Value | None:
        """The function's value at a point, or None if there is no answer or a calculator broke."""
        if point is None or self.has_hung:
            return None
        evaluation = self.evaluation_of(point)
        if evaluation.no_answer or evaluation.violation:
            return None
        namespace = evaluation.namespace
        try:
            value = function(namespace)
        except ViolationError as error:
            evaluation.violation = error
            self.last_violation = evaluation
            return None
        except (NotApplicableError, DeclinedError, OracleError) as error:
            evaluation.no_answer = error.with_traceback(None)
            if isinstance(error, DeclinedError):
                self._declines[evaluation.family][namespace.last_function] += 1
            return None
        answered = namespace.answered_functions | {namespace.last_function}
        self._answered[evaluation.family] |= answered
        return value

    def fails(self, point: Point | None) -> bool | None:
        """Whether the claim is false there, or a calculator breaks. None if there is no answer."""
        if point is None or self.has_hung:
            return None
        claim = self.query.claim
        holds = self.evaluate(point, lambda namespace: namespace.holds(claim) if claim else True)
        evaluation = self.evaluation_of(point)
        if evaluation.violation:
            return True
        if holds:
            self.notes_where_it_holds.update(evaluation.namespace.notes)
        return None if holds is None else not holds

    def samples(self) -> Iterator[Point]:
        """As many points as the query asks for. The caller evaluates each before it takes the next.

        A repeated or ignored example does not count, and is replaced, up to a limit. The pinned
        configs come last, and take at most a quarter of the examples.
        """
        wanted = self.query.examples_per_case
        families = len(self.space.families)
        pinned = [point for point in self.space.pinned() if point][: wanted // 4]
        max_attempts = 4 * wanted + _DECLINES_TO_DROP_A_FAMILY * families
        attempts_to_find_a_valid_config = 2 * families + wanted // 10

        counted = 0
        attempts = itertools.islice(self.space.samples(self._is_dropped), max_attempts)
        for attempt, point in enumerate(attempts):
            if point is not None:
                tried_before = self.examples_tried
                yield point
                evaluation = self.evaluation_of(point)
                if self.examples_tried > tried_before and not self._is_ignored(evaluation):
                    counted += 1
            if counted >= wanted - len(pinned) or self.has_hung:
                break
            if self.examples_tried == 0 and attempt > attempts_to_find_a_valid_config:
                break
        yield from pinned
        yield from self._at_the_values_missed()

    def _at_the_values_missed(self) -> Iterator[Point]:
        """Moves examples that had an answer to each value that the user named and none has had."""
        for name, index in self._named_values():
            value = self.space.domains[name][index]
            judged = [each for each in self._evaluations.values() if not each.no_answer]
            if any(each.point.example[name] == value for each in judged):
                continue
            judged.sort(key=lambda each: each.point.is_toy)  # a toy allows few splits
            for start in judged[:_ATTEMPTS_AT_A_VALUE]:
                if not (point := self.space.moved(start.point, {name: index})):
                    continue
                yield point
                if not self.evaluation_of(point).no_answer:
                    break

    def _named_values(self) -> Iterator[tuple[str, int]]:
        """Those of each variable that `--set` gives a range, as indices."""
        for name in self.space.searched:
            if name in VARIABLES and name in self.query.overrides:
                count = len(self.space.domains[name])
                for index in range(count) if count <= _SHORT_RANGE else (0, count - 1):
                    yield name, index

    def tally(self) -> SearchResult:
        """The counts and the coverage of the examples so far."""
        result = SearchResult(
            is_exhaustive=self.examples_tried >= self.space.size,
            needs_production_sizes=bool(self.space.families) and not self.query.worst,
            untried_families=set(self.space.families),
            notes_where_it_holds=self.notes_where_it_holds,
        )
        reasons: Counter[str] = Counter()
        last_split_error = ""
        for evaluation in self._evaluations.values():
            result.untried_families.discard(evaluation.family)
            if self._times_declined(evaluation.family):
                if evaluation.no_answer:
                    result.declined_families[evaluation.family] = str(evaluation.no_answer)
            elif self._is_impossible_split(evaluation):
                result.impossible_splits += 1
                last_split_error = str(evaluation.no_answer)
            elif evaluation.no_answer:
                reasons[_why_unanswered(evaluation)] += 1
                result.unanswered += 1
                result.unanswered_by_part.update(evaluation.namespace.reached_parts)
                if not evaluation.point.is_toy:
                    result.production_unanswered += 1
            else:
                self._count_as_judged(evaluation, result)

        if reasons:
            result.why_unanswered = max(reasons, key=lambda reason: reasons[reason])
        elif result.declined_families:
            result.why_unanswered = next(iter(result.declined_families.values()))
        else:
            result.why_unanswered = last_split_error or self._why_no_config_is_valid()
        result.has_a_valid_input = not all(
            isinstance(each.no_answer, InvalidInputError | CannotSplitError)
            for each in self._evaluations.values()
        )
        result.unjudged_values = self._unjudged_values()
        result.unjudged_part = self._unjudged_part_of_the_model(result)
        return result

    def _unjudged_values(self) -> dict[str, str]:
        """The values of `--set` ranges that were tried, and never had an answer."""
        tried = defaultdict[tuple[str, int], list[Evaluation]](list)
        for evaluation in self._evaluations.values():
            if self._is_ignored(evaluation):
                continue
            inputs = inputs_of(evaluation.point.example)
            for name in self.query.overrides.keys() & self.space.searched:
                if type(inputs.get(name)) is int:
                    tried[name, inputs[name]].append(evaluation)
        named = {(name, self.space.domains[name][index]) for name, index in self._named_values()}
        unjudged = {}
        for (name, value), evaluations in sorted(tried.items()):
            # In a long range, a value that was tried once may have met an awkward model.
            is_telling = (name, value) in named or len(evaluations) >= _ATTEMPTS_AT_A_VALUE
            if is_telling and all(map(self._hides_an_answer, evaluations)):
                unjudged[f"{name}={value}"] = _why_unanswered(evaluations[0])
        return unjudged

    def _unjudged_part_of_the_model(self, result: SearchResult) -> str | None:
        """Why a model or a family that the user named was judged only in part."""
        if self.query.worst:  # its law chooses the inputs, and may draw some that do not apply
            return None
        if self.space.model is None:
            tried = result.examples + result.unanswered
            if "model_type" in self.query.overrides and 3 * result.unanswered > tried:
                share = f"{result.unanswered:,} of {tried:,}"
                return f"{share} examples had no answer: {result.why_unanswered}"
            return None
        unanswered = [
            each
            for each in self._evaluations.values()
            if self._hides_an_answer(each) and not isinstance(each.no_answer, InvalidInputError)
        ]
        if not unanswered:
            return None
        lowest = min(unanswered, key=lambda each: list(each.point.indices.values()))
        inputs = inputs_of(lowest.point.example)
        where = ", ".join(f"{name}={show(inputs[name])}" for name in self.query.searched)
        return f"no answer at {where}: {_why_unanswered(lowest)}"

    def _hides_an_answer(self, evaluation: Evaluation) -> bool:
        """Whether the verdict might be another if this example had been judged."""
        if not evaluation.no_answer or isinstance(evaluation.no_answer, CannotSplitError):
            return False
        if self.query.objective:  # an input with a null or a division by zero is no candidate
            return isinstance(evaluation.no_answer, DeclinedError | OracleError)
        return True

    def _count_as_judged(self, evaluation: Evaluation, result: SearchResult) -> None:
        result.examples += 1
        result.families.add(evaluation.family)
        result.judged_by_part.update(evaluation.namespace.reached_parts)
        if not evaluation.point.is_toy:
            result.production_judged += 1
        inputs = inputs_of(evaluation.point.example)
        named_fields = sorted(self.query.usage.fields)
        for name in [*self.query.domains, "hidden_size", "num_hidden_layers", *named_fields]:
            if type(inputs.get(name)) is int:
                result.widen_range(name, inputs[name], inputs[name])

    def _is_ignored(self, evaluation: Evaluation) -> bool:
        return self._times_declined(evaluation.family) > 0 or self._is_impossible_split(evaluation)

    def _is_dropped(self, family: str) -> bool:
        return self._times_declined(family) >= _DECLINES_TO_DROP_A_FAMILY

    def _times_declined(self, family: str) -> int:
        """How often a generated family was declined by functions that never answered for it."""
        if not self.space.families:
            return 0
        return sum(
            count
            for function, count in self._declines[family].items()
            if function not in self._answered[family]
        )

    def _is_impossible_split(self, evaluation: Evaluation) -> bool:
        """Ignore an invalid split if we generated the degree or a toy model."""
        searches_splits = any(name in SPLITS for name in self.space.searched)
        is_generated = searches_splits or evaluation.point.is_toy
        return is_generated and isinstance(evaluation.no_answer, CannotSplitError)

    def _why_no_config_is_valid(self) -> str:
        fixed = [
            f"{name}={show(values[0])}"
            for name, values in self.space.domains.items()
            if len(values) == 1
        ]
        return f"no valid config has {', '.join(fixed) or 'those fields'}"


def _why_unanswered(evaluation: Evaluation) -> str:
    error = evaluation.no_answer
    return f"the oracle failed: {error}" if isinstance(error, OracleError) else str(error)
