"""Whether a shape's counts are a regression from the saved ones.

Any two kernels differ in some count, so failing on each would fail nearly every rewrite, the faster
ones too. Work that is added with none taken away is waste, and fails however little time it takes.
Where the counts move apart, an estimate of time weighs them.
"""

from typing import NamedTuple

from roofproof.tracking.counting.estimate import estimate
from roofproof.tracking.counting.work import Figures, launches_of

_WORK = (
    "launches",
    "bytes",
    "cache_line_bytes",
    "busiest_program_bytes",
    "flops",
    "spill_bytes",
    "busy_multiprocessors",
)
# More of these is no work, and often buys speed. They cost time when fewer programs then fit.
_RESOURCES = ("registers", "shared_bytes")
COUNTS = _WORK + _RESOURCES
# One long program moves fewer bytes than many short ones, and would otherwise look like a gain.
_FEWER_IS_WORSE = "busy_multiprocessors"


class Tolerance(NamedTuple):
    """How much each may grow."""

    counts: float = 0.01
    time: float = 0.15
    gpu_time: float = 0.5  # so that fewer launches from the host do not hide a much slower kernel
    is_strict: bool = False  # any count that is worse fails

    @classmethod
    def of(cls, threshold: float, *, is_strict: bool) -> "Tolerance":
        usual = cls()
        return cls(threshold, max(usual.time, threshold), max(usual.gpu_time, threshold), is_strict)


class Change(NamedTuple):
    figure: str
    before: float
    after: float

    @property
    def is_worse(self) -> bool:
        return (self.after < self.before) == (self.figure == _FEWER_IS_WORSE)


class Verdict(NamedTuple):
    changes: list[Change]  # beyond the tolerance, either way
    has_regressed: bool


def judge(old: Figures, new: Figures, gpu: str, tolerance: Tolerance) -> Verdict:
    counts = [Change(figure, old[figure], new[figure]) for figure in COUNTS]
    counts = [each for each in counts if _is_beyond(each, tolerance.counts)]
    any_is_worse = any(each.is_worse for each in counts)
    if "by_launch" not in old:  # with no estimate, nothing shows that a gain makes up for a loss
        return Verdict(counts, any_is_worse)
    times = _changes_in_time(old, new, gpu, tolerance)
    work = [each for each in counts if each.figure in _WORK]
    is_waste = bool(work) and all(each.is_worse for each in work)
    is_slower = any(each.is_worse for each in times)
    # How often a spilled register is read is not counted, so the estimate cannot weigh it.
    spills_more = any(each.figure == "spill_bytes" and each.is_worse for each in work)
    fails_if_strict = tolerance.is_strict and any_is_worse
    return Verdict(counts + times, is_waste or is_slower or spills_more or fails_if_strict)


def _changes_in_time(old: Figures, new: Figures, gpu: str, tolerance: Tolerance) -> list[Change]:
    before, after = estimate(launches_of(old), gpu), estimate(launches_of(new), gpu)
    call = Change("estimated_seconds", before.seconds, after.seconds)
    on_the_gpu = Change("estimated_gpu_seconds", before.gpu_seconds, after.gpu_seconds)
    allowed = [(call, tolerance.time), (on_the_gpu, tolerance.gpu_time)]
    return [change for change, share in allowed if _is_beyond(change, share)]


def _is_beyond(change: Change, share: float) -> bool:
    return abs(change.after - change.before) > share * change.before
