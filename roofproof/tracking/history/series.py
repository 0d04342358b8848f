"""Finds where a series of times changes its level, by a t-test at every place where it might."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

FALSE_ALARMS = 0.01  # per run, for all of its shapes together
# The tests at neighbouring places mostly agree, so a whole scan errs about as often as this many.
_INDEPENDENT_PLACES = 3
_FEWEST_RUNS = 3  # on each side, so that one stray run is no change
_LEAST_NOISE = 1e-3  # equal times show a coarse clock, and not a perfect one


class Shift(NamedTuple):
    at: int  # the first run of the new level
    before: float  # each side's median
    after: float

    @property
    def change(self) -> float:
        return self.after / self.before - 1


def likeliest_shift(times: Sequence[float], shapes: int, least: float) -> Shift | None:
    """`shapes` series are judged together. A change of under `least` is passed over."""
    # A few odd runs long ago are no level, and a real one would have been found at the time.
    places = np.arange(max(_FEWEST_RUNS, len(times) // 6), len(times) - _FEWEST_RUNS + 1)
    if not len(places):
        return None
    test = _t_tests(times, places)
    best = int(np.abs(test.statistic).argmax())
    if test.pvalue[best] > FALSE_ALARMS / shapes / _INDEPENDENT_PLACES:
        return None
    at = int(places[best])
    shift = Shift(at, float(np.median(times[:at])), float(np.median(times[at:])))
    return shift if abs(shift.change) > least else None


def shifts(times: Sequence[float], shapes: int, least: float) -> list[int]:
    """Where each new level starts, by binary segmentation."""
    if not (shift := likeliest_shift(times, shapes, least)):
        return []
    earlier = shifts(times[: shift.at], shapes, least)
    later = shifts(times[shift.at :], shapes, least)
    return [*earlier, shift.at, *(shift.at + at for at in later)]


def grows_at(times: Sequence[float], at: int) -> bool:
    test = _t_tests(times, np.array([at]))
    return bool(test.statistic[0] > 0 and test.pvalue[0] < FALSE_ALARMS)


def _t_tests(times: Sequence[float], places: np.ndarray) -> Any:
    """For each place, of the log times from there on against those before."""
    logs = np.log(times)
    before = _moments(logs, places)
    after = _moments(logs[::-1], len(logs) - places)
    return stats.ttest_ind_from_stats(*after, *before)


def _moments(logs: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, deviation and size of the first so many, for each count."""
    means = logs.cumsum()[counts - 1] / counts
    squares = ((logs - logs[0]) ** 2).cumsum()[counts - 1] - counts * (means - logs[0]) ** 2
    return means, np.sqrt(np.maximum(squares / (counts - 1), _LEAST_NOISE**2)), counts
