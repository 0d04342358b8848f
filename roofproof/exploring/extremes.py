"""The search for an expression's largest or smallest value, where the claim holds."""

from roofproof.exploring.finding import Extreme, Finding
from roofproof.exploring.lowering import lowest
from roofproof.exploring.refuting import with_counterexample
from roofproof.exploring.space import Point
from roofproof.exploring.trials import Trials
from roofproof.spec.arguments import show
from roofproof.spec.errors import BadInputError

_SHORT_AXIS = 16  # every value of it is tried
_MOST_ROUNDS = 8  # along a ridge, each round could gain a little for a long time


class _Climb:
    """Holds the best point so far. The claim is asked only about a point that would replace it."""

    def __init__(self, trials: Trials) -> None:
        self.trials, self.score = trials, float("-inf")
        self.best: Point | None = None

    def improves(self, point: Point | None) -> bool:
        score = self._score(point)
        if score is None or score <= self.score or self.trials.fails(point) is not False:
            return False
        self.best, self.score = point, score
        return True

    def ties(self, point: Point | None) -> bool | None:
        if (score := self._score(point)) is None or score < self.score:
            return None if score is None else False
        fails = self.trials.fails(point)
        return None if fails is None else not fails

    def breaks(self, point: Point | None) -> bool | None:
        answers = self._score(point), self.trials.fails(point)
        if point and self.trials.of(point).broke:
            return True
        return None if None in answers else False

    def along(self, axis: str) -> None:
        """To the best value on this axis, and to the lowest of those that tie."""
        space = self.trials.space

        def tries(index: int) -> bool:
            assert self.best
            return 0 <= index < size and self.improves(space.moved(self.best, **{axis: index}))

        assert self.best
        size = self.best.sizes[axis]
        is_short = size <= max(_SHORT_AXIS, self.trials.query.examples_per_case // 3)
        for index in range(size) if is_short else (0, size - 1):
            tries(index)
        for stride in [] if is_short else [*self.trials.query.usage.strides(axis), 1]:
            # Steps double while they help, and halve when they do not.
            steps = 1 << (self.best.picks.get(axis, 0) // stride + 1).bit_length() - 1
            while steps:
                here = self.best.picks.get(axis, 0)
                has_moved = tries(here + steps * stride) or tries(here - steps * stride)
                steps = steps * 2 if has_moved else steps // 2
        if axis in self.best.picks:
            self.best, _ = lowest(self.trials, self.best, axis, self.ties)
            self.score = self._score(self.best) or 0

    def _score(self, point: Point | None) -> float | None:
        objective = self.trials.query.objective
        assert objective
        value = self.trials.read(point, lambda names: names.value(objective))
        if value is not None and (type(value) not in (int, float) or not abs(value) < 1e300):
            raise BadInputError(f"{objective.text} must give a finite number, not {show(value)}")
        return None if value is None else self.trials.query.sign * value


def extreme(trials: Trials) -> Finding:
    """The best of the samples is moved along one axis after another, until none improves it."""
    climb, searched, before = _Climb(trials), trials.space.searched, None
    for point in trials.samples():
        climb.improves(point)
        if trials.broken:
            break
    most_trials = len(trials) + 2 * trials.query.examples_per_case
    for _ in range(_MOST_ROUNDS):
        if not climb.best or climb.best.example == before or trials.broken:
            break
        before = climb.best.example
        for axis in sorted(climb.best.picks, key=lambda name: name not in searched):
            if axis in climb.best.picks and (axis in searched or len(trials) < most_trials):
                climb.along(axis)
    found = trials.finding()
    if trials.broken:
        return with_counterexample(found, trials, trials.broken.point, climb.breaks)
    if climb.best:
        found.extreme = Extreme(trials.query.sign * climb.score, climb.best.example)
        found.values, found.point = trials.of(climb.best).names.values, climb.best
    return found
