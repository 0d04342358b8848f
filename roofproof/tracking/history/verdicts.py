"""Each shape's verdict: against the baseline's usual time, and on any lasting change.

A series of times is cut into *levels*. A level ends at a *step*, which is plain from a single run,
or at a smaller *shift* that a t-test finds over several (`series.py`). A new run is slower if it is
a step above the median of the present level, or if it continues a shift upward. Where noise,
throttling or a slower control could explain that, it is inconclusive. Doubt excuses no slowdown of
more than the threshold: that is a regression all the same.
"""

import itertools
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Literal, NamedTuple

from roofproof.tracking.history import series
from roofproof.tracking.history.runs import (
    Measurement,
    Regression,
    Run,
    is_clearly_slower,
    noise_between,
    outgrown,
)

SpeedVerdict = Literal["same", "slower", "faster", "inconclusive"]
_MOST_BASELINE_RUNS = 60
_MOST_LEFT_OUT_RUNS = 10
_SETTLED_RUNS = 2
_MODEST_GAIN = 0.25


class Thresholds(NamedTuple):
    one_run: float = 0.05  # the slowdown that a single run may show, beyond its noise
    history: float = 0.01  # the least lasting change that counts

    @classmethod
    def of(cls, threshold: float | None) -> "Thresholds":
        """A threshold that the user gives holds for both."""
        return cls() if threshold is None else cls(threshold, threshold)


class Comparison(NamedTuple):
    verdict: SpeedVerdict
    change: float | None  # None if there is nothing to compare with
    noise: float
    regressions: tuple[Regression, ...] = ()
    doubt: str = ""  # why it is inconclusive
    may_be_slower: bool = False  # so it must not join the baseline


def judge(history: Sequence[Run], run: Run, name: str, thresholds: Thresholds) -> Comparison:
    """One shape of `run`. `history` is the saved runs of one name on this device, oldest first."""
    new = run.measurements[name]
    shapes = len(run.measurements)
    baseline, left_out = _earlier(history, new)
    if not baseline:
        doubt = "the baseline has no shape of this name and these sizes, timed in this way"
        return Comparison("inconclusive", None, new.spread, doubt=doubt)

    level = _present_level(baseline, shapes, thresholds)
    usual = _usual(level)
    change = new.seconds / usual.seconds - 1
    noise = noise_between(usual, new)
    grown = {each.figure: each for each in outgrown(usual, new, thresholds.one_run)}
    runs = [*level, *left_out, new]
    shift = _lasting_shift(runs, shapes, thresholds)

    doubt = ""
    if "seconds" not in grown:  # this run alone proves no slowdown
        if shift and shift.change > 0:
            change = new.seconds / shift.before - 1
            slow_runs = len(runs) - shift.at
            grown["seconds"] = Regression(
                name, "seconds", shift.before, new.seconds, noise, slow_runs
            )
            if _the_machine_slowed(runs, shift):
                doubt = "the control has slowed too"
        elif change > thresholds.one_run:
            doubt = _why_it_is_unproven(usual, new, thresholds)
    if new.extra.get("throttled"):
        doubt = "the GPU was throttled"
    if doubt:
        grown.pop("seconds", None)
        if change > thresholds.one_run:
            before = new.seconds / (1 + change)
            grown["seconds"] = Regression(name, "seconds", before, new.seconds, noise, doubt=doubt)
        regressions = tuple(grown.values())
        return Comparison("inconclusive", change, noise, regressions, doubt, may_be_slower=True)

    verdict: SpeedVerdict = "same"
    if "seconds" in grown:
        verdict = "slower"
    elif is_clearly_slower(new, usual, thresholds.one_run):
        verdict = "faster"
    elif max(usual.spread, new.spread) > thresholds.one_run:
        verdict = "inconclusive"
        doubt = "its rounds, or the baseline's, spread over the threshold"
    elif shift and shift.change < 0:
        verdict = "faster"
    elif _is_a_step(new, usual, thresholds):
        verdict = "inconclusive"
        doubt = "it may be faster, but its fastest round is not, or the control is faster too"
    return Comparison(verdict, change, noise, tuple(grown.values()), doubt)


def _earlier(
    history: Sequence[Run], new: Measurement
) -> tuple[list[Measurement], list[Measurement]]:
    """The baseline since the last accepted run, and the runs after it that were left out of it."""
    baseline: list[Measurement] = []
    left_out: list[Measurement] = []
    for run in history:
        old = run.counterpart_of(new)
        if old is None:
            continue
        if run.standing == "accepted":
            baseline = []
        if run.standing == "regressed" or old.name in run.doubted:
            left_out.append(old)
        else:
            baseline.append(old)
            left_out = []
    return baseline[-_MOST_BASELINE_RUNS:], left_out[-_MOST_LEFT_OUT_RUNS:]


