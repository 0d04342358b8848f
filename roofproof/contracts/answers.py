"""Holds a calculator's answer to the form that the contract gives it."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from roofproof.harness.errors import MissingKeyError, ViolationError
from roofproof.harness.ledger import Question
from roofproof.spec.arguments import show, suggestion
from roofproof.spec.schema import Answer, Field, Kind

_LARGEST = 1e300  # leaves a law's own arithmetic room before a float overflows


class Origin(NamedTuple):
    """Where in which answer a number stood."""

    question: Question
    figure: str = ""

    def within(self, key: str) -> "Origin":
        return Origin(self.question, f"{self.figure}.{key}".removeprefix("."))


class TracedNumber:
    """A number that knows its origin, so that the ledger can tell what a law has compared.

    Arithmetic on it gives a plain number.
    """

    origin: Origin


class _TracedInt(TracedNumber, int):
    pass


class _TracedFloat(TracedNumber, float):
    pass


def checked(name: str, value: Any, form: Answer, origin: Origin | None = None) -> Any:
    """The value as plain Python. A dict's entries are checked as a law reads them."""
    if not isinstance(form, Field):
        return CheckedDict(name, value, form, origin)
    if value is None and form.nullable:
        return None
    if not _is_of_kind(value, form.kind):
        raise ViolationError(f"{name} returned {show(value)}, not {form.kind.value}")
    if form.kind is Kind.FLAG:
        return bool(value)
    if not isinstance(value, Real):
        return value
    number = int(value) if isinstance(value, Integral) else float(value)
    if origin is None:
        return number
    traced = _TracedInt(number) if isinstance(number, int) else _TracedFloat(number)
    traced.origin = origin
    return traced


class CheckedDict:
    def __init__(
        self, name: str, entries: Any, form: Mapping[str, Answer], origin: Origin | None = None
    ) -> None:
        if not isinstance(entries, Mapping):
            raise ViolationError(f"{name} returned {show(entries)}, not a dict")
        self._name, self._entries, self._form, self._origin = name, entries, form, origin

    def __contains__(self, key: str) -> bool:
        if key not in self._form:  # the law's mistake, and not the subject's
            raise LookupError(f"the contract has no key {key!r}; {suggestion(key, self._form)}")
        return key in self._entries

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise MissingKeyError(f"{self._name} returned no {key!r}")
        origin = self._origin.within(key) if self._origin else None
        return checked(f"{self._name}[{key!r}]", self._entries[key], self._form[key], origin)

    def get(self, key: str) -> Any:
        """For a key that the law can do without."""
        return self[key] if key in self else None  # noqa: SIM401 - this is that method


def _is_of_kind(value: Any, kind: Kind) -> bool:
    if kind is Kind.FLAG:
        return isinstance(value, bool | np.bool_)
    if kind is Kind.TEXT:
        return isinstance(value, str)
    if kind is Kind.LIST:
        return isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)
    if kind is Kind.RANGE:
        is_a_pair = isinstance(value, list | tuple) and len(value) == 2
        return is_a_pair and all(_is_of_kind(each, Kind.SIGNED_NUMBER) for each in value)
    if not isinstance(value, Real) or isinstance(value, bool):
        return False
    number: Any = value
    return bool(abs(number) < _LARGEST and (kind is Kind.SIGNED_NUMBER or number >= 0))
