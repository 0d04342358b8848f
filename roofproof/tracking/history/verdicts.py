"""Each shape's verdict: against the baseline's usual time, and on any lasting change."""

import itertools
from collections.abc import Iterator, Sequence
from statistics import median, median_high
from typing import Literal, NamedTuple

from roofproof.tracking.history import series
from roofproof.tracking.history.runs import Measurement, Regression, Run, noise_between, outgrown

Verdict = Literal["same", "slower", "faster", "inconclusive"]
_MOST_RUNS, _MOST_RETRIES = 60, 10
_SETTLED_RUNS, _MODEST_GAIN = 2, 0.25


class Limits(NamedTuple):
    one_run: float = 0.05  # the slowdown that a single run may show, beyond its noise
    history: float = 0.01  # the least lasting change that counts

    @classmethod
    def of(cls, threshold: float | None) -> "Limits":
        """A threshold that the user gives holds for both."""
        return cls() if threshold is None else cls(threshold, threshold)


class Judged(NamedTuple):
    verdict: Verdict
    change: float | None  # None if there is nothing to compare with
    noise: float
    regressions: tuple[Regression, ...] = ()
    doubt: str = ""  # why it is inconclusive
    may_be_slower: bool = False  # so it must not join the baseline


def judge(history: Sequence[Run], run: Run, name: str, limits: Limits) -> Judged:
    """One shape of `run`. `history` is the saved runs of one name on this device, oldest first."""
    new = run.measurements[name]
    return _judged(*_earlier(history, new), new, len(run.measurements), limits)


def _earlier(
    history: Sequence[Run], new: Measurement
) -> tuple[list[Measurement], list[Measurement]]:
    """The baseline since the last accepted run, and then the runs that have not joined it."""
    baseline: list[Measurement] = []
    retries: list[Measurement] = []
    for run in history:
        if (old := run.measurements.get(new.name)) and old.kind == new.kind:
            if run.standing == "accepted":
                baseline = []
            if run.standing == "regressed" or new.name in run.doubted:
                retries.append(old)
            else:
                baseline.append(old)
                retries = []
    return baseline[-_MOST_RUNS:], retries[-_MOST_RETRIES:]


def _judged(
    baseline: list[Measurement],
    retries: list[Measurement],
    new: Measurement,
    shapes: int,
    limits: Limits,
) -> Judged:
    if not baseline:
        doubt = "the baseline has no shape of this name and these sizes, timed in this way"
        return Judged("inconclusive", None, new.spread, doubt=doubt)
    level = _present_level(baseline, shapes, limits)
    usual, runs = _usual(level), [*level, *retries, new]
    change, noise = new.seconds / usual.seconds - 1, noise_between(usual, new)
    grown = {each.figure: each for each in outgrown(usual, new, limits.one_run)}
    shift = _lasting_shift(runs, shapes, limits)
    doubt = "the GPU was throttled" if new.extra.get("throttled") else ""
    if shift and shift.change > 0 and "seconds" not in grown:
        change, lasting = new.seconds / shift.before - 1, len(runs) - shift.at
        grown["seconds"] = Regression(
            new.name, "seconds", shift.before, new.seconds, noise, lasting
        )
        if not doubt and _the_machine_slowed(runs, shift):
            doubt = "the control has slowed too"
    elif change > limits.one_run and "seconds" not in grown:
        doubt = doubt or _why_it_is_unproven(usual, new, limits)
    if doubt:
        grown.pop("seconds", None)
        return Judged("inconclusive", change, noise, (*grown.values(),), doubt, may_be_slower=True)
    verdict: Verdict = "same"
    if "seconds" in grown:
        verdict = "slower"
    elif (shift and shift.change < 0) or _is_a_step(new, usual, limits):
        verdict = "faster"
    elif max(usual.spread, new.spread) > limits.one_run:
        verdict, doubt = "inconclusive", "its rounds, or the baseline's, spread over the threshold"
    return Judged(verdict, change, noise, (*grown.values(),), doubt)


