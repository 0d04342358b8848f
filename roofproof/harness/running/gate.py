"""The verdict on a whole run: green only if something held, and all that was asked for ran."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from roofproof.harness.running.outcome import Outcome
from roofproof.harness.running.plan import Request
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
        return not self.problems and all(each.status != "failed" for each in self.outcomes)


def judge_run(request: Request, outcomes: Sequence[Outcome]) -> Gate:
    """Raises BadInputError if a law that was named needs something that no subject has."""
    problems = []
    has_failed = any(each.status == "failed" for each in outcomes)
    if not has_failed and not any(each.held for each in outcomes):
        is_excused = any(each.excused for each in outcomes)
        lead = "Every example was excused" if is_excused else "Nothing was exercised"
        problems.append(f"{lead}: no example of any law held, so the check fails.")
    for name in request.named_laws:
        own = [each for each in outcomes if each.name == name]
        if own and all(each.remarks.lacks for each in own):
            raise BadInputError(f"the law {name} cannot run: {own[0].reason}")
        if own and all(each.status == "skipped" for each in own):
            why = next(each.reason for each in own if not each.remarks.lacks)
            problems.append(f"{name} was asked for, and judged nothing: {why}")
    own_warnings = (warning for each in outcomes for warning in each.remarks.warnings)
    warnings = [*dict.fromkeys([*request.warnings, *own_warnings, *_warnings(request, outcomes)])]
    if request.strict and warnings:
        problems.append(f"--strict fails the check for {counted(len(warnings), 'warning')}.")
    notes = [*dict.fromkeys(note for each in outcomes for note in each.remarks.notes)]
    return Gate(outcomes, problems, warnings, [*notes, *_idle_entries(outcomes)])


def _idle_entries(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """A note and no warning, since a search may well miss the failures within a scope."""
    used = {(e.subject, x["scope"], x["reason"]) for e in outcomes for x in e.excused}
    for each in outcomes:
        for scope, reason in each.remarks.scopes_that_held:
            if (each.subject, scope, reason) not in used:
                yield (
                    f"The known failure of {each.name} for {scope} excused nothing. If its bug is "
                    "fixed, remove the entry, or it will hide the next one."
                )


def _warnings(request: Request, outcomes: Sequence[Outcome]) -> Iterator[str]:
    if (tolerance := request.subjects[0].settings.tolerance) >= _LOOSEST_TOLERANCE:
        yield f"A tolerance of {tolerance:.0%} lets nearly any figure pass."
    declined = defaultdict[str, dict[str, None]](dict)
    for each in outcomes:
        if each.model and each.declined and not each.examples:
            declined[each.remarks.declining][each.model] = None
        elif not each.model:
            named = (
                name for name in each.remarks.declined_families if name in request.named_families
            )
            declined[each.remarks.declining] |= dict.fromkeys(named)
    for function, names in declined.items():
        if names:
            yield f"{function} declines {listed([*names])}."
    if any(each.status == "failed" for each in outcomes):
        return  # a law that fails stops early, so what it did not reach says nothing
    met = {each.model for each in outcomes if each.examples}
    met |= {family for each in outcomes if not each.model for family in each.families}
    met |= {name for names in declined.values() for name in names}
    met |= {each.model for each in outcomes if each.remarks.warnings}  # which say why
    asked = [model.name for model in request.models] or request.named_families
    # A kernel has no model type, and may share [tool.roofproof] with a calculator.
    has_a_calculator = any(subject.kind == "calculator" for subject in request.subjects)
    if has_a_calculator and (unmet := [name for name in asked if name not in met]):
        yield f"No example of {listed(unmet)} held under any law."
    for kernel in (s.name for s in request.subjects if s.kind not in ("calculator", None)):
        own = [each for each in outcomes if each.subject == kernel]
        declared = [each for outcome in own for each in outcome.remarks.declared.items()]
        untested = dict.fromkeys(name for name, _ in declared if (name, True) not in declared)
        if untested and not request.named_laws:
            yield f"Untested, although {kernel} declares them: {', '.join(untested)}."
        judged, unjudged = sum(each.examples for each in own), sum(each.declined for each in own)
        if unjudged > _MOST_DECLINED * (judged + unjudged):
            yield f"{kernel} declined {unjudged:,} of {judged + unjudged:,} steps: few were judged."
