"""Finds why a law fails, for `--write-known`.

A failing example is shrunk by turning off one thing after another: a window, a bias, a split.
Where it still fails, that thing stays off. What cannot be turned off without the failure going
away is what the bug *needs*, and becomes a `when`. If some failure lies outside it, that one is
shrunk next, since a subject may have several bugs. The caller then draws fresh examples. A family
gets a `when` only if all its failures, the fresh ones too, lie within one.
"""

import json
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

_MOST_SHRINKS, _MOST_SHRINKS_OF_A_SLOW_LAW = 40, 4
_ENOUGH_TO_JUDGE_A_FAMILY = 3  # examples
_RIGHT_BY_CHANCE = 0.1  # of a family's examples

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
        # By ending and family: what its shrunk failures needed.
        self._shown: dict[tuple[str, str | None], set[str]] = {}
        self._hopeless: set[tuple[str, str | None]] = set()  # a failure there needed nothing
        self._by_family: dict[str | None, list[Observation]] = {}
        self._always_fails: dict[tuple[_Suspect, str | None], bool] = {}

    def suspect(self, failures: Sequence[Observation], seen: Sequence[Observation]) -> bool:
        """Shrinks the failures that nothing explains yet. Returns whether that changed a `when`,
        which fresh examples must then confirm."""
        before = list(self._suspects)
        self._look_at(seen)
        # A small error may vanish for any reason, and a small example is quick to judge.
        for failure in sorted(failures, key=lambda f: (-f.symptom.size, len(str(f.example)))):
            place = (failure.ending, failure.family)
            if not self._shrinks_left or place in self._hopeless:
                continue
            if self._fails_throughout(failure) or self._suspects_of(failure):
                continue
            if needs := self._needs_of(failure, seen):
                self._add(_Suspect(failure.ending, needs))
                self._shown.setdefault(place, set()).update(need.wider for need in needs)
            else:
                self._hopeless.add(place)
        has_narrowed = not self._is_slow and self._narrow_whole_families(failures, seen)
        return has_narrowed or before != self._suspects

    def _narrow_whole_families(
        self, failures: Sequence[Observation], seen: Sequence[Observation]
    ) -> bool:
        """Nearly all of a family may fail only because nearly all of it meets a suspect's needs, as
        Gemma's lengths pass its window. Shrinking one failure tells. Returns whether any did so."""
        has_narrowed = False
        for failure in sorted(failures, key=lambda each: -each.symptom.size):
            place = (failure.ending, failure.family)
            if (
                not self._shrinks_left
                or place in self._shown
                or not self._fails_throughout(failure)
            ):
                continue
            if any(s.ending == failure.ending and failure.meets(s.needs) for s in self._suspects):
                self._shown[place] = {need.wider for need in self._needs_of(failure, seen)}
                has_narrowed |= bool(self._suspects_of(failure))
        return has_narrowed

    def causes(
        self,
        failures: Sequence[Observation],
        seen: Sequence[Observation],
        families: Collection[str],
    ) -> list[Cause]:
        """Each failure is in one of them. `families` are those that the law may judge."""
        self._look_at(seen)
        explained = [(failure, self._suspects_of(failure)) for failure in failures]
        unexplained = {(each.ending, each.family) for each, suspects in explained if not suspects}

        def largest_error_alone(suspect: _Suspect) -> float:
            alone = (each.symptom.size for each, suspects in explained if suspects == [suspect])
            return max(alone, default=0)

        sizes = {suspect: largest_error_alone(suspect) for suspect in self._suspects}
        causes = {suspect: Cause(*suspect) for suspect in self._suspects}
        for failure, suspects in explained:
            if (failure.ending, failure.family) in unexplained:
                no_needs = _Suspect(failure.ending, ())
                causes.setdefault(no_needs, Cause(*no_needs)).take(failure)
                continue
            # An example with two bugs goes to the larger, or it would loosen the other's limit.
            causes[max(suspects, key=sizes.__getitem__)].take(failure)
            for suspect in suspects:
                causes[suspect].families |= {failure.family} if failure.family else set()

        found = [cause for cause in causes.values() if cause.failures]
        for cause in found:
            in_doubt = self._families_in_doubt(cause, families)
            if cause.needs:
                in_doubt -= {family for ending, family in unexplained if ending == cause.ending}
            else:  # a family held when its need was turned off, though none of its examples did
                in_doubt = {each for each in in_doubt if not self._shown.get((cause.ending, each))}
            cause.families |= in_doubt
        return found

    def _look_at(self, seen: Sequence[Observation]) -> None:
        self._by_family, self._always_fails = {}, {}
        for each in seen:
            self._by_family.setdefault(each.family, []).append(each)

    def _suspects_of(self, failure: Observation) -> list[_Suspect]:
        applies = self._was_shown_in if self._fails_throughout(failure) else self._applies_to
        return [
            suspect
            for suspect in self._suspects
            if suspect.ending == failure.ending
            and applies(failure.family, suspect)
            and failure.meets(suspect.needs)
        ]

    def _was_shown_in(self, family: str | None, suspect: _Suspect) -> bool:
        shown = self._shown.get((suspect.ending, family), set())
        return all(need.wider in shown for need in suspect.needs)

    def _applies_to(self, family: str | None, suspect: _Suspect) -> bool:
        """A failure may meet the needs of another family's bug by chance."""
        if self._was_shown_in(family, suspect):
            return True
        if (suspect, family) not in self._always_fails:
            free = self._free_of(suspect.ending, family)
            self._always_fails[suspect, family] = not any(e.meets(suspect.needs) for e in free)
        return self._always_fails[suspect, family]

    def _fails_throughout(self, failure: Observation) -> bool:
        """Where nearly all of a family fails, its name is the likeliest cause."""
        relatives = self._by_family[failure.family]
        is_telling = len(relatives) >= _ENOUGH_TO_JUDGE_A_FAMILY or self._has_a_given_model
        free = len(self._free_of(failure.ending, failure.family))
        return bool(failure.family) and is_telling and free < _RIGHT_BY_CHANCE * len(relatives)

    def _free_of(self, ending: str, family: str | None) -> list[Observation]:
        return [each for each in self._by_family.get(family, []) if _is_free_of(ending, each)]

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

    def _families_in_doubt(self, cause: Cause, families: Collection[str]) -> set[str]:
        """Those that were hardly tried under its needs, where another seed may find the bug."""
        if self._is_slow and len(cause.families) == 1 and len(cause.failures) > 1:
            return set()
        enough = _ENOUGH_TO_JUDGE_A_FAMILY if self._is_slow else 1
        return {
            family
            for family in families
            if sum(each.meets(cause.needs) for each in self._free_of(cause.ending, family)) < enough
            and (self._is_slow or self._may_meet(cause.needs, family))
        }

    def _may_meet(self, needs: Needs, family: str) -> bool:
        """In a quick law, a family meets each condition on its keys that it can meet at all."""
        relatives = self._by_family.get(family, [])
        arguments = {name for each in relatives for name in Facts(each.example).arguments}
        return bool(relatives) and all(
            names_in(need.condition) & (arguments - {"tokens"})
            or any(each.meets((need,)) for each in relatives)
            for need in needs
        )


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
