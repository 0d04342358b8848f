"""Judges one example at a time, and keeps count of how each ended."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from hypothesis.errors import UnsatisfiedAssumption

from roofproof.contracts.subject import Attachments, Subject
from roofproof.harness.errors import (
    DeclinedError,
    DeviceLostError,
    HungError,
    NotApplicableError,
    OutOfReachError,
    ViolationError,
)
from roofproof.harness.sampling.backend import StopSearch
from roofproof.harness.sampling.plan import Result
from roofproof.harness.settings import Example


class Failure(NamedTuple):
    example: Example
    error: Exception  # its type says who is to blame
    attachments: Attachments
    can_be_saved: bool = True


@dataclass
class Tally:
    """The distinct examples that were tried, up to the first failure."""

    held: list[Example] = field(default_factory=list)
    excused: list[Failure] = field(default_factory=list)
    declined: list[Example] = field(default_factory=list)
    not_applicable: list[tuple[Example, NotApplicableError]] = field(default_factory=list)
    why_declined: str | None = None
    why_not_applicable: dict[str, NotApplicableError] = field(default_factory=dict)  # by message

    @property
    def judged(self) -> list[Example]:
        return self.held + [each.example for each in self.excused]

    @property
    def why_unjudged(self) -> str | None:
        return self.why_declined or next(reversed(self.why_not_applicable), None)


class ExampleRunner:
    """`judge` returns if an example holds, and otherwise raises one of the errors in errors.py.

    After a violation, any further examples are Hypothesis's attempts at a smaller one. They are
    not counted, and each that fails replaces the `failure` before it.
    """

    def __init__(
        self,
        subject: Subject,
        judge: Callable[[Example], None],
        is_excused: Callable[[Example, Exception], bool],
    ) -> None:
        self._subject, self._judge, self._is_excused = subject, judge, is_excused
        self._results: dict[str, Result] = {}
        self.tally = Tally()
        self.failure: Failure | None = None
        self.before_shrinking: Failure | None = None
        self.shrink_attempts = 0.0  # a large example counts for several

    def run(self, example: Example) -> Result:
        """Raises StopSearch if no further example can be tried."""
        text, is_json = _as_text(example)
        if is_json and text in self._results:
            return self._results[text]
        if self.failure:
            if is_json and text == _as_text(self.failure.example)[0]:
                return Result.FAILED
            if not self._subject.is_worth_trying(example, self.failure.example):
                return Result.NOT_APPLICABLE
            self.shrink_attempts += self._subject.work_of(example)
        as_given = json.loads(text)  # a copy, since the law may change its arguments
        self._subject.example, self._subject.attachments = as_given, {}
        try:
            self._judge(example)
        except Exception as error:
            result = self.record_error(as_given, error, can_be_saved=is_json)
        else:
            result = Result.JUDGED
            self._current_tally.held.append(as_given)
        if result is not Result.FAILED:
            self._results[text] = result
        return result

    def record_error(self, example: Example, error: Exception, *, can_be_saved: bool) -> Result:
        """The error's type says what became of the example."""
        tally = self._current_tally
        if isinstance(error, ViolationError):
            return self._record_violation(
                Failure(example, error, self._subject.attachments, can_be_saved)
            )
        if isinstance(error, DeclinedError):
            tally.declined.append(example)
            tally.why_declined = str(error)
            return Result.DECLINED
        if isinstance(error, NotApplicableError):
            tally.not_applicable.append((example, error))
            tally.why_not_applicable[str(error)] = error.with_traceback(None)
            # Where the subject is out of reach, another example in its place would fare no better.
            return Result.JUDGED if isinstance(error, OutOfReachError) else Result.NOT_APPLICABLE
        if isinstance(error, UnsatisfiedAssumption):
            return Result.REJECTED
        if self.failure:  # an oracle's failure on a smaller example must not hide the violation
            return Result.NOT_APPLICABLE
        self.failure = Failure(example, error, {}, can_be_saved)
        raise StopSearch

    @property
    def _current_tally(self) -> Tally:
        return Tally() if self.failure else self.tally

    def _record_violation(self, failure: Failure) -> Result:
        is_excused = self._is_excused(failure.example, failure.error)
        if is_excused:
            failure.error.__traceback__ = None  # its frames hold the example's tensors
            self._current_tally.excused.append(failure._replace(attachments={}))
        else:
            self.before_shrinking = self.before_shrinking or failure._replace(attachments={})
            self.failure = failure
        if isinstance(failure.error, HungError | DeviceLostError):
            raise StopSearch
        return Result.JUDGED if is_excused else Result.FAILED


def _as_text(example: Example) -> tuple[str, bool]:
    """Its JSON, and whether that is all of it: any two values of `st.data()` look alike."""
    try:
        return json.dumps(example), True
    except TypeError:
        return json.dumps(example, default=repr, skipkeys=True), False
