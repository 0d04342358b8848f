"""The search for the smallest example that refutes a claim."""

from roofproof.exploring.fields import fields_of
from roofproof.exploring.finding import Finding
from roofproof.exploring.lowering import Test, lowest
from roofproof.exploring.space import Point
from roofproof.exploring.trials import Trials

_FEWEST_TRIES_AT_A_SIMPLER_MODEL = 60


def refute(trials: Trials) -> Finding:
    failing = next(filter(trials.fails, trials.samples()), None)
    found = trials.finding()
    return found if failing is None else with_counterexample(found, trials, failing, trials.fails)


def with_counterexample(found: Finding, trials: Trials, point: Point, fails: Test) -> Finding:
    """Shrinks a point that fails: first what the user searches over, and then the model."""
    searched, before = trials.space.searched, None
    most_trials = len(trials) + max(
        _FEWEST_TRIES_AT_A_SIMPLER_MODEL, trials.query.examples_per_case
    )
    while point.example != before:
        before, found.boundary = point.example, {}
        for axis in searched:
            point, below = lowest(trials, point, axis, fails)
            if below and axis != "gpu":
                found.boundary[axis] = (fields_of(below.example["config"]) | below.example)[axis]
        for axis in [name for name in point.picks if name not in searched]:
            if axis in point.picks and len(trials) < most_trials:
                point, _ = lowest(trials, point, axis, fails)
    trial = trials.of(point)
    found.counterexample, found.point = point.example, None if trials.has_hung else point
    found.reason = str(trial.broke) if trial.broke else None
    found.values = {} if trial.broke else trial.names.values
    return found
