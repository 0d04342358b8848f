"""Tries examples on one subject, keeps the tally, and holds on to the smallest failure."""

import contextlib
import json
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from hypothesis import Phase
from hypothesis import strategies as st

from roofproof.properties.harness.errors import (
    DeclinedError,
    HungError,
    NotApplicableError,
    ViolationError,
)
from roofproof.properties.harness.search import search
from roofproof.properties.harness.settings import Example
from roofproof.properties.harness.subject import Attachments, Subject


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
        is_excused: Callable[[Example], bool] = lambda _: False,
    ) -> None:
        self._subject, self._judge, self._is_excused = subject, judge, is_excused
        self.fixed = fixed  # arguments that replace those of every example
        # Each count is of distinct examples, up to the first failure.
        self.examples = self.declined = self.not_applicable = 0
        self.why_unjudged: str | None = None
        self.failure: Failure | None = None
        self.excused: Failure | None = None  # the first violation that `is_excused`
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
            self.why_unjudged = self.why_unjudged if self.declined else str(error)
            return None
        except DeclinedError as error:
            self.declined, self.why_unjudged = self.declined + counts, str(error)
            return None
        except ViolationError as error:
            self.examples += counts
            return self._violated(Failure(example, error, self._subject.attachments))
        except Exception as error:
            if self.failure:  # a violation is in hand, and this was only a try at a smaller one
                return None
            self.failure = Failure(example, error, {})
            raise _AttackIsOver from None
        self.examples += counts
        return True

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
    ) -> None:
        """Draws `count` examples. It shrinks a failure until either budget is spent."""
        tries, deadline = 0, math.inf

        def attack(example: Example) -> None:
            nonlocal tries, deadline
            holds = self.holds(example)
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
            self.why_unjudged = str(error)
        except Exception as error:  # the failure in hand, or else a strategy's own
            if not self.failure:
                self.failure = Failure(self.fixed, error, {})
                raise _AttackIsOver from None

    def _violated(self, failure: Failure) -> bool | None:
        if self._is_excused(failure.example):
            self.excused = self.excused or failure
            return None
        self.failure = failure
        if isinstance(failure.error, HungError):  # shrinking it would take too long
            raise _AttackIsOver
        return False


def _key(example: Example) -> str:
    return json.dumps(example, sort_keys=True, default=repr)
