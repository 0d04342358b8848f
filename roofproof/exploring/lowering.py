"""Moves a point down one axis, for as long as something stays true of it."""

from collections.abc import Callable

from roofproof.exploring.space import Point
from roofproof.exploring.trials import Trials

Test = Callable[[Point | None], bool | None]
"""None where the point has no answer."""

_SHORT_AXIS, _WIDEST_GAP = 1024, 64  # of splits or of head counts, few of which are valid


def lowest(trials: Trials, point: Point, axis: str, test: Test) -> tuple[Point, Point | None]:
    """The lowest point found that passes the test, and the next one below, which fails it."""
    low, below = 0, None
    for index in _probes(trials, axis, point.picks[axis]):
        probe = trials.space.moved(point, **{axis: index})
        if (passes := test(probe)) and probe:
            point = probe
            break
        low, below = index + 1, below if passes is None else probe
    high = point.picks.get(axis, 0)
    gap = _WIDEST_GAP if point.sizes.get(axis, 0) <= _SHORT_AXIS else 2
    # A bisection that steps over points with no answer.
    while low < high:
        middle = (low + high) // 2
        for index in range(middle, min(high, middle + gap)):
            probe = trials.space.moved(point, **{axis: index})
            if (passes := test(probe)) is not None:
                break
        if passes and probe:
            point, high = probe, middle
        elif passes is None and index == high - 1:
            high = middle
        else:
            low, below = index + 1, below if passes is None else probe
    return point, below


def _probes(trials: Trials, axis: str, end: int) -> list[int]:
    """A claim may change more than once, so bisection alone could miss its first change."""
    affordable = trials.query.examples_per_case // 3
    if axis not in trials.space.searched:
        return [0][:end]
    if end <= affordable:
        return [*range(end)]
    stride = 1 if affordable > 20 else 4
    return [2**power - 1 for power in range(0, end.bit_length(), stride)]
