"""From the causes that each law found to the entries of a file: one entry for each cause."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from roofproof.harness.known.causes import (
    OTHER_VIOLATION,
    WRONG_FIGURE,
    Cause,
    Needs,
    Observation,
    shared_needs,
)
from roofproof.harness.known.limits import Limit, fitted
from roofproof.harness.known.scopes import Facts, names_in
from roofproof.harness.settings import Example

_ALIKE = 4  # errors within this factor of each other may be of one bug
_ENOUGH_TO_CLEAR_A_LAW = 3  # held examples; something else in one may have hidden the bug


class LawFindings(NamedTuple):
    """What one trial found."""

    law: str
    subject: str
    is_a_kernels: bool
    has_a_given_model: bool
    causes: Sequence[Cause]
    held_families: Collection[str]  # those on which some example held
    held_examples: Sequence[Example] = ()  # of a kernel
    reason: str | None = None  # the user's, from an entry that these are to replace


@dataclass
class Draft:
    """An entry to be written. The first law heads it, and it `also` excuses the others."""

    findings: LawFindings  # of that first law
    ending: str
    needs: Needs
    families: set[str]
    failures: dict[str, list[Observation]]  # by law
    cleared: set[str]  # the families in which one of its laws held, and never failed so

    @property
    def when(self) -> str | None:
        return " and ".join(need.condition for need in self.needs) or None

    @property
    def limits(self) -> dict[str, Limit]:
        """A law that has not failed yet takes the first one's."""
        first = self.failures[self.findings.law]
        return {
            law: fitted(
                [(each.example, each.symptom) for each in failures or first],
                is_a_kernels=self.findings.is_a_kernels,
                has_given_models=self.findings.has_a_given_model,
            )
            for law, failures in self.failures.items()
        }

    @property
    def largest_error(self) -> float:
        errors = [e for own in self.failures.values() for each in own for e in each.symptom.errors]
        return max(errors, key=abs, default=0)


def drafts_of(findings: Sequence[LawFindings], excused_by: Mapping[str, str]) -> list[Draft]:
    """`excused_by` gives the law that each one repeats, or else that law itself."""
    drafts: list[Draft] = []
    for found in sorted(findings, key=lambda each: excused_by[each.law] != each.law):
        repeated = [each for each in drafts if excused_by[found.law] in each.failures]
        for cause in found.causes:
            if excused_by[found.law] != found.law:
                cause = _left_by(repeated, cause, excused_by[found.law])
            if not cause.failures:
                continue
            new = Draft(
                found,
                cause.ending,
                cause.needs,
                set(cause.families),
                {found.law: list(cause.failures)},
                set(found.held_families) - cause.families,
            )
            if old := next((each for each in drafts if _have_one_cause(each, new)), None):
                _merge(new, into=old)
            else:
                drafts.append(new)
    for draft, found in itertools.product(drafts, findings):
        if _is_in_doubt(found, draft) and excused_by[found.law] not in draft.failures:
            draft.failures.setdefault(found.law, [])
    return drafts


def _is_in_doubt(found: LawFindings, draft: Draft) -> bool:
    """A kernel's law tries so few examples that it may show a bug only on a later seed."""
    if not (draft.needs and found.held_examples and found.subject == draft.findings.subject):
        return False
    arguments = Facts(found.held_examples[0]).arguments.keys()
    if not all(names_in(need.condition) & arguments for need in draft.needs):
        return False
    held = sum(Observation(example).meets(draft.needs) for example in found.held_examples)
    return held < _ENOUGH_TO_CLEAR_A_LAW


def _left_by(drafts: Sequence[Draft], cause: Cause, law: str) -> Cause:
    """An entry also excuses the laws that repeat its own, so it takes in what it explains."""
    left, taken = Cause(cause.ending, cause.needs), set()
    for failure in cause.failures:
        for draft in drafts:
            if _explains(draft, failure):
                draft.failures[law].append(failure)
                draft.families |= {failure.family} if failure.family else set()
                taken.add(failure.family)
                break
        else:
            left.take(failure)
    left.families |= cause.families - taken
    return left


def _explains(draft: Draft, failure: Observation) -> bool:
    if draft.ending != failure.ending or bool(draft.families) != bool(failure.family):
        return False
    if not draft.needs:
        return failure.family not in draft.cleared
    # In another family, it may meet the condition by chance.
    return (not failure.family or failure.family in draft.families) and failure.meets(draft.needs)


def _have_one_cause(old: Draft, new: Draft) -> bool:
    if (old.findings.subject, old.findings.reason) != (new.findings.subject, new.findings.reason):
        return False
    if bool(old.families) != bool(new.families) or bool(old.needs) != bool(new.needs):
        return False
    if old.needs:  # whatever the symptoms
        return len(shared_needs(old.needs, new.needs)) == min(len(old.needs), len(new.needs))

    # With no condition to go by, it takes the same symptom in the same families.
    if old.ending != new.ending:
        return False
    if new.findings.law in old.failures and len(old.failures) == 1:  # on another given model
        return True
    if old.ending == OTHER_VIOLATION and "sizes" in new.failures[new.findings.law][0].example:
        return False  # each of an operator's laws looks for another kind of bug
    if old.cleared & new.families or new.cleared & old.families:
        return False
    if old.ending != WRONG_FIGURE:
        return True
    return 1 / _ALIKE <= new.largest_error / old.largest_error <= _ALIKE


def _merge(draft: Draft, *, into: Draft) -> None:
    into.needs = shared_needs(into.needs, draft.needs)
    into.families |= draft.families
    into.cleared = (into.cleared | draft.cleared) - into.families
    for law, failures in draft.failures.items():
        into.failures.setdefault(law, []).extend(failures)
