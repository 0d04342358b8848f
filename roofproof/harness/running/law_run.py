"""Tries one law on one subject: its stored examples, its pinned ones, and generated ones."""

import contextlib
import dataclasses
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from roofproof.contracts.subject import Subject
from roofproof.harness.declaring.law import Law
from roofproof.harness.errors import (
    DeclinedError,
    DeviceLostError,
    DisagreementError,
    HungError,
    NotApplicableError,
    OracleError,
    ViolationError,
)
from roofproof.harness.known.entries import KnownFailure, KnownFailures, family_of
from roofproof.harness.known.limits import Symptom
from roofproof.harness.ledger import PLAIN_ANSWER
from roofproof.harness.running import counterexamples
from roofproof.harness.running.examples import ExampleRunner, Failure
from roofproof.harness.running.trials import GivenModel
from roofproof.harness.sampling.arguments import DrawnExample, ExampleStrategy
from roofproof.harness.sampling.backend import StopSearch, search
from roofproof.harness.sampling.plan import Result, SamplingPlan
from roofproof.harness.settings import PROFILES, Example
from roofproof.properties.oracles.forward import why_it_cannot_run
from roofproof.properties.strategies.configs import EVERY_FAMILY
from roofproof.properties.strategies.production import production_config
from roofproof.spec.errors import BadInputError
from roofproof.spec.kinds import KERNEL_KINDS

_SMALL = 1000  # a config with no larger number in it is easy to read as it is
_EXAMPLES_ON_A_MODEL = 3  # past its window, at a short length, and at its limit
_AT_ITS_LIMIT = 2  # the rank of that length, in `lengths`
_ATTEMPTS_AT_PRODUCTION_SIZE = 8  # another strategy may draw a short length

_MOST_WRONG_FIGURES = 64  # of one example; a subject may give another figure on each call

# How many examples may be drawn again for each that is wanted, where the subject declines many.
_RETRIES, _RETRIES_OF_A_SLOW_LAW = 3, 14

# How many smaller examples Hypothesis may try. Each costs an oracle's answer or a kernel's call.
_SHRINK_ATTEMPTS, _SHRINK_ATTEMPTS_ON_A_KERNEL, _SHRINK_ATTEMPTS_ON_A_SLOW_ORACLE = 200, 120, 25


