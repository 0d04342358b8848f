"""The shapes of a baseline that a run lacks, behind which a slowdown could hide."""

from collections.abc import Sequence

from roofproof.tracking.history.runs import Measurement, Run
from roofproof.tracking.timing.bench import Bench


def missing_shapes(history: Sequence[Run], bench: Bench, run: Run) -> dict[str, str]:
    """Each with its reason. `run` is what `bench` has timed so far: a shape that is yet to be timed
    is not missing, and nor is a whole group that was left out on purpose, as by `--only`."""
    reasons = {
        name: _why_it_is_missing(old, bench, run)
        for name, old in _baseline_shapes(history).items()
        if old.group in bench.plan.groups
    }
    return {name: why for name, why in reasons.items() if why}


def _baseline_shapes(history: Sequence[Run]) -> dict[str, Measurement]:
    """The latest run may have had only some of them, so a shape stays until it is dropped."""
    shapes: dict[str, Measurement] = {}
    for run in history:
        if run.standing != "regressed":
            shapes = {name: each for name, each in shapes.items() if name not in run.dropped}
            shapes.update(run.measurements)
    return shapes


def _why_it_is_missing(old: Measurement, bench: Bench, run: Run) -> str | None:
    if run.counterpart_of(old):
        return None
    planned = [name for name, each in bench.fingerprints.items() if old.is_shape(name, each)]
    if not planned:
        if old.name in bench.fingerprints:
            return "the baseline has it with other sizes, or for another contract"
        return "the baseline has it, and this run does not"
    name = planned[0]
    if name in bench.skips:
        return f"it was timed before, and now {bench.skips[name]}"
    if name not in run.measurements:
        return None  # it failed, or its turn has not come
    if old.extra.get("eager"):
        return "it was timed without a graph before, and now in one"
    return "it was timed in a graph before, and now without one"