def _why_it_is_unproven(usual: Measurement, new: Measurement, thresholds: Thresholds) -> str:
    if not _is_a_step(usual, new, thresholds):
        return "it may be slower, but that is within the spread of its rounds"
    if new.seconds / usual.seconds > 1 + thresholds.one_run + noise_between(usual, new):
        return "most of its rounds are slower, but not its fastest"
    return "it is slower, but so is the control"


def _lasting_shift(
    runs: Sequence[Measurement], shapes: int, thresholds: Thresholds
) -> series.Shift | None:
    """One that the latest run still shows. If it is back at the old level, the cause is mended."""
    shift = series.likeliest_shift([each.seconds for each in runs], shapes, thresholds.history)
    if shift and (runs[-1].seconds / shift.before - 1) / shift.change > 1 / 4:
        return shift
    return None


def _the_machine_slowed(runs: Sequence[Measurement], shift: series.Shift) -> bool:
    controls = [each.control_seconds or 0 for each in runs]
    if not all(controls):
        return False
    drift = median(controls[shift.at :]) / median(controls[: shift.at]) - 1
    return drift > shift.change / 2 and series.grows_at(controls, shift.at)


def _present_level(
    baseline: list[Measurement], shapes: int, thresholds: Thresholds
) -> list[Measurement]:
    """A gain starts a new level. A loss never does, since only `--accept` may excuse one."""
    level = baseline[:1]
    for at, run in enumerate(baseline[1:], 1):
        usual = level[-1]._replace(seconds=median(each.seconds for each in level))
        if _is_a_step(usual, run, thresholds):
            continue  # pytest-benchmark saves a run without judging it
        if not _is_a_step(run, usual, thresholds):
            level.append(run)
        elif _is_a_real_gain(baseline, at, usual, thresholds):
            level = [run]
    times = [each.seconds for each in level]
    shifts = _between_levels(times, series.shifts(times, shapes, thresholds.history))
    return level[max((each.at for each in shifts if each.change < 0), default=0) :]


def _is_a_real_gain(
    runs: Sequence[Measurement], at: int, usual: Measurement, thresholds: Thresholds
) -> bool:
    """One lucky run would otherwise make every later one a regression. So a modest gain over a
    settled level counts only once a second run shows it."""
    if at < _SETTLED_RUNS or usual.seconds >= (1 + _MODEST_GAIN) * runs[at].seconds:
        return True
    return at + 1 < len(runs) and _is_a_step(runs[at + 1], usual, thresholds)


def level_changes(
    runs: Sequence[Measurement], shapes: int, thresholds: Thresholds
) -> Iterator[series.Shift]:
    times = [each.seconds for each in runs]
    steps = [
        at
        for at, (old, new) in enumerate(itertools.pairwise(runs), 1)
        if _is_a_step(old, new, thresholds) or _is_a_step(new, old, thresholds)
    ]
    starts = list(steps)
    for start, end in itertools.pairwise([0, *steps, len(runs)]):
        starts += [start + at for at in series.shifts(times[start:end], shapes, thresholds.history)]
    return _between_levels(times, sorted(starts))


def _between_levels(times: Sequence[float], starts: Sequence[int]) -> Iterator[series.Shift]:
    """`starts` are where each level but the first begins."""
    bounds = [0, *starts, len(times)]
    for first, at, end in zip(bounds, bounds[1:], bounds[2:], strict=False):
        yield series.Shift(at, median(times[first:at]), median(times[at:end]))


def _is_a_step(quick: Measurement, slow: Measurement, thresholds: Thresholds) -> bool:
    return slow.seconds / quick.seconds > 1 + thresholds.one_run + max(quick.spread, slow.spread)


def _usual(runs: Sequence[Measurement]) -> Measurement:
    """The medians of their times. A peak has no noise, so the least is kept: it cannot creep."""
    controls = [each.control_seconds for each in runs if each.control_seconds]
    peaks = [each.extra["peak_bytes"] for each in runs if each.extra.get("peak_bytes")]
    return runs[-1]._replace(
        seconds=median(each.seconds for each in runs),
        fastest_seconds=median(each.fastest_seconds for each in runs),
        spread=median(each.spread for each in runs),
        extra={"peak_bytes": min(peaks)} if peaks else {},
        control_seconds=median(controls) if controls else None,
    )
