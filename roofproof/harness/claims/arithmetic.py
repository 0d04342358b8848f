"""A claim's operators and functions. None can be made to take long."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

import simpleeval

_Binary = Callable[[Any, Any], Any]
_MOST_BITS = 4096  # a size in bytes has fewer than 64
_TOO_LARGE = "it would make a number of over 1,000 digits"


def _power(base: Any, exponent: Any) -> Any:
    are_whole = isinstance(base, int) and isinstance(exponent, int)
    if are_whole and (abs(base).bit_length() - 1) * exponent > _MOST_BITS:
        raise OverflowError(_TOO_LARGE)
    return base**exponent


def _round(number: Any, ndigits: Any = None) -> Any:
    if isinstance(ndigits, int) and abs(ndigits) > 1000:
        raise OverflowError("round takes at most 1,000 digits")
    return round(number, ndigits)


def _bounded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Text is refused, since repeating or formatting it can fill the memory."""

    def applied(*operands: Any) -> Any:
        if any(isinstance(operand, str | bytes | list) for operand in operands):
            raise TypeError("arithmetic takes numbers, and not text or lists")
        result = function(*operands)
        if isinstance(result, int) and result.bit_length() > _MOST_BITS:
            raise OverflowError(_TOO_LARGE)
        return result

    return applied


def _ignoring_rounding(compare: _Binary) -> _Binary:
    """Floats that agree to 12 digits are equal: a last bit refutes nothing."""

    def compared(a: Any, b: Any) -> Any:
        if any(isinstance(each, float) and math.isnan(each) for each in (a, b)):
            raise ValueError("its own arithmetic gives NaN")
        kinds = {type(a), type(b)}
        same = float in kinds and kinds <= {int, float} and math.isclose(a, b, rel_tol=1e-12)
        return compare(a, a if same else b)

    return compared


UNITS = {"MB": 10**6, "GB": 10**9, "MiB": 2**20, "GiB": 2**30}
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "abs": abs,
    "round": _round,
    "ceil": _bounded(math.ceil),
    "floor": _bounded(math.floor),
    "gcd": _bounded(math.gcd),
    "lcm": _bounded(math.lcm),
}
OPERATORS = simpleeval.DEFAULT_OPERATORS | {
    ast.Pow: _bounded(_power),
    ast.Mult: _bounded(operator.mul),
    ast.Mod: _bounded(operator.mod),
    ast.Eq: _ignoring_rounding(operator.eq),
    ast.NotEq: _ignoring_rounding(operator.ne),
    ast.Lt: _ignoring_rounding(operator.lt),
    ast.LtE: _ignoring_rounding(operator.le),
    ast.Gt: _ignoring_rounding(operator.gt),
    ast.GtE: _ignoring_rounding(operator.ge),
}
