"""Tries examples on one subject, keeps the tally, and holds on to the smallest failure."""

import contextlib
import json
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import hypothesis
from hypothesis import Phase
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable

from roofproof.contracts.subject import Subject
from roofproof.harness.errors import (
    DeclinedError,
    DeviceLostError,
    HungError,
    NotApplicableError,
    OutOfReachError,
    ViolationError,
)
from roofproof.harness.running.counterexamples import Attachments
from roofproof.harness.sampling.search import search
from roofproof.harness.settings import Example


class Failure(NamedTuple):
    example: Example
    error: Exception  # its type says who is to blame
    attachments: Attachments


# Neither is an Exception, which Hypothesis would take for one more failure to shrink.
class _AttackIsOver(BaseException):
    pass


class _ShrunkEnough(BaseException):
    pass


class Attack:
    """`judge` returns if an example holds, and otherwise raises one of the errors in errors.py."""

    def __init__(
        self,
        subject: Subject,
        judge: Callable[[Example], None],
        fixed: Example,
        is_excused: Callable[[Failure], bool] = lambda _: False,
    ) -> None:
        self._subject, self._judge, self._is_excused = subject, judge, is_excused
        self.fixed = fixed  # arguments that replace those of every example
        # Each count is of distinct examples, up to the first failure.
        self.examples = self.declined = self.not_applicable = 0
        self.out_of_reach = 0  # of those not applicable
        self.why_unjudged: str | None = None
        self.failure: Failure | None = None
        self.held: list[Example] = []
        self.excused: list[Failure] = []
        self.passed_over: list[Example] = []
        self.declined_examples: list[Example] = []
        self.unjudged_for: dict[str, NotApplicableError] = {}  # by message
        self._seen: set[str] = set()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Try examples within this. It is left early when trying more would be of no use."""
        with self._subject.running(), contextlib.suppress(_AttackIsOver):
            yield

    def holds(self, example: Example) -> bool | None:
        """None if the example was not judged. Each violation replaces the one before."""
        example = example | self.fixed
        key = _key(example)
        counts = self.failure is None and key not in self._seen
        self._seen.add(key)
        self._subject.example, self._subject.attachments = example, {}
        try:
            self._judge(example)
        except NotApplicableError as error:
            self.not_applicable += counts
            self.out_of_reach += counts and isinstance(error, OutOfReachError)
            self.passed_over += [example] * counts
            self.pass_over(error)
            return None
        except DeclinedError as error:
            self.declined, self.why_unjudged = self.declined + counts, str(error)
            self.declined_examples += [example] * counts
            return None
        except ViolationError as error:
            self.examples += counts
            return self._violated(Failure(example, error, self._subject.attachments), counts)
        except Exception as error:
            if self.failure:  # a violation is in hand, and this was only a try at a smaller one
                return None
            self.failure = Failure(example, error, {})
            raise _AttackIsOver from None
        self.examples += counts
        self.held += [example] * counts
        return True

    def pass_over(self, error: NotApplicableError) -> None:
        self.unjudged_for[str(error)] = error.with_traceback(None)
        self.why_unjudged = self.why_unjudged if self.declined else str(error)

    def none_fails(self, examples: Iterable[Example]) -> bool:
        """It stops at the first that fails."""
        distinct = {_key(example | self.fixed): example for example in examples}
        return all(self.holds(example) is not False for example in distinct.values())

    def search(
        self,
        examples: st.SearchStrategy[Example],
        count: int,
        *,
        shrinks: float = 0,
        shrink_seconds: float = math.inf,
        phases: Sequence[Phase] = (Phase.generate, Phase.shrink),
        redraws: int = 0,
    ) -> None:
        """Draws `count` examples, and up to `redraws` more in place of declined ones. It shrinks a
        failure until either budget is spent."""
        tries, deadline, most_declined = 0, math.inf, self.declined + redraws

        def attack(example: Example) -> None:
            nonlocal tries, deadline
            declined, holds = self.declined, self.holds(example)
            if declined < self.declined <= most_declined:
                hypothesis.reject()
            if self.failure:
                tries, deadline = tries + 1, min(deadline, time.monotonic() + shrink_seconds)
            if tries > shrinks or time.monotonic() > deadline:
                raise _ShrunkEnough
            if holds is False:
                raise ViolationError

        try:
            search(attack, examples, count, self._subject.settings.seed, phases)
        except _ShrunkEnough:
            pass
        except NotApplicableError as error:  # from a strategy that cannot read the given model
            self.pass_over(error)
        except Exception as error:  # the failure in hand, or else a strategy's own
            none_is_wanted = redraws and isinstance(error, Unsatisfiable)
            if not (self.failure or none_is_wanted):
                self.failure = Failure(self.fixed, error, {})
                raise _AttackIsOver from None

    def _violated(self, failure: Failure, counts: bool) -> bool | None:
        is_excused = self._is_excused(failure)
        if is_excused:
            self.excused += [failure._replace(attachments={})] * counts
            failure.error.__traceback__ = None  # its frames hold the example's tensors
        else:
            self.failure = failure
        if isinstance(failure.error, HungError | DeviceLostError):  # no more can be tried
            raise _AttackIsOver
        return None if is_excused else False


def _key(example: Example) -> str:
    return json.dumps(example, sort_keys=True, default=repr)
