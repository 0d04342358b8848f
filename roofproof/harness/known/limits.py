"""The limit of a known failure: which violations it excuses, within its scope."""

import math
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from roofproof.harness.errors import InexactError, RaisedError
from roofproof.harness.known.scopes import Facts
from roofproof.harness.settings import Example
from roofproof.spec.arguments import show
from roofproof.spec.errors import BadInputError

LIMIT_KEYS = ("up_to", "up_to_at_real_widths", "direction", "raises")
_LARGEST_LIMIT = 1e9  # times the true figure; any more would excuse anything
_REAL_WIDTH = 1024

# How `fitted` chooses a limit.
_SMALLEST_WRITTEN = 0.01
_FEW_FAILURES, _MANY_ERRORS = 5, 20
_LEAST_MARGIN = 0.1  # as a share of the largest error's logarithm
_WIDEST_MARGIN = math.log(100)
_FEWEST_AT_REAL_WIDTHS, _SAFETY_AT_REAL_WIDTHS = 5, 4  # few examples have such widths
_FADED = 0.05
_GARBLED = 0.5  # a kernel's output that is further off is noise, and has no typical size


class Symptom(NamedTuple):
    """What a limit needs to know of a violation."""

    errors: tuple[float, ...] = ()  # relative and signed, of each wrong figure in the example
    raised: str | None = None  # the type of the subject's exception

    @classmethod
    def of(cls, violation: Exception) -> "Symptom":
        if isinstance(violation, InexactError):
            errors = (violation.relative_error, *violation.other_errors)
            # Against a true figure of 0, an error has no percentage.
            return cls(errors) if all(map(math.isfinite, errors)) else cls()
        if isinstance(violation, RaisedError):
            return cls(raised=violation.raised.partition(":")[0])
        return cls()

    @property
    def size(self) -> float:
        return max(map(abs, self.errors), default=0)


class Limit(NamedTuple):
    """With no field set, it allows any violation."""

    up_to: float | None = None
    up_to_at_real_widths: float | None = None
    direction: str | None = None  # "low" or "high"
    raises: str | None = None

    def why_passed(self, example: Example, symptom: Symptom) -> str | None:
        """What it allows, if the violation goes beyond that."""
        if self.raises and symptom.raised != self.raises:
            return f"only a {self.raises}"
        if self.up_to is None:
            return None
        if not symptom.errors:
            return f"only a figure that is off by up to {as_percentage(self.up_to)}"
        if symptom.size > self.up_to:
            return f"errors of up to {as_percentage(self.up_to)}"
        if self.direction and self.direction != _direction_of(symptom.errors):
            return f"only figures that are too {self.direction}"
        tighter = self.up_to_at_real_widths
        if tighter and symptom.size > tighter and has_real_widths(example):
            return f"errors of up to {as_percentage(tighter)} at real widths"
        return None

    def as_keys(self) -> dict[str, str]:
        """As a file has it."""
        return {
            key: value if isinstance(value, str) else as_percentage(value)
            for key, value in self._asdict().items()
            if value is not None
        }


NO_LIMIT = Limit()


def has_real_widths(example: Example) -> bool:
    """Omitted norms are a tenth of a toy, and a ten-thousandth of a model of such widths."""
    facts = Facts(example)
    others = (facts.value_of(name) for name in ("intermediate_size", "vocab_size"))
    is_wide = facts.value_of("hidden_size") >= _REAL_WIDTH
    return bool(is_wide) and not any(width < _REAL_WIDTH for width in others)


def as_percentage(share: float) -> str:
    return f"{share * 100:.12g}%"


def read_limit(where: str, table: Mapping[str, Any]) -> Limit:
    up_to, tighter = (_share(f"{where}.{key}", table.get(key)) for key in LIMIT_KEYS[:2])
    direction, raises = table.get("direction"), table.get("raises")
    if direction not in (None, "low", "high"):
        raise BadInputError(f'{where}.direction must be "low" or "high", not {show(direction)}')
    if raises is not None and not (isinstance(raises, str) and raises.isidentifier()):
        raise BadInputError(f'{where}.raises must name an exception, such as "KeyError"')
    if up_to is None and (tighter or direction):
        key = "direction" if direction else "up_to_at_real_widths"
        raise BadInputError(f"{where} has {key}, which needs an up_to beside it")
    if up_to and raises:
        raise BadInputError(f"{where} has both up_to and raises; give each an entry of its own")
    return Limit(up_to, tighter, direction, raises)


