"""Each way in which an example can end without holding, and whose fault that is.

An error is typed where it arises: by the guard around a subject, by `@oracle`, or by the law.
Bad input is `spec.errors.BadInputError`. Anything untyped is a bug in roofproof.
"""

import traceback
from pathlib import Path
from typing import Literal

from roofproof.sanitizer.limits import unwrapped

Blame = Literal["subject", "oracle", "roofproof"]


class ViolationError(AssertionError):
    """The subject broke the law. No other error can be excused as a known failure."""


class DisagreementError(ViolationError):
    """The subject gave a figure, and it is not the right one."""

    def __init__(self, message: str, got: float, want: float) -> None:
        super().__init__(message)
        self.got, self.want = got, want


class RefusedError(ViolationError):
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
    return {
        "subject": str(error),
        "oracle": f"roofproof could not judge this example, since its oracle failed: {error}",
        "roofproof": f"a bug in roofproof, which could not judge this example: {describe(error)}",
    }[blame_for(error)]


def describe(error: BaseException) -> str:
    """An exception and where it was raised, on one line."""
    *_, error = errors = unwrapped(error)
    frames = [frame for each in errors for frame in traceback.walk_tb(each.__traceback__)]
    places = [
        (f"{frame.f_globals.get('__name__')}.", Path(frame.f_code.co_filename).name, line)
        for frame, line in frames
    ]
    if any(module.startswith("triton.") for module, _, _ in places):
        beneath_a_kernel = ("triton.", "numpy.", "roofproof.compat.", "roofproof.sanitizer.")
        places = [each for each in places if not each[0].startswith(beneath_a_kernel)]
    place = f" ({places[-1][1]}, line {places[-1][2]})" if places else ""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}{place}"
