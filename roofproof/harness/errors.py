"""Each way in which an example can end without holding, and whose fault that is.

An error is typed where it arises: by the guard around a subject, by `@oracle`, or by the law.
Bad input is `spec.errors.BadInputError`. Anything untyped is a bug in roofproof.
"""

import math
import traceback
from pathlib import Path
from typing import Literal, NamedTuple

from roofproof.sanitizer.limits import unwrapped

Blame = Literal["subject", "oracle", "roofproof"]

_BENEATH_A_KERNEL = ("triton.", "numpy.", "torch.", "roofproof.compat.", "roofproof.sanitizer.")
_LONGEST_MESSAGE = 400


class ViolationError(AssertionError):
    """The subject broke the law. No other error can be excused as a known failure."""


class InexactError(ViolationError):
    """The subject's answer is off by some amount, which a known failure may limit."""

    def __init__(self, message: str, relative_error: float) -> None:
        super().__init__(message)
        self.relative_error = relative_error
        self.other_errors: list[float] = []  # of the example's other comparisons


class DisagreementError(InexactError):
    """The subject gave a figure, and it is not the right one."""

    def __init__(self, message: str, got: float, want: float) -> None:
        super().__init__(message, (got - want) / abs(want) if want else math.inf)
        self.got, self.want = got, want


class RaisedError(ViolationError):
    """The subject raised an error. The report gives each such error once."""

    def __init__(self, function: str, error: BaseException) -> None:
        self.raised = describe(error)
        super().__init__(f"{function} raised {self.raised}")


class RefusedError(RaisedError):
    """The subject called the input invalid. A law that allows a refusal catches this."""


class HungError(ViolationError):
    """The subject did not return in time."""


class DeviceLostError(ViolationError):
    """After the subject's fault or failed capture, CUDA cannot be relied on in this process."""


class DeclinedError(Exception):
    """The subject does not cover this input. That is counted, and is no failure."""


class NotApplicableError(Exception):
    """The law says nothing about this example."""


class OutOfReachError(NotApplicableError):
    """This subject cannot be tried in this way, so another example would fare no better."""


class LimitError(OutOfReachError):
    """roofproof cannot run the subject faithfully here. That is worth a warning."""


class UnsupportedError(LimitError):
    """The kernel uses a feature that the simulated GPU lacks, so the run has a gap of that name."""

    def __init__(self, feature: str, message: str) -> None:
        super().__init__(message)
        self.feature = feature


class NoOracleError(NotApplicableError):
    """transformers has no such model. That is worth a warning where the user asked for it."""


class MissingKeyError(NotApplicableError):
    """The subject's answer lacks a key that the law reads."""


class OracleError(Exception):
    """The framework that gives the truth failed, so the example could not be judged."""


def require(condition: object, otherwise: str) -> None:
    """A law's precondition. Its strategies meet it, but a user's own model may not."""
    if not condition:
        raise NotApplicableError(otherwise)


def blame_for(error: BaseException) -> Blame:
    if isinstance(error, ViolationError):
        return "subject"
    return "oracle" if isinstance(error, OracleError) else "roofproof"


def reason_for(error: BaseException) -> str:
    match blame_for(error):
        case "subject":
            return str(error)
        case "oracle":
            return f"roofproof could not judge this example, since its oracle failed: {error}"
    return f"a bug in roofproof, which could not judge this example: {describe(error)}"


class _Place(NamedTuple):
    module: str
    file: str
    line: int


def describe(error: BaseException) -> str:
    """An exception and where it was raised, on one line."""
    chain = unwrapped(error)
    places = [
        _Place(f"{frame.f_globals.get('__name__')}.", Path(frame.f_code.co_filename).name, line)
        for each in chain
        for frame, line in traceback.walk_tb(each.__traceback__)
    ]
    if any(place.module.startswith(("triton.", "roofproof.sanitizer.")) for place in places):
        places = [place for place in places if not place.module.startswith(_BENEATH_A_KERNEL)]
    cause = chain[-1]
    text = f"{type(cause).__name__}: {' '.join(str(cause).split())[:_LONGEST_MESSAGE]}"
    return f"{text} ({places[-1].file}, line {places[-1].line})" if places else text
