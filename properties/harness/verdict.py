"""Runs one law on one subject, in this process, and gives the verdict."""

import functools
import time
from pathlib import Path
from typing import NamedTuple

from roofproof.compat.devices import NeedsInterpreterError
from roofproof.compat.versions import compatibility_warnings
from roofproof.properties.harness import counterexamples
from roofproof.properties.harness.attack import Attack, Failure
from roofproof.properties.harness.declaration import Law
from roofproof.properties.harness.errors import Blame, blame_for, reason_for
from roofproof.properties.harness.known import KnownFailure
from roofproof.properties.harness.outcome import Outcome, Status
from roofproof.properties.harness.plan import GivenModel
from roofproof.properties.harness.settings import PROFILES, Example
from roofproof.properties.harness.subject import Subject
from roofproof.spec.errors import BadInputError

_SHRINKS_PER_EXAMPLE = 8  # so a slow law, which has few examples, is shrunk only a little
_SHARE_OF_EXAMPLES_ON_A_MODEL = 0.05  # with the config given, only the workload is left to draw
_SMALL = 1000  # a failure with no larger number in it is not worth a search for a smaller one
_STALE = "this is listed as a known failure, but it passes: remove the entry"


class _Verdict(NamedTuple):
    status: Status
    reason: str | None = None
    blame: Blame | None = None


def run_law(law: Law, subject: Subject, model: GivenModel | None = None) -> Outcome:
    if not __debug__:
        raise BadInputError("the laws are assertions, which -O and PYTHONOPTIMIZE switch off")
    started, run = time.perf_counter(), _LawRun(law, subject, model)
    attack = run.attack
    if missing := subject.why_skipped(law.needs):
        verdict = _Verdict("skipped", missing)
    else:
        with attack.running():
            run.try_examples()
        if attack.failure and isinstance(attack.failure.error, NeedsInterpreterError):
            raise attack.failure.error
        verdict = run.verdict()
    failure, known = attack.failure or attack.excused, subject.known_failures.get(law.name)
    return Outcome(
        name=law.name,
        statement=law.statement,
        subject=subject.name,
        model=model.name if model else None,
        examples=attack.examples,
        declined=attack.declined,
        counterexample=failure.example if failure else None,
        saved=run.save(attack.failure) if verdict.status == "failed" else None,
        seconds=round(time.perf_counter() - started, 3),
        authority=law.authority,
        warnings=(*compatibility_warnings(), *(known.warnings if known else ())),
        **verdict._asdict(),
    )


class _LawRun:
    def __init__(self, law: Law, subject: Subject, model: GivenModel | None) -> None:
        self.law, self.model, self.settings = law, model, subject.settings
        fixed: Example = {"config": model.config} if model else {}
        known = subject.known_failures.get(law.name)
        self.known: KnownFailure | None = None  # an entry that excuses every example of this run
        self.scoped: KnownFailure | None = None  # or else one that excuses only some
        if known and known.model_types and not model:
            self.scoped = known
        elif known and known.covers(fixed):
            self.known = known
        self.attack = Attack(subject, functools.partial(law.judge, subject), fixed, self._excuses)
        self.folder: Path | None = None
        if root := self.settings.failures_folder:
            self.folder = counterexamples.folder_for(root, law.name, model.name if model else None)

    def try_examples(self) -> None:
        """A known counterexample, the last run's, the pinned examples, and then drawn ones."""
        attack, entry = self.attack, self.known or self.scoped
        if entry and entry.counterexample and not self.model:
            attack.holds(entry.counterexample)
            if not attack.excused:  # the entry excuses the whole law, or else it is stale
                return
        saved = counterexamples.load(self.folder) if self.folder else None
        if saved and saved.keys() == self.law.domains.keys() and attack.holds(saved) is False:
            return
        # Each workload takes seconds on a real model, so that gets only the first pin and the last.
        pinned = self.law.pinned
        if not attack.none_fails([*pinned[:1], *pinned[-1:]] if self.model else pinned):
            self._look_for_a_smaller_failure()
        elif self.law.domains:
            self._search()

    def verdict(self) -> _Verdict:
        attack, known = self.attack, self.known
        if attack.failure:
            blame = blame_for(attack.failure.error)
            if known and blame == "subject":
                return _Verdict("known", known.reason)
            return _Verdict("failed", reason_for(attack.failure.error), blame)
        if self.scoped and attack.excused:
            scope = ", ".join(self.scoped.model_types)
            return _Verdict("known", f"Only for {scope}: {self.scoped.reason}")
        if not attack.examples:
            why = attack.why_unjudged or "it has no examples"
            if self.model or not attack.declined:
                return _Verdict("skipped", why)
            if known:
                return _Verdict("known", known.reason)
            return _Verdict("failed", f"nothing was exercised: {why}", "subject")
        # A given model may well be one that passes, and a search may well miss a narrow scope.
        if (known and not self.model) or (self.scoped and self.scoped.counterexample):
            return _Verdict("failed", _STALE, "subject")
        return _Verdict("passed")

    def save(self, failure: Failure | None) -> str | None:
        if not (self.folder and failure and failure.example.keys() >= self.law.domains.keys()):
            return None
        try:
            return str(counterexamples.save(self.folder, failure.example, failure.attachments))
        except OSError:  # the report still shows the counterexample
            return None

    def _excuses(self, example: Example) -> bool:
        return self.scoped is not None and self.scoped.covers(example)

    def _look_for_a_smaller_failure(self) -> None:
        """Hypothesis cannot shrink a pinned example. Most are small already, and say the most."""
        attack, pinned = self.attack, self.attack.failure
        wanted = self.settings.shrink and self.law.kind == "calculator" and not self.known
        if not (pinned and wanted and self.law.domains and _largest(pinned.example) > _SMALL):
            return
        if self.model:
            workloads: list[Example] = [example | {"config": {}} for example in self.law.pinned]
            attack.none_fails(sorted(workloads, key=_largest))
            return
        attack.failure = None
        try:
            self._search()
        finally:
            drawn = attack.failure
            found = [pinned, drawn] if drawn and blame_for(drawn.error) == "subject" else [pinned]
            attack.failure = min(found, key=lambda failure: _largest(failure.example))

    def _search(self) -> None:
        count = self.law.examples * PROFILES[self.settings.profile]
        if self.model:
            count = max(1, int(count * _SHARE_OF_EXAMPLES_ON_A_MODEL))
        may_shrink = self.settings.shrink and not self.known
        shrinks = _SHRINKS_PER_EXAMPLE * self.law.examples if may_shrink else 0
        examples = self.law.strategy(self.settings, self.attack.fixed)
        self.attack.search(examples, count, shrinks=shrinks)


def _largest(value: object) -> float:
    if isinstance(value, dict):
        return max(map(_largest, value.values()), default=0)
    return value if isinstance(value, int) else 0
