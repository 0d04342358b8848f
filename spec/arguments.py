"""Argument checks. Each returns the value, or raises BadInputError."""

import math
import reprlib
from collections.abc import Collection
from numbers import Real
from typing import Any

from roofproof.spec.errors import BadInputError

# Past this a float no longer holds every whole number, and no real workload comes near.
LARGEST_COUNT = 2**53
_MOST_LISTED = 30


def count(name: str, value: Any, *, minimum: int = 1, maximum: int = LARGEST_COUNT) -> int:
    """A whole number. 8192.0 is one; True, 0.5 and NaN are not."""
    if type(value) is int and minimum <= value <= maximum:
        return value
    if _is_number(value) and value > maximum and value != math.inf:
        raise BadInputError(f"{name} must be at most {maximum:,}")
    if not (_is_number(value) and minimum <= value <= maximum and value == int(value)):
        raise BadInputError(
            f"{name} must be a whole number of at least {minimum}, not {show(value)}"
        )
    return int(value)


def amount(name: str, value: Any, *, positive: bool = False, maximum: float = 1e30) -> float:
    """A finite number that is not negative."""
    if not (_is_number(value) and 0 <= value <= maximum) or (positive and value == 0):
        lowest = "above 0" if positive else "at least 0"
        raise BadInputError(f"{name} must be {lowest} and at most {maximum:g}, not {show(value)}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    """A real boolean: the string "false" would otherwise count as true."""
    if not isinstance(value, bool):
        raise BadInputError(f"{name} must be true or false, without quotes, not {show(value)}")
    return value


def bit_width(name: str, value: Any, widths: tuple[int, ...] = (16, 8, 4)) -> int:
    if not _is_number(value) or value not in widths:
        raise BadInputError(
            f"{name} must be one of {', '.join(map(str, widths))}, not {show(value)}"
        )
    return int(value)


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    """One of `choices`, in any letter case."""
    if isinstance(value, str) and value.lower() in choices:
        return value.lower()
    raise BadInputError(f"unknown {name} {show(value)}; {suggestion(str(value), choices)}")


def suggestion(mistyped: str, choices: Collection[str]) -> str:
    """The end of an error message: the nearest choices, or all of them if they are few."""
    import difflib

    def nearest(count: int, cutoff: float) -> list[str]:
        return difflib.get_close_matches(mistyped.lower(), choices, count, cutoff)

    if len(choices) <= _MOST_LISTED:
        near = nearest(1, 0.6)
        return f"did you mean {near[0]}?" if near else f"choose from {', '.join(choices)}"
    containing = [each for each in choices if mistyped.lower() in each]
    near = nearest(1, 0.9) or [*dict.fromkeys([*containing, *nearest(3, 0)])][:3]
    return f"did you mean {' or '.join(near)}?"


def show(value: object) -> str:
    """A user's value for a one-line message."""
    if isinstance(value, int) and abs(value) > 1e300:  # Python may refuse to print it
        return "a number of over 300 digits"
    brief = reprlib.Repr()
    brief.maxstring = brief.maxother = 200
    return brief.repr(value)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
