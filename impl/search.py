"""Bisection, for "the most that fits"."""

from bisect import bisect_left
from collections.abc import Callable


def largest(holds: Callable[[int], bool], limit: int = 2**40) -> int:
    """The largest n in 1..limit for which `holds`, or 0 if there is none."""
    return bisect_left(range(1, limit + 1), True, key=lambda n: not holds(n))
