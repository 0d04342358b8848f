"""Which examples a law tries on a subject, and in what order."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

from roofproof.contracts.subject import Subject
from roofproof.harness.declaring.law import Law
from roofproof.harness.errors import NotApplicableError, OracleError, blame_for
from roofproof.harness.known.entries import KnownFailure, family_of
from roofproof.harness.running import counterexamples
from roofproof.harness.running.attack import Attack, Failure
from roofproof.harness.running.plan import GivenModel
from roofproof.harness.running.sweep import Sweep
from roofproof.harness.settings import PROFILES, Example
from roofproof.spec.errors import BadInputError

_SHRINKS_PER_EXAMPLE = 8  # so a slow law, which has few examples, is shrunk only a little
_DEALS_PER_EXAMPLE = 15  # the most, where the subject declines many
_TURNS_ON_A_MODEL = 3  # its window, a short length and its limit
_SEEDS_TO_LEARN_FROM = 2  # a scope that fits one seed's examples alone would fail on the next
_MOST_SIMPLIFICATIONS = 80
_SMALL = 1000  # a failure with no larger number in it is not worth a search for a smaller one


class LawRun:
    def __init__(self, law: Law, subject: Subject, model: GivenModel | None) -> None:
        self.law, self.subject, self.model, self.settings = law, subject, model, subject.settings
        self.own_entries = subject.known_failures.get(law.name, ())
        self.entries = [*self.own_entries, *subject.known_failures.get(law.repeats or "", ())]
        self.stale: list[KnownFailure] = []  # their own counterexamples hold
        self.notes: list[str] = []
        self.came_from: Path | None = None  # the file that the failure was read from
        fixed: Example = {"config": model.config} if model else {}
        self.attack = Attack(subject, self._judge, fixed, self._excuses)
        self.folder: Path | None = None
        if root := self.settings.failures_folder:
            # A law's forms have other arguments, so their examples are kept apart.
            part = model.name if model else "attention" if law.kind == "attention" else None
            self.folder = counterexamples.folder_for(root, law.name, part)

    def try_examples(self) -> None:
        """Stored examples, the pinned ones, those dealt, and last Hypothesis's own."""
        if not self._stored_examples_hold():
            return
        is_dealt = self.law.is_dealt
        pinned = self.law.pinned
        if self.model:  # its own lengths say more than the pins', and each takes a while
            pinned = () if is_dealt else [*pinned[:1], *pinned[-1:]]
        seeds = range(_SEEDS_TO_LEARN_FROM if self.settings.write_known else 1)
        swept = (self._sweep_holds(self.settings.seed + more) for more in seeds if is_dealt)
        if not (self.attack.none_fails(filter(self._is_asked_for, pinned)) and all(swept)):
            self._look_for_a_smaller_failure()
        elif self.law.domains and (count := self._left_for_hypothesis()):
            self._search(count, self._answered_families())

    def entry_for(self, example: Example) -> KnownFailure | None:
        return next((entry for entry in self.entries if entry.covers(example)), None)

    def _judge(self, example: Example) -> None:
        try:
            self.subject.in_each_variant(lambda: self.law.judge(self.subject, example))
        except OracleError as error:
            models = None if self.model else self.law.models
            if not models or family_of(example) in models.families(()):
                raise
            # Nothing says how long a sequence a derived config can take.
            raise NotApplicableError(f"transformers cannot run it: {error}") from None

    def _excuses(self, failure: Failure) -> bool:
        return self.settings.write_known or self.entry_for(failure.example) is not None

    def _is_asked_for(self, example: Example) -> bool:
        asked = self.settings.families
        return not asked or "config" not in example or family_of(example) in asked

    def _stored_examples_hold(self) -> bool:
        attack = self.attack
        for entry in () if self.model else self.own_entries:
            is_this_forms = (entry.counterexample or {}).keys() == self.law.domains.keys()
            if entry.counterexample and is_this_forms and self._is_asked_for(entry.counterexample):
                if not entry.covers(entry.counterexample):
                    raise BadInputError(
                        f"the counterexample of {self.law.name} lies outside {entry.scope}"
                    )
                self.stale += [entry] * bool(attack.holds(entry.counterexample))
        if not (self.folder and self.law.domains):
            return True
        try:
            saved = counterexamples.load(self.folder, self.law)
        except BadInputError as error:
            self.notes.append(f"A saved example was not tried: {error}.")
            return True
        if saved and self._is_asked_for(saved) and self._is_usable(saved):
            self.came_from = self.folder
            if attack.holds(saved) is False:
                return False
            self.came_from = None
        return True

    def _is_usable(self, saved: Example) -> bool:
        """Another run may have had other families, or a person may have edited the config."""
        if self.model or not self.law.models:
            return True
        from roofproof.properties.oracles.forward import why_it_cannot_run

        families = self.law.models.families(self.settings.families)
        return family_of(saved) in families and not why_it_cannot_run(saved["config"])

    def _sweep_holds(self, seed: int) -> bool:
        law, sweep = self.law, Sweep(self.law, self.settings, seed)
        wanted = law.examples * (PROFILES[self.settings.profile] if self._is_slow else 1)
        if self.model:
            turns = range(min(_TURNS_ON_A_MODEL, law.examples) * PROFILES[self.settings.profile])
            return all(self._holds(sweep, self.attack.fixed, n, n // 4) for n in turns)
        if not law.models:
            return self._enough_hold(sweep, itertools.repeat({}), wanted, 0)
        families = law.models.families(self.settings.families)
        if self._is_slow:
            configs = ({"config": config} for config in sweep.endless_configs(families))
            return self._enough_hold(sweep, configs, wanted, wanted * len(families))
        for family in families:
            try:
                covering = sweep.configs_of(family, len(families))
            except NotApplicableError as error:
                self.attack.pass_over(error)
                continue
            if not all(self._holds(sweep, {"config": config}, turn) for config, turn in covering):
                return False
        return True

    def _enough_hold(self, sweep: Sweep, fixed: Iterable[Example], wanted: int, more: int) -> bool:
        """A declined example is dealt again: first with the same turn, so that no case is lost."""
        attack, deals = self.attack, wanted * _DEALS_PER_EXAMPLE
        before = attack.examples + attack.out_of_reach
        patience, turn = 1 + more // wanted, 0
        misses = 0
        for number, each in enumerate(itertools.islice(fixed, deals + more)):
            judged = attack.examples + attack.out_of_reach
            if not self._holds(sweep, each, turn, number):
                return False
            if attack.examples + attack.out_of_reach - before >= wanted:
                break
            misses = 0 if attack.examples + attack.out_of_reach > judged else misses + 1
            turn += misses % patience == 0
        return True

    def _holds(self, sweep: Sweep, fixed: Example, turn: int, number: int = 0) -> bool:
        try:
            example = sweep.example(fixed, turn, number)
        except NotApplicableError as error:  # a strategy cannot read that config
            self.attack.pass_over(error)
            return True
        return not self._is_asked_for(example) or self.attack.holds(example) is not False

    @property
    def _is_slow(self) -> bool:
        return self.law.effort == "few examples"

    def _left_for_hypothesis(self) -> int:
        if self.law.is_dealt and (self.model or self._is_slow):
            return 0
        return self.law.examples * PROFILES[self.settings.profile]

    def _answered_families(self) -> Sequence[str] | None:
        """Those worth drawing again, or None if the law's configs do not come by family."""
        if not self.law.models or self.model:
            return None
        judged = [*self.attack.held, *(each.example for each in self.attack.excused)]
        answered = set(map(family_of, [*judged, *self.attack.passed_over]))
        return [
            name for name in self.law.models.families(self.settings.families) if name in answered
        ]

    def _search(self, count: int, families: Sequence[str] | None) -> None:
        if families is not None and not families:
            return
        examples = self.law.strategy(self.settings, self.attack.fixed, families or ())
        if self.settings.families and not self.model:
            examples = examples.filter(self._is_asked_for)
        shrinks = _SHRINKS_PER_EXAMPLE * self.law.examples if self.settings.shrink else 0
        self.attack.search(examples, count, shrinks=shrinks, redraws=3 * count)

    def _look_for_a_smaller_failure(self) -> None:
        """Hypothesis shrinks only what it drew itself, so it searches the same family afresh."""
        attack, found = self.attack, self.attack.failure
        if not (found and self.settings.shrink and self.law.domains) or self.model:
            return
        if any(hasattr(domain, "simpler") for domain in self.law.domains.values()):
            self._simplify()
            return
        is_pinned = found.example in self.law.pinned  # most are small already, and say the most
        if is_pinned and (self.law.kind != "calculator" or _largest(found.example) <= _SMALL):
            return
        drawn = self.law.models.families(self.settings.families) if self.law.models else ()
        counts, attack.failure = (attack.examples, len(attack.held)), None
        try:
            family = [name for name in drawn if name == family_of(found.example)]
            self._search(self.law.examples, family or drawn or None)
        finally:
            again = attack.failure
            both = [found, again] if again and blame_for(again.error) == "subject" else [found]
            attack.failure = min(both, key=lambda failure: _largest(failure.example))
            attack.examples, attack.held = counts[0], attack.held[: counts[1]]

    def _simplify(self) -> None:
        """Takes each simpler example that still fails, so what is left is what the fault needs."""
        attack, tried = self.attack, list[Example]()
        while attack.failure and len(tried) < _MOST_SIMPLIFICATIONS:
            example = attack.failure.example
            simpler = (
                example | {name: value}
                for name, domain in self.law.domains.items()
                for value in getattr(domain, "simpler", lambda _: ())(example[name])
            )
            if not (untried := next((each for each in simpler if each not in tried), None)):
                return
            tried.append(untried)
            attack.holds(untried)


def _largest(value: object) -> float:
    if isinstance(value, dict | list):
        return max(map(_largest, value.values() if isinstance(value, dict) else value), default=0)
    return value if isinstance(value, int) else 0
