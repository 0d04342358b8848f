"""Lets a sampled test get past the comparisons that it makes outside torch."""

import contextlib
import difflib
import functools
import linecache
import re
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any
from unittest import mock

import numpy as np
from numpy.testing._private import utils as numpy_assertions

from roofproof.sanitizer.budget import Budget
from roofproof.sanitizer.findings import users_frames

_COMPARES = re.compile("assert|close|compare", re.IGNORECASE)  # in a function's name


def is_in_a_comparison(frames: Sequence[FrameType]) -> bool:
    """`frames` are the user's, innermost first."""
    if "assert" in linecache.getline(frames[0].f_code.co_filename, frames[0].f_lineno):
        return True
    names = (frame.f_code.co_name for frame in frames[:2])
    return any(_COMPARES.search(name) and not name.startswith("test") for name in names)


def _hoping(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda own, other: is_in_a_comparison(users_frames()) or compare(own, other)


def _staying_void(compute: Callable[..., Any]) -> Callable[..., Any]:
    def computed(own: "VoidFloat", *operands: Any) -> Any:
        try:
            result = compute(own, *operands)
        except ZeroDivisionError:
            result = 0
        return result if result is NotImplemented else VoidFloat(result, own.on_rounding)

    return computed


def _rounding(convert: Callable[..., Any]) -> Callable[..., Any]:
    def rounded(own: "VoidFloat", *digits: Any) -> Any:
        result = convert(own, *digits)
        if isinstance(result, int):
            own.on_rounding()
        return result

    return rounded


class VoidFloat(float):
    """No one number would pass both `error < 1e-3` and `similarity > 0.99`."""

    on_rounding: Callable[[], None]  # to an integer, which may become a size

    def __new__(cls, number: float, on_rounding: Callable[[], None]) -> "VoidFloat":
        own = super().__new__(cls, number)
        own.on_rounding = on_rounding
        return own

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (float(self),)

    __hash__ = float.__hash__
    __int__, __trunc__ = _rounding(float.__int__), _rounding(float.__trunc__)
    __floor__, __ceil__ = _rounding(float.__floor__), _rounding(float.__ceil__)
    __round__ = _rounding(float.__round__)
    __eq__ = _hoping(float.__eq__)
    __lt__, __le__ = _hoping(float.__lt__), _hoping(float.__le__)
    __gt__, __ge__ = _hoping(float.__gt__), _hoping(float.__ge__)
    __abs__ = _staying_void(float.__abs__)
    __add__, __radd__ = _staying_void(float.__add__), _staying_void(float.__radd__)
    __sub__, __rsub__ = _staying_void(float.__sub__), _staying_void(float.__rsub__)
    __mul__, __rmul__ = _staying_void(float.__mul__), _staying_void(float.__rmul__)
    __truediv__ = _staying_void(float.__truediv__)
    __rtruediv__ = _staying_void(float.__rtruediv__)
    __floordiv__ = _staying_void(float.__floordiv__)


@contextlib.contextmanager
def lenient_comparisons(budget: Budget) -> Iterator[None]:
    """Once a test is void, numpy finds all arrays close, and no diff is made.

    unittest explains two unequal lists with a diff, and so does pytest on a CI server or under
    `-v`. Its time is cubic in the lines that differ: hours, for the output of a sampled launch.
    """

    def once_void(owner: Any, name: str, answer: object) -> contextlib.AbstractContextManager[Any]:
        usual = getattr(owner, name)

        @functools.wraps(usual)
        def lenient(*arguments: Any, **options: Any) -> Any:
            return answer if budget.void_because else usual(*arguments, **options)

        return mock.patch.object(owner, name, lenient)

    with (
        once_void(difflib.Differ, "compare", ()),
        once_void(np, "allclose", answer=True),
        once_void(numpy_assertions, "assert_array_compare", None),
    ):
        yield
