"""The verdict on a whole run: green only if something held, and all that was asked for ran.

It reads only the outcomes and what the user expected, so any process can give it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from roofproof.harness.running.outcome import Outcome
from roofproof.harness.running.trials import Expectations
from roofproof.spec.errors import BadInputError
from roofproof.text import counted, listed

_LOOSEST_TOLERANCE = 0.5
_MOST_DECLINED = 0.7  # of a kernel's steps


class Gate(NamedTuple):
    outcomes: Sequence[Outcome]
    problems: list[str]  # each fails the run, although no law failed for it
    warnings: list[str]
    notes: list[str]

    @property
    def is_green(self) -> bool:
        return not self.problems and not _any_failed(self.outcomes)


def judge_run(expected: Expectations, outcomes: Sequence[Outcome]) -> Gate:
    """Raises BadInputError if a law that was named needs something that no subject has."""
    problems = [*_nothing_held(outcomes), *_unjudged_laws(expected, outcomes)]
    warnings = _distinct(_warnings(expected, outcomes))
    if expected.strict and warnings:
        problems.append(f"--strict fails the check for {counted(len(warnings), 'warning')}.")
    notes = _distinct(note for each in outcomes for note in each.remarks.notes)
    return Gate(outcomes, problems, warnings, notes + list(_idle_entries(outcomes)))


def _nothing_held(outcomes: Sequence[Outcome]) -> Iterator[str]:
    if _any_failed(outcomes) or any(each.held for each in outcomes):
        return
    is_excused = any(each.excused for each in outcomes)
    cause = "Every example was excused" if is_excused else "Nothing was exercised"
    yield f"{cause}: no example of any law held, so the check fails."


def _unjudged_laws(expected: Expectations, outcomes: Sequence[Outcome]) -> Iterator[str]:
    for name in expected.named_laws:
        own = [each for each in outcomes if each.name == name]
        if not own or any(each.status != "skipped" for each in own):
            continue
        able = [each for each in own if not each.remarks.lacks]
        if not able:
            raise BadInputError(f"the law {name} cannot run: {own[0].reason}")
        yield f"{name} was asked for, and judged nothing: {able[0].reason}"


def _warnings(expected: Expectations, outcomes: Sequence[Outcome]) -> Iterator[str]:
    yield from expected.warnings
    for each in outcomes:
        yield from each.remarks.warnings
    if expected.tolerance >= _LOOSEST_TOLERANCE:
        yield f"A tolerance of {expected.tolerance:.0%} lets nearly any figure pass."
    declined = _declined_by_function(expected, outcomes)
    for function, names in declined.items():
        yield f"{function} declines {listed(_distinct(names))}."
    if _any_failed(outcomes):
        return  # a law that fails stops early, so what it did not reach says nothing
    # A kernel has no model type, and may share [tool.roofproof] with a calculator.
    if expected.has_a_calculator:
        explained = {name for names in declined.values() for name in names}
        yield from _unmet_models(expected, outcomes, explained)
    for kernel in expected.kernels:
        own = [each for each in outcomes if each.subject == kernel]
        if expected.is_whole(outcomes) and not expected.named_laws:
            yield from _untested_features(kernel, own)
        yield from _mostly_declined(kernel, own)


def _declined_by_function(
    expected: Expectations, outcomes: Sequence[Outcome]
) -> dict[str, list[str]]:
    """The models and the families that the user named, and that a function always declined."""
    declined = defaultdict(list)
    for each in outcomes:
        if each.model:
            if each.declined and not each.examples:
                declined[each.remarks.declining].append(each.model)
            continue
        for family in each.remarks.declined_families:
            if family in expected.named_families:
                declined[each.remarks.declining].append(family)
    return declined


def _unmet_models(
    expected: Expectations, outcomes: Sequence[Outcome], explained: set[str]
) -> Iterator[str]:
    met = set(explained)
    for each in outcomes:
        if not each.model:
            met.update(each.families)
        elif each.examples or each.remarks.warnings:  # a warning has already said why not
            met.add(each.model)
    asked = expected.named_models or expected.named_families
    if unmet := [name for name in asked if name not in met]:
        yield f"No example of {listed(unmet)} held under any law."


def _untested_features(kernel: str, outcomes: Sequence[Outcome]) -> Iterator[str]:
    was_met: dict[str, bool] = {}
    for each in outcomes:
        for feature, met in each.remarks.declared.items():
            was_met[feature] = met or was_met.get(feature, False)
    if untested := [feature for feature, met in was_met.items() if not met]:
        yield f"Untested, although {kernel} declares them: {', '.join(untested)}."


def _mostly_declined(kernel: str, outcomes: Sequence[Outcome]) -> Iterator[str]:
    declined = sum(each.declined for each in outcomes)
    steps = declined + sum(each.examples for each in outcomes)
    if declined > _MOST_DECLINED * steps:
        yield f"{kernel} declined {declined:,} of {steps:,} steps: few were judged."


def _idle_entries(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """A note and no warning, since a search may well miss the failures within a scope."""
    used = {
        (each.subject, entry["scope"], entry["reason"])
        for each in outcomes
        for entry in each.excused
    }
    for each in outcomes:
        for scope, reason in each.remarks.scopes_that_held:
            if (each.subject, scope, reason) not in used:
                yield (
                    f"The known failure of {each.name} for {scope} excused nothing. If its bug is "
                    "fixed, remove the entry, or it will hide the next one."
                )


def _any_failed(outcomes: Sequence[Outcome]) -> bool:
    return any(each.status == "failed" for each in outcomes)


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
