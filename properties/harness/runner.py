"""Runs one law against one subject."""

import contextlib
import json
import time
from collections.abc import Iterable
from typing import NamedTuple

from roofproof.properties.harness import counterexamples
from roofproof.properties.harness.declaration import Law, NotAskedError
from roofproof.properties.harness.guard import DeclinedError, HungError, describe
from roofproof.properties.harness.search import StopSearch, search
from roofproof.properties.harness.settings import PROFILES, Example, Outcome, Status
from roofproof.properties.harness.subject import Subject
from roofproof.spec.attention.step import Step
from roofproof.spec.errors import BadInputError
from roofproof.spec.questions import Config

# Shrinking stops after this many tries for each of a law's examples: slow laws have few.
_SHRINKS_PER_EXAMPLE = 8
# With the config given, only the workload is left to draw.
_EXAMPLES_PER_EXAMPLE_ON_A_MODEL = 0.05
_SMALL = 1000  # an example with no larger number is worth no search for a smaller one


class GivenModel(NamedTuple):
    name: str
    config: Config


class _Failure(NamedTuple):
    example: Example
    message: str
    step: Step | None
    by_subject: bool  # or else the suite itself broke, which no known failure excuses


def run_law(law: Law, subject: Subject, model: GivenModel | None = None) -> Outcome:
    if not __debug__:
        raise BadInputError("the laws are assertions, which -O and PYTHONOPTIMIZE switch off")
    started, trial = time.perf_counter(), _Trial(law, subject, model)
    missing = subject.why_skipped(law.needs)
    if not missing:
        trial.run()
    status, reason = ("skipped", missing) if missing else trial.verdict()
    return Outcome(
        name=law.name,
        statement=law.statement,
        subject=subject.name,
        status=status,
        model=model.name if model else None,
        examples=trial.examples,
        declined=trial.declined,
        reason=reason,
        counterexample=trial.failure.example if trial.failure else None,
        saved=trial.save() if status == "failed" else None,
        seconds=round(time.perf_counter() - started, 3),
    )


class _Trial:
    def __init__(self, law: Law, subject: Subject, model: GivenModel | None) -> None:
        self.law, self.subject, self.model, self.settings = law, subject, model, subject.settings
        self.known = subject.known_failures.get(law.name)
        self.fixed: Example = {"config": model.config} if model else {}
        root = self.settings.failures_folder
        self.folder = root and counterexamples.folder_for(root, law.name, model and model.name)
        self.examples = self.declined = self.shrinks = 0
        self.excuse = "it has no examples"
        self.failure: _Failure | None = None

    def run(self) -> None:
        with contextlib.suppress(StopSearch):
            if self.known and self.known.counterexample and not self.model:
                self._all_hold([self.known.counterexample])
                return
            saved = counterexamples.load(self.folder) if self.folder else None
            if saved and saved.keys() == self.law.domains.keys() and not self._all_hold([saved]):
                return
            # A workload costs a real model seconds, so it gets only the first pin and the last.
            pinned = self.law.pinned
            if not self._all_hold([*pinned[:1], *pinned[-1:]] if self.model else pinned):
                self._look_for_a_smaller_failure()
            elif self.law.domains:
                self._search()

    def verdict(self) -> tuple[Status, str | None]:
        if self.failure and self.failure.by_subject and self.known:
            return "known", self.known.reason
        if self.failure:
            return "failed", self.failure.message
        if not self.examples and (self.model or not self.declined):
            return "skipped", self.excuse
        if not self.examples and self.known:
            return "known", self.known.reason
        if not self.examples:
            return "failed", f"nothing was exercised: {self.excuse}"
        if self.known and not self.model:  # one model may well be among those that pass
            return "failed", "this is listed as a known failure, but it passes: remove the entry"
        return "passed", None

    def save(self) -> str | None:
        if not (self.folder and self.failure):
            return None
        try:
            return str(counterexamples.save(self.folder, self.failure.example, self.failure.step))
        except OSError:  # the report still shows the counterexample
            return None

    def _all_hold(self, examples: Iterable[Example]) -> bool:
        distinct = {json.dumps(e | self.fixed, sort_keys=True): e | self.fixed for e in examples}
        return all(map(self._holds, distinct.values()))

    def _look_for_a_smaller_failure(self) -> None:
        """Hypothesis cannot shrink a pinned example. Most are small already, and say the most."""
        pinned = self.failure
        wanted = self.settings.shrink and self.law.kind == "calculator" and not self.known
        if not (pinned and wanted and self.law.domains and _largest(pinned.example) > _SMALL):
            return
        if self.model:
            workloads: list[Example] = [example | {"config": {}} for example in self.law.pinned]
            self._all_hold(sorted(workloads, key=_largest))
            return
        self.failure = None
        try:
            self._search()
        finally:
            found = [pinned, self.failure or pinned]
            self.failure = min(found, key=lambda failure: _largest(failure.example))

    def _search(self) -> None:
        count = self.law.examples * PROFILES[self.settings.profile]
        if self.model:
            count = max(1, int(count * _EXAMPLES_PER_EXAMPLE_ON_A_MODEL))
        may_shrink = self.settings.shrink and not self.known
        most_shrinks = _SHRINKS_PER_EXAMPLE * self.law.examples if may_shrink else 0

        def attack(example: Example) -> None:
            holds = self._holds(example)
            self.shrinks += self.failure is not None
            if self.shrinks > most_shrinks:
                raise StopSearch
            assert holds

        try:
            search(attack, self.law.strategy(self.settings, self.fixed), count, self.settings.seed)
        except NotAskedError as error:  # a strategy could not read the given model
            self.excuse = str(error)
        except Exception:
            if not self.failure:
                raise

    def _holds(self, example: Example) -> bool:
        searching = self.failure is None
        self.subject.example, self.subject.last_step = example, None
        try:
            self.law.check(*([self.subject] if self.law.kind else []), **example)
        except NotAskedError as error:
            self.excuse = self.excuse if self.declined else str(error)
            return True
        except DeclinedError as error:
            self.declined, self.excuse = self.declined + searching, str(error)
            return True
        except Exception as error:
            self.examples += searching
            self._record(example, error)
            return False
        self.examples += searching
        return True

    def _record(self, example: Example, error: Exception) -> None:
        """While shrinking, each failure is smaller than the one before."""
        by_subject = isinstance(error, AssertionError)
        # pytest appends the expression to an assertion's own message.
        message = str(error).split("\nassert ")[0]
        if not by_subject:
            message = f"the suite could not judge this example: {describe(error)}"
        self.failure = _Failure(example, message, self.subject.last_step, by_subject)
        if isinstance(error, HungError):
            raise StopSearch


def _largest(value: object) -> float:
    if isinstance(value, dict):
        return max(map(_largest, value.values()), default=0)
    return value if isinstance(value, int) else 0
