"""Bisection, for "the most that fits"."""

from bisect import bisect_left
from collections.abc import Callable


def largest(holds: Callable[[int], bool], limit: int = 2**40) -> int:
    """The largest n in 1..limit for which `holds`, or 0 if there is none."""
    return bisect_left(range(1, limit + 1), True, key=lambda n: not holds(n))


def largest_near(holds: Callable[[int], bool], most: int, guess: int) -> int:
    """As `largest`. Its steps grow with the logarithm of the guess's error, and not of `most`."""
    low = high = min(max(1, guess), most)
    step = 1
    if holds(low):
        if holds(most):
            return most
        while holds(high := min(low + step, most)):
            low, step = high, 4 * step
    else:
        while (low := max(high - step, 0)) and not holds(low):
            high, step = low, 4 * step
    return low + largest(lambda more: holds(low + more), high - low - 1)
