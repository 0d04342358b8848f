"""Finds why a law fails, for `--write-known`.

A failing example is shrunk by turning off one thing after another: a window, a bias, a split.
Where it still fails, that thing stays off. What cannot be turned off without the failure going
away is what the bug *needs*, and becomes a `when`. If some failure lies outside it, that one is
shrunk next, since a subject may have several bugs. The caller then draws fresh examples. A family
gets a `when` only if all its failures, the fresh ones too, lie within one.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from roofproof.harness.declaring.law import Law
from roofproof.harness.declaring.stored import problem_with
from roofproof.harness.known.entries import family_of
from roofproof.harness.known.limits import Symptom
from roofproof.harness.known.scopes import Facts, names_for, names_in
from roofproof.harness.known.switches import Need, Switch, switches_of, turned_off
from roofproof.harness.settings import Example
from roofproof.spec.kinds import KERNEL_KINDS

HELD, WRONG_FIGURE, OTHER_VIOLATION = "held", "wrong figure", "other violation"
"""How an example ended. Where the subject raised, it is the type of the exception."""

_MOST_SHRINKS, _MOST_SHRINKS_OF_A_SLOW_LAW = 12, 4
_ENOUGH_TO_JUDGE_A_FAMILY = 3  # examples

Needs = tuple[Need, ...]


class Observation(NamedTuple):
    """One judged example."""

    example: Example
    ending: str = HELD
    symptom: Symptom = Symptom()
    message: str = ""
    can_be_stored: bool = False  # as a counterexample in TOML

    @classmethod
    def of_a_failure(cls, law: Law, example: Example, violation: Exception) -> "Observation":
        symptom = Symptom.of(violation)
        # One bug in a kernel gives now a wrong number, and now a NaN.
        is_a_figure = symptom.errors and law.kind not in KERNEL_KINDS
        ending = symptom.raised or (WRONG_FIGURE if is_a_figure else OTHER_VIOLATION)
        is_plain = "null" not in json.dumps(example)  # which TOML cannot hold
        can_be_stored = bool(law.domains) and is_plain and not problem_with(example, law)
        return cls(example, ending, symptom, str(violation), can_be_stored)

    @property
    def family(self) -> str | None:
        return str(family) if (family := family_of(self.example)) else None

    def meets(self, needs: Needs) -> bool:
        facts = Facts(self.example)
        return all(facts.satisfy(need.condition) for need in needs)


@dataclass
class Cause:
    """One bug, as one law shows it. With no `needs`, no condition was confirmed."""

    ending: str
    needs: Needs
    failures: list[Observation] = field(default_factory=list)
    families: set[str] = field(default_factory=set)

    def take(self, failure: Observation) -> None:
        self.failures.append(failure)
        if failure.family:
            self.families.add(failure.family)


class _Suspect(NamedTuple):
    """A cause that is yet to be confirmed."""

    ending: str
    needs: Needs


def shared_needs(first: Needs, second: Needs) -> Needs:
    """Where the two differ only in a value, the wider condition stands for both."""
    theirs = {need.wider: need for need in second}
    return tuple(
        need if need == theirs[need.wider] else Need(need.wider, need.wider)
        for need in first
        if need.wider in theirs
    )


class CauseFinder:
    """`probe` judges an example that is none of the run's. It gives None if it cannot."""

    def __init__(
        self,
        law: Law,
        probe: Callable[[Example], Observation | None],
        *,
        has_a_given_model: bool,
    ) -> None:
        self._law, self._probe, self._has_a_given_model = law, probe, has_a_given_model
        self._is_slow = law.effort == "few examples"
        self._shrinks_left = _MOST_SHRINKS_OF_A_SLOW_LAW if self._is_slow else _MOST_SHRINKS
        self._suspects: list[_Suspect] = []
        self._hopeless: set[tuple[str, str | None]] = set()  # an ending and family with no needs

    def suspect(self, failures: Sequence[Observation], seen: Sequence[Observation]) -> bool:
        """Shrinks the failures that nothing explains yet. Returns whether that changed a `when`,
        which fresh examples must then confirm."""
        before = list(self._suspects)
        by_family = defaultdict[str | None, list[Observation]](list)
        for each in seen:
            by_family[each.family].append(each)
        # A small error may vanish for any reason, and a small example is quick to judge.
        for failure in sorted(failures, key=lambda f: (-f.symptom.size, len(str(f.example)))):
            if not (
                self._shrinks_left and self._is_worth_shrinking(failure, by_family[failure.family])
            ):
                continue
            if needs := self._needs_of(failure, seen):
                self._add(_Suspect(failure.ending, needs))
            else:
                self._hopeless.add((failure.ending, failure.family))
        return before != self._suspects

    def causes(
        self,
        failures: Sequence[Observation],
        seen: Sequence[Observation],
        families: Collection[str],
    ) -> list[Cause]:
        """Each failure is in one of them. `families` are those that the law may judge."""
        explained = [(failure, self._suspects_of(failure)) for failure in failures]
        unexplained = {(each.ending, each.family) for each, suspects in explained if not suspects}

        def largest_error_alone(suspect: _Suspect) -> float:
            alone = (each.symptom.size for each, suspects in explained if suspects == [suspect])
            return max(alone, default=0)

        sizes = {suspect: largest_error_alone(suspect) for suspect in self._suspects}
        causes: dict[_Suspect, Cause] = {}
        for failure, suspects in explained:
            if (failure.ending, failure.family) in unexplained:
                suspects = [_Suspect(failure.ending, ())]
            # An example with two bugs goes to the larger, or it would loosen the other's limit.
            larger = max(suspects, key=lambda each: sizes.get(each, 0))
            causes.setdefault(larger, Cause(*larger)).take(failure)
        for cause in causes.values():
            cause.families |= self._families_in_doubt(cause, seen, families)
        return sorted(causes.values(), key=lambda cause: not cause.needs)

    def _suspects_of(self, failure: Observation) -> list[_Suspect]:
        alike = (each for each in self._suspects if each.ending == failure.ending)
        return [each for each in alike if failure.meets(each.needs)]

    def _is_worth_shrinking(self, failure: Observation, relatives: Sequence[Observation]) -> bool:
        if (failure.ending, failure.family) in self._hopeless or self._suspects_of(failure):
            return False
        if not failure.family:
            return True
        if len(relatives) < _ENOUGH_TO_JUDGE_A_FAMILY and not self._has_a_given_model:
            return True
        # Where a whole family fails, its name is the cause.
        return any(_is_free_of(failure.ending, each) for each in relatives)

    def _needs_of(self, failure: Observation, seen: Sequence[Observation]) -> Needs:
        switches = switches_of(
            failure.example,
            [each.example for each in seen],
            names_for(self._law),
            has_a_given_model=self._has_a_given_model,
        )
        self._shrinks_left -= 1
        example = self._with_everything_off(failure, switches)
        needs, controls = [], [each for each in seen if _is_free_of(failure.ending, each)]
        for switch in switches:
            if not Facts(example).satisfy(switch.need.condition):
                continue  # it went off along with an earlier one
            changed = turned_off(example, switch)
            observed = self._probe(changed)
            if observed and _is_free_of(failure.ending, observed):
                needs.append(switch.need)
                controls.append(observed)
            elif observed and observed.ending == failure.ending and switch.simplifies:
                example = changed
        return _without_the_implied(
            tuple(each for each in needs if failure.meets((each,))), controls
        )

    def _with_everything_off(self, failure: Observation, switches: Sequence[Switch]) -> Example:
        """If it still fails so, one probe has done the work of many."""
        example = failure.example
        for switch in switches:
            if switch.simplifies and Facts(example).satisfy(switch.need.condition):
                example = turned_off(example, switch)
        observed = self._probe(example)
        return example if observed and observed.ending == failure.ending else failure.example

    def _add(self, new: _Suspect) -> None:
        """Two failures that share a need have one cause, and whatever else they need is chance."""
        for place, old in enumerate(self._suspects):
            if old.ending == new.ending and (shared := shared_needs(old.needs, new.needs)):
                self._suspects[place] = _Suspect(old.ending, shared)
                return
        self._suspects.append(new)

    def _families_in_doubt(
        self, cause: Cause, seen: Sequence[Observation], families: Collection[str]
    ) -> set[str]:
        """Those that were hardly tried under its needs, where another seed may find the bug."""
        if self._is_slow:
            if len(cause.families) == 1 and len(cause.failures) > 1:
                return set()
            enough = _ENOUGH_TO_JUDGE_A_FAMILY
        else:  # each family meets each key of a config on every seed, but not each argument
            arguments = Facts(cause.failures[0].example).arguments.keys() - {"tokens"}
            if not any(arguments & names_in(need.condition) for need in cause.needs):
                return set()
            enough = 1
        cleared = Counter(
            each.family
            for each in seen
            if _is_free_of(cause.ending, each) and each.meets(cause.needs)
        )
        return {family for family in families if cleared[family] < enough}


def _is_free_of(ending: str, observed: Observation) -> bool:
    """An example on which the subject raised may still have a wrong figure behind that."""
    if ending in (WRONG_FIGURE, OTHER_VIOLATION):
        return observed.ending == HELD
    return observed.ending != ending


def _without_the_implied(needs: Needs, controls: Sequence[Observation]) -> Needs:
    """`tp > num_key_value_heads` says `tp > 1` too. `controls` are examples without the bug."""
    for need in needs:
        others = tuple(each for each in needs if each != need)
        if others and all(each.meets((need,)) for each in controls if each.meets(others)):
            needs = others
    return needs
