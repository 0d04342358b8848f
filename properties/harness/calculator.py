"""A calculator as the laws see it: guarded calls, sane answers, and comparisons."""

import copy
import functools
import inspect
import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from roofproof.properties.harness.guard import DeclinedError
from roofproof.properties.harness.subject import Subject
from roofproof.spec import questions as contract
from roofproof.spec.arguments import show

FUNCTIONS = tuple(name for name in vars(contract.Calculator) if not name.startswith("_"))
_RETURN_TABLES = ("sequence_bytes", "training_memory", "serving_memory", "pass_times")
_FLOAT_NOISE = 1e-9


class DisagreementError(AssertionError):
    def __init__(self, message: str, got: float, want: float) -> None:
        super().__init__(message)
        self.got, self.want = got, want


class Calculator(Subject):
    """Offers the functions of the contract, whether or not its target has them."""

    kinds: ClassVar[tuple[str | None, ...]] = ("calculator",)
    last_function = ""

    def lacks(self, need: str) -> str | None:
        function, _, keyword = need.removesuffix(")").partition("(")
        if not callable(getattr(self.target, function, None)):
            return f"{self.name} has no {function}"
        if keyword and not _takes(getattr(self.target, function), keyword):
            return f"{self.name}.{function} takes no {keyword}"
        return None

    def __getattr__(self, function: str) -> Callable[..., Any]:
        if function not in FUNCTIONS:
            raise AttributeError(function)
        return functools.partial(self._ask, function)

    def assert_agrees(
        self,
        got: float,
        want: float,
        source: str,
        *,
        up_to: float | None = None,
        within: float = 0,
        of: str = "",
    ) -> None:
        """`got` is `want`, or anything from there `up_to`: `within` that, or the tolerance."""
        highest = want if up_to is None else up_to
        slack = self.settings.tolerance
        if not all(isinstance(number, Integral) for number in (got, want, highest)):
            slack += _FLOAT_NOISE
        too_low = want - got > max(within, slack * abs(want))
        if too_low or got - highest > max(within, slack * abs(highest)):
            nearest = want if got < want else highest
            off = f" ({_percentage((got - nearest) / abs(nearest))})" if nearest else ""
            raise DisagreementError(
                f"{self.name}.{self.last_function} gives {figure(got)}{of and f' for {of}'}; "
                f"{source} {figure(nearest)}{off}",
                got,
                nearest,
            )

    def _ask(self, function: str, config: contract.Config, *arguments: Any, **options: Any) -> Any:
        for keyword in options:
            if reason := self.lacks(f"{function}({keyword})"):
                raise DeclinedError(reason)
        self.last_function, name = function, f"{self.name}.{function}"
        own_config, own_options = copy.deepcopy(config), copy.deepcopy(options)
        answer = self.call(
            name, lambda: getattr(self.target, function)(own_config, *arguments, **own_options)
        )
        assert repr(own_config) == repr(config), f"{name} changed the config that it was given"
        return _Table(name, answer) if function in _RETURN_TABLES else _number(name, answer)


def figure(number: float) -> str:
    return f"{number:,}" if isinstance(number, Integral) else f"{number:,.12g}"


def _percentage(share: float) -> str:
    return f"{share:+,.0%}" if 1 <= abs(share) < 1e9 else f"{share * 100:+.3g}%"


class _Table:
    """A dict that a calculator returned. Each entry is checked as a law reads it."""

    def __init__(self, name: str, entries: Any) -> None:
        assert isinstance(entries, Mapping), f"{name} returned {show(entries)}, not a dict"
        self._name, self._entries = name, entries

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def __getitem__(self, key: str) -> Any:
        assert key in self._entries, f"{self._name} returned no {key!r}"
        name, value = f"{self._name}[{key!r}]", self._entries[key]
        if key in ("prefill", "decode") or (key == "bytes" and "flops" not in self._entries):
            return _Table(name, value)
        if key == "fits":
            assert isinstance(value, bool | np.bool_), f"{name} is {show(value)}, not true or false"
            return bool(value)
        if key == "bound" or (key == "cards_needed" and value is None):
            return value
        return _number(name, value, lowest=-math.inf if key == "cache_budget_bytes" else 0)


def _number(name: str, value: Any, lowest: float = 0) -> float:
    sane = isinstance(value, Real) and not isinstance(value, bool)
    assert sane and lowest <= value and abs(value) < 1e300, (  # noqa: PT018
        f"{name} returned {show(value)}, not a finite number of at least {lowest:g}"
    )
    return int(value) if isinstance(value, Integral) else float(value)


def _takes(function: Callable[..., Any], keyword: str) -> bool:
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # a compiled function may not say
        return True
    return keyword in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
