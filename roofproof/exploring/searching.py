"""Answers a query case by case, with a search for a counterexample or for an extreme."""

import math

from roofproof.exploring.asking import Calculators
from roofproof.exploring.bisection import lowest_where, shrink_counterexample
from roofproof.exploring.conclusion import CaseResult, Conclusion, Extreme, SearchResult
from roofproof.exploring.evaluating import Evaluator
from roofproof.exploring.query import Case, Query
from roofproof.exploring.space import Point
from roofproof.exploring.validation import validate
from roofproof.exploring.workers import Workers
from roofproof.spec.arguments import show
from roofproof.spec.errors import BadInputError

_MAX_AXIS_TO_SCAN = 16  # every value of such an axis is tried, whatever the budget
_MAX_CLIMBING_PASSES = 8  # along a ridge, each pass could gain a little for a long time


def search(query: Query, workers: Workers) -> Conclusion:
    workers.each(validate, [(query,)])  # if a calculator crashes here, the search will report it
    results = workers.each(search_case, [(query, case) for case in query.cases], "cases")
    return Conclusion(query, list(map(CaseResult, query.cases, results)))


def search_case(calculators: Calculators, query: Query, case: Case) -> SearchResult:
    evaluator = Evaluator(query, case, calculators)
    if query.worst:
        from roofproof.exploring.worst import find_worst_error  # slow: the laws import torch

        return find_worst_error(evaluator)
    if query.objective:
        return find_extreme(evaluator)
    return find_counterexample(evaluator)


def find_counterexample(evaluator: Evaluator) -> SearchResult:
    """Samples until the claim fails, and shrinks that example."""
    for point in evaluator.samples():
        if evaluator.fails(point):
            return shrink_counterexample(evaluator.fails, point, evaluator)
    return evaluator.tally()


def find_extreme(evaluator: Evaluator) -> SearchResult:
    """Finds the objective's best value among the points where the claim holds.

    This is coordinate ascent. It starts at the best of the samples, and moves that point to the
    best place on one axis after another, until a whole pass leaves it where it was. If a calculator
    breaks on the way, the result is that counterexample.
    """
    climber = _Climber(evaluator)
    for point in evaluator.samples():
        climber.move_if_better(point)
        if evaluator.last_violation:
            break

    searched = evaluator.space.searched
    max_examples = evaluator.examples_tried + 2 * evaluator.query.examples_per_case
    previous = None
    for _ in range(_MAX_CLIMBING_PASSES):
        if not climber.best or climber.best.example == previous or evaluator.last_violation:
            break
        previous = climber.best.example
        # The searched axes go first. A generated model's keys follow, while the budget lasts.
        for axis in sorted(climber.best.indices, key=lambda name: name not in searched):
            is_affordable = axis in searched or evaluator.examples_tried < max_examples
            if axis in climber.best.indices and is_affordable:
                climber.climb(axis)

    if evaluator.last_violation:
        broken = evaluator.last_violation.point
        return shrink_counterexample(climber.breaks_a_calculator, broken, evaluator)
    result = evaluator.tally()
    if climber.best:
        result.extreme = Extreme(evaluator.query.sign * climber.best_score, climber.best.example)
        result.point = climber.best
        result.values = evaluator.evaluation_of(climber.best).namespace.values_read
    return result


class _Climber:
    """Holds the best point so far. A point's score is its objective, negated to minimize."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self.best: Point | None = None
        self.best_score = -math.inf

    def move_if_better(self, point: Point | None) -> bool:
        """The claim is evaluated only where the score improves, which saves most of its calls."""
        score = self._score(point)
        if score is None or score <= self.best_score or self._evaluator.fails(point) is not False:
            return False
        self.best = point
        self.best_score = score
        return True

    def climb(self, axis: str) -> None:
        """Moves to the best index on one axis, and to the lowest of any that tie."""
        assert self.best
        query = self._evaluator.query
        length = self.best.axis_lengths[axis]
        if length <= max(_MAX_AXIS_TO_SCAN, query.examples_per_case // 3):
            for index in range(length):
                self._try_index(axis, index)
        else:
            self._try_index(axis, 0)
            self._try_index(axis, length - 1)
            for stride in [*query.usage.strides(axis), 1]:
                self._gallop(axis, stride, length)
        if axis in self.best.indices:
            self.best, _ = lowest_where(self._is_as_good, self.best, axis, self._evaluator)
            self.best_score = self._score(self.best) or 0

    def _gallop(self, axis: str, stride: int, length: int) -> None:
        """Steps up or down by a multiple of `stride`, which doubles on a gain and else halves."""
        assert self.best
        strides_from_start = self.best.indices.get(axis, 0) // stride + 1
        multiple = 2 ** (strides_from_start.bit_length() - 1)  # rounded down to a power of two
        while multiple:
            here = self.best.indices.get(axis, 0)
            targets = (here + multiple * stride, here - multiple * stride)
            has_moved = any(0 <= i < length and self._try_index(axis, i) for i in targets)
            multiple = multiple * 2 if has_moved else multiple // 2

    def _try_index(self, axis: str, index: int) -> bool:
        assert self.best
        return self.move_if_better(self._evaluator.space.moved(self.best, {axis: index}))

    def _is_as_good(self, point: Point | None) -> bool | None:
        score = self._score(point)
        if score is None:
            return None
        if score < self.best_score:
            return False
        fails = self._evaluator.fails(point)
        return None if fails is None else not fails

    def breaks_a_calculator(self, point: Point | None) -> bool | None:
        """In the objective or in the claim. None if the point has no answer."""
        score = self._score(point)
        fails = self._evaluator.fails(point)
        if point and self._evaluator.evaluation_of(point).violation:
            return True
        return None if score is None or fails is None else False

    def _score(self, point: Point | None) -> float | None:
        query = self._evaluator.query
        objective = query.objective
        assert objective
        value = self._evaluator.evaluate(point, lambda namespace: namespace.value(objective))
        if value is None:
            return None
        if type(value) not in (int, float) or not abs(value) < 1e300:
            raise BadInputError(f"{objective.text} must give a finite number, not {show(value)}")
        score: float = query.sign * value
        return score