class LawRun:
    def __init__(
        self, law: Law, subject: Subject, model: GivenModel | None, known: KnownFailures
    ) -> None:
        self.law, self.subject, self.model = law, subject, model
        self.settings = subject.settings
        subject.start_a_ledger(law.oracle, model.name if model else None)
        self.own_entries = list(known.get(law.name, ()))
        self.entries = self.own_entries + list(known.get(law.repeats or "", ()))
        self.examples = ExampleRunner(subject, self._judge, self._is_excused)
        self.stale_entries: list[KnownFailure] = []  # their own counterexamples hold
        # For --write-known: an example ends with one violation, and these need an entry too.
        self.figures_before_a_violation: list[tuple[Example, Exception]] = []
        self.notes: list[str] = []
        self.failed_on_the_saved_example = False
        self.folder: Path | None = None  # where its counterexample is saved
        if self.settings.failures_folder:
            root = self.settings.failures_folder
            self.folder = counterexamples.folder_for(root, law, subject.name, model)
        self._fixed: Example = {"config": model.config} if model else {}

    def try_examples(self) -> None:
        """Stops at the first failure, which is then in `self.examples.failure`."""
        first_pins, last_pins = self._pinned_examples()
        with self.subject.running(), contextlib.suppress(StopSearch):
            self._try_the_known_counterexamples()
            self._try_the_saved_example()
            self._try_each(first_pins)
            if self.law.domains:
                self._try_generated_examples(self._sampling_plan())
            if self.law.for_the_subject:
                self._try_each(self.law.for_the_subject(self.subject))
            self._try_each(last_pins)
            self._try_production_sizes()

    def try_a_fresh_seed(self, number: int) -> None:
        """For --write-known. Raises StopSearch if no further example can be tried."""
        plan = self._sampling_plan()
        effort = "every key" if plan.effort == "every family" else plan.effort
        self._try_generated_examples(
            dataclasses.replace(plan, seed=plan.seed + number, effort=effort)
        )
        if self.has_stopped:
            raise StopSearch

    @property
    def has_stopped(self) -> bool:
        """At a failure, or at an excused hang or fault."""
        excused = (each.error for each in self.examples.tally.excused)
        is_stuck = any(isinstance(error, HungError | DeviceLostError) for error in excused)
        return is_stuck or self.examples.failure is not None

    @property
    def entries_to_keep(self) -> list[KnownFailure]:
        """--write-known replaces the others."""
        return [e for e in self.entries if not e.is_blanket and e not in self.stale_entries]

    def entry_for(self, example: Example, violation: Exception) -> KnownFailure | None:
        symptom = Symptom.of(violation)
        return next((entry for entry in self.entries if entry.excuses(example, symptom)), None)

    def _pinned_examples(self) -> tuple[Sequence[Example], Sequence[Example]]:
        """Those to try before the generated examples, and those to try after them."""
        if self.model:  # lengths that are derived from the model are more useful
            own = self.law.on_a_model(self.model.config) if self.law.on_a_model else []
            return [self._fixed | each for each in own], []
        if self.law.kind in KERNEL_KINDS:  # each pin names an edge, and shrinking is slow
            return self.law.pinned, []
        # Hypothesis shrinks only what it drew, so a large pinned example is the last resort.
        small, large = [], []
        for example in self.law.pinned:
            if _largest_number(example.get("config", example)) <= _SMALL:
                small.append(example)
            else:
                large.append(example)
        return small, large

    def _try_the_known_counterexamples(self) -> None:
        if self.model:
            return
        for entry in self.own_entries:
            example = entry.counterexample
            if not example or example.keys() != self.law.domains.keys():
                continue  # it may be for another form of this law
            if not self._is_asked_for(example):
                continue
            if not entry.covers(example):
                raise BadInputError(
                    f"the counterexample of {self.law.name} lies outside {entry.scope}"
                )
            self.examples.run(example)
            if example in self.examples.tally.held:
                self.stale_entries.append(entry)

    def _try_the_saved_example(self) -> None:
        if not (self.folder and self.law.domains):
            return
        try:
            saved = counterexamples.load(self.folder, self.law)
        except BadInputError as error:
            self.notes.append(f"A saved example was not tried: {error}.")
            return
        if saved and self._is_usable(saved):
            try:
                self._try_each([saved | self._fixed])
            finally:
                self.failed_on_the_saved_example = self.examples.failure is not None

    def _is_usable(self, saved: Example) -> bool:
        """Another run may have had other families, or a person may have edited the config."""
        if self.model or not self.law.configs:
            return True
        families = self.law.configs.families(self.settings.families)
        return family_of(saved) in families and not why_it_cannot_run(saved["config"])

    def _try_each(self, examples: Iterable[Example]) -> None:
        for example in filter(self._is_asked_for, examples):
            if self.examples.run(example) is Result.FAILED:
                raise StopSearch

    def _sampling_plan(self) -> SamplingPlan:
        law, settings = self.law, self.settings
        depth = PROFILES[settings.profile]
        if self.model:
            rounds = depth - 1 if law.on_a_model else depth
            examples = min(_EXAMPLES_ON_A_MODEL, law.examples) * rounds
            return SamplingPlan(settings.seed, examples=examples)

        examples = law.examples * depth
        if law.effort == "few examples":
            # Slow laws seldom share an oracle, so they cover more if each draws its own.
            families = len(law.configs.families(settings.families)) if law.configs else 0
            retries = examples * (_RETRIES_OF_A_SLOW_LAW + families)
            return SamplingPlan(settings.seed, law.effort, examples, retries, salt=law.salt)
        return SamplingPlan(
            settings.seed,
            law.effort,
            examples,
            examples * _RETRIES,
            rotation=zlib.crc32(law.name.encode()),
            tries_the_simplest=True,
        )

    def _try_production_sizes(self) -> None:
        """Most drawn configs are small. A law with an oracle also meets a full-size one: of each
        family that the user named, or else of the first that the subject answers."""
        law, ledger = self.law, self.subject.ledger
        if self.model or not law.configs or law.effort == "few examples":
            return
        if law.oracle in (None, PLAIN_ANSWER):
            return
        held = dict.fromkeys(map(family_of, self.examples.tally.held))
        is_each_owed = 0 < len(self.settings.families) <= len(EVERY_FAMILY)
        families = [name for name in EVERY_FAMILY if name in held]
        for family in families if is_each_owed else families[:1]:
            for attempt in range(_ATTEMPTS_AT_PRODUCTION_SIZE):
                if ledger.reaches_production(family if is_each_owed else None):
                    break
                plan = SamplingPlan(
                    self.settings.seed + attempt, examples=1, first_rank=_AT_ITS_LIMIT
                )
                self._try_generated_examples(plan, {"config": production_config(family)})

    def _try_generated_examples(self, plan: SamplingPlan, fixed: Example | None = None) -> None:
        if not plan.examples and (self.model or self.law.for_the_subject):  # it has its own
            return
        strategy = ExampleStrategy(self.law.domains, self.settings, fixed or self._fixed)
        self.subject.start_a_search()
        try:
            search(strategy, plan, self._try_a_drawn_example)
        except Exception as error:  # Hypothesis's own, as for a subject that fails only at times
            if not self.examples.failure:
                self.examples.failure = Failure(self._fixed, error, {}, can_be_saved=False)
        if self.examples.failure:
            raise StopSearch

    def _try_a_drawn_example(self, drawn: DrawnExample) -> Result:
        if drawn.error:
            return self.examples.record_error(drawn.arguments, drawn.error, can_be_saved=False)
        if not self._is_asked_for(drawn.arguments):
            return Result.NOT_APPLICABLE
        result = self.examples.run(drawn.arguments)
        if self.examples.failure and self.examples.shrink_attempts >= self._most_shrink_attempts:
            raise StopSearch
        if not self.examples.failure and self.subject.has_had_enough():
            raise StopSearch
        return result

    @property
    def _most_shrink_attempts(self) -> int:
        if not self.settings.shrink:
            return 0
        if self.law.kind in KERNEL_KINDS:
            return _SHRINK_ATTEMPTS_ON_A_KERNEL
        if self.model or self.law.effort == "few examples":
            return _SHRINK_ATTEMPTS_ON_A_SLOW_ORACLE
        return _SHRINK_ATTEMPTS

    def _judge(self, example: Example) -> None:
        """A law ends at its first wrong figure, so a small one could hide a large one. Where a
        limit matters, the law is run again with that figure waived, until none is left."""
        wrong: list[DisagreementError] = []
        try:
            while len(wrong) < _MOST_WRONG_FIGURES:
                self.subject.waived = {str(each) for each in wrong}
                try:
                    self.judge_to_the_first_violation(example)
                    break
                except DisagreementError as error:
                    if str(error) in self.subject.waived:
                        break
                    wrong.append(error)
                    if not self._is_within_a_limit(example, error):
                        break
        except ViolationError:
            if wrong and self.settings.write_known:
                worst = self._the_worst(example, wrong).with_traceback(None)
                self.figures_before_a_violation.append((self.subject.example, worst))
            raise
        except (NotApplicableError, DeclinedError, ArithmeticError):
            if not wrong:  # or else the law could not go on, and the wrong figures stand
                raise
        finally:
            self.subject.waived = set()
        if wrong:
            raise self._the_worst(example, wrong)

    def _is_within_a_limit(self, example: Example, error: DisagreementError) -> bool:
        if self.settings.write_known:
            return True
        entry = self.entry_for(example, error)
        return entry is not None and entry.limit.up_to is not None

    def _the_worst(self, example: Example, wrong: list[DisagreementError]) -> DisagreementError:
        """One that no entry excuses, or else the largest. It carries the sizes of the others."""
        worst = max(
            wrong, key=lambda each: (not self.entry_for(example, each), abs(each.relative_error))
        )
        if self.settings.write_known:
            worst.other_errors = [each.relative_error for each in wrong if each is not worst]
        return worst

    def judge_to_the_first_violation(self, example: Example) -> None:
        try:
            self.subject.in_each_variant(lambda: self.law.judge(self.subject, example))
        except OracleError as error:
            family = family_of(example)
            if self.model or family in EVERY_FAMILY or family not in self.settings.families:
                raise
            # The config was derived from its class, which does not say how long a sequence may be.
            raise NotApplicableError(f"transformers cannot run it: {error}") from None

    def _is_excused(self, example: Example, violation: Exception) -> bool:
        return self.settings.write_known or self.entry_for(example, violation) is not None

    def _is_asked_for(self, example: Example) -> bool:
        asked = self.settings.families
        return not asked or "config" not in example or family_of(example) in asked


def _largest_number(value: object) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return max(map(_largest_number, value), default=0)
    return value if isinstance(value, int) else 0