def _share(where: str, text: Any) -> float | None:
    if text is None:
        return None
    number = re.fullmatch(r"([\d.]+(?:e[+-]?\d+)?) ?%", text) if isinstance(text, str) else None
    try:
        share = float(number[1] if number else "") / 100
    except ValueError:
        raise BadInputError(
            f'{where} must be a percentage with no sign, such as "3%", not {show(text)}'
        ) from None
    if not 0 < share <= _LARGEST_LIMIT:
        excused = "anything" if share else "nothing"
        raise BadInputError(f"{where} = {show(text)} would excuse {excused}; give the bug's size")
    return share


def fitted(
    failures: Sequence[tuple[Example, Symptom]], *, is_a_kernels: bool, has_given_models: bool
) -> Limit:
    """A limit that allows these failures, and those that the same bug gives on other seeds."""
    symptoms = [symptom for _, symptom in failures]
    if not all(symptom.errors for symptom in symptoms):
        raised = {symptom.raised for symptom in symptoms}
        return Limit(raises=raised.pop()) if len(raised) == 1 else NO_LIMIT

    errors = [error for symptom in symptoms for error in symptom.errors]
    # A given model is the same on every seed. Among generated ones, a few failures say little.
    is_rare = len(failures) < _FEW_FAILURES and not has_given_models
    up_to = _with_a_margin(errors, is_rare=is_rare)
    if up_to > (_GARBLED if is_a_kernels else _LARGEST_LIMIT):
        return NO_LIMIT
    if is_a_kernels:
        return Limit(up_to)

    # A few errors of different sizes may share their sign by chance.
    has_a_settled_sign = len(errors) >= _MANY_ERRORS or (len(set(errors)) == 1 and not is_rare)
    limit = Limit(up_to, direction=_direction_of(errors) if has_a_settled_sign else None)
    real = [symptom.size for example, symptom in failures if has_real_widths(example)]
    if len(real) >= _FEWEST_AT_REAL_WIDTHS:
        # Only for an error that fades with width. Any other may be as large there as on a toy.
        tighter = _rounded_up(_SAFETY_AT_REAL_WIDTHS * max(real))
        if tighter < min(up_to, _FADED):
            return limit._replace(up_to_at_real_widths=tighter)
    return limit


def _with_a_margin(errors: Sequence[float], *, is_rare: bool) -> float:
    """The further the errors are spread, the further the next seed's may exceed them.

    The margin is added to the logarithm of the ratio of the two figures. So a figure that is too
    low gets a limit under 100%, and one that is always ten times too high gets a close one.
    """
    limits = [-error for error in errors if error <= -1]  # a figure of 0 or less has no logarithm
    either_way = [math.log1p(error) for error in errors if error > -1]
    for sign in (-1, 1):
        logarithms = [abs(each) for each in either_way if each * sign > 0]
        if not logarithms:
            continue
        if len(logarithms) >= _MANY_ERRORS:
            spread = max(logarithms) - statistics.median(logarithms)
        else:  # the bug may go as far this way as it has gone the other
            logarithms = [abs(each) for each in either_way]
            spread = 2 * (max(logarithms) - (0 if is_rare else min(logarithms)))
        largest = max(logarithms)
        margin = min(max(spread, _LEAST_MARGIN * largest), _WIDEST_MARGIN)
        limits.append(abs(math.expm1(sign * (largest + margin))))
    return _rounded_up(max(limits, default=0))


def _rounded_up(share: float) -> float:
    """To two digits."""
    if share <= _SMALLEST_WRITTEN:
        return _SMALLEST_WRITTEN
    unit = 10.0 ** (math.floor(math.log10(share)) - 1)
    return float(f"{math.ceil(share / unit) * unit:.2g}")


def _direction_of(errors: Sequence[float]) -> str | None:
    if all(error < 0 for error in errors):
        return "low"
    return "high" if all(error > 0 for error in errors) else None