def _why_it_is_unproven(usual: Measurement, new: Measurement, limits: Limits) -> str:
    if not _is_a_step(usual, new, limits):
        return "it may be slower, but that is within the spread of its rounds"
    if new.seconds / usual.seconds > 1 + limits.one_run + noise_between(usual, new):
        return "most of its rounds are slower, but not its fastest"
    return "it is slower, but so is the control"


def _lasting_shift(runs: Sequence[Measurement], shapes: int, limits: Limits) -> series.Shift | None:
    """One that the latest run still shows. If it is back at the old level, the cause is mended."""
    shift = series.likeliest_shift([each.seconds for each in runs], shapes, limits.history)
    if shift and (runs[-1].seconds / shift.before - 1) / shift.change > 1 / 4:
        return shift
    return None


def _the_machine_slowed(runs: Sequence[Measurement], shift: series.Shift) -> bool:
    controls = [each.control_seconds or 0 for each in runs]
    if not all(controls):
        return False
    drift = median(controls[shift.at :]) / median(controls[: shift.at]) - 1
    return drift > shift.change / 2 and series.grows_at(controls, shift.at)


def _present_level(baseline: list[Measurement], shapes: int, limits: Limits) -> list[Measurement]:
    """A gain starts a new level, and so does a step that was saved with no comparison. A small loss
    does not, since that is how a drift would get by."""
    baseline = [run for at, run in enumerate(baseline) if not _strays(baseline, at, limits)]
    found = changes(baseline, shapes, limits)
    starts = (each.at for each, is_a_step in found if is_a_step or each.change < 0)
    return baseline[max(starts, default=0) :]


def _strays(runs: Sequence[Measurement], at: int, limits: Limits) -> bool:
    """One lucky run would otherwise make every later one a regression. So a modest gain over a
    settled level counts only once a second run shows it."""
    run, beside = runs[at], [*runs[max(0, at - 1) : at], *runs[at + 1 : at + 2]]
    is_modest = all(each.seconds < (1 + _MODEST_GAIN) * run.seconds for each in beside)
    return (
        len(runs) > _SETTLED_RUNS
        and is_modest
        and all(_is_a_step(run, each, limits) for each in beside)
    )


def changes(
    runs: Sequence[Measurement], shapes: int, limits: Limits
) -> Iterator[tuple[series.Shift, bool]]:
    """Each change of level, and whether it is plain from two neighbouring runs alone."""
    times = [each.seconds for each in runs]
    steps = [
        at
        for at, (old, new) in enumerate(itertools.pairwise(runs), 1)
        if _is_a_step(old, new, limits) or _is_a_step(new, old, limits)
    ]
    starts = [
        start + at
        for start, end in itertools.pairwise([0, *steps, len(runs)])
        for at in (0, *series.shifts(times[start:end], shapes, limits.history))
    ]
    for first, at, end in zip(starts, starts[1:], [*starts[2:], len(runs)], strict=False):
        yield series.Shift(at, median(times[first:at]), median(times[at:end])), at in steps


def _is_a_step(quick: Measurement, slow: Measurement, limits: Limits) -> bool:
    return slow.seconds / quick.seconds > 1 + limits.one_run + max(quick.spread, slow.spread)


def _usual(runs: Sequence[Measurement]) -> Measurement:
    """The medians of them all."""
    figures = ("seconds", "fastest_seconds", "spread")
    usual = {figure: median(getattr(each, figure) for each in runs) for figure in figures}
    controls = [each.control_seconds for each in runs if each.control_seconds]
    peaks = [each.extra["peak_bytes"] for each in runs if each.extra.get("peak_bytes")]
    extra = {"peak_bytes": median_high(peaks)} if peaks else {}
    control = median(controls) if controls else None
    return runs[-1]._replace(**usual, extra=extra, control_seconds=control)
