"""The verdict on a whole run: green only if something held, and all that was asked for ran.

It reads only the outcomes and what the user expected, so any process can give it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from roofproof.harness.known.accepted_gaps import Gap
from roofproof.harness.running.coverage import Coverage, read_coverage
from roofproof.harness.running.gaps import (
    gaps_in_features,
    gaps_in_laws,
    gaps_in_models,
    gaps_in_shapes,
    gaps_in_the_simulation,
)
from roofproof.harness.running.outcome import Outcome
from roofproof.harness.running.trials import Expectations
from roofproof.text import counted

_LOOSEST_TOLERANCE = 0.5
_MOST_DECLINED = 0.7  # of a kernel's steps

Word = Literal["FAILED", "INCOMPLETE", "CONSISTENT", "PARTLY VERIFIED", "VERIFIED"]


class SubjectVerdict(NamedTuple):
    name: str
    word: Word
    outcomes: Sequence[Outcome]
    coverage: Coverage | None  # a calculator's


@dataclass
class Gate:
    outcomes: Sequence[Outcome]
    problems: list[str]  # each fails the run, although no law failed for it
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    subjects: list[SubjectVerdict] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)  # these fail the run too
    accepted_gaps: list[Gap] = field(default_factory=list)

    @property
    def objections(self) -> list[str]:
        """All that fails the run besides its laws."""
        return [*map(explain_gap, self.gaps), *self.problems]

    @property
    def is_green(self) -> bool:
        return not self.objections and not _any_failed(self.outcomes)


def explain_gap(gap: Gap) -> str:
    return (
        f"GAP {gap.name}: {gap.reason}. To pass, {gap.remedy}, or accept the gap with "
        "--write-known FILE."
    )


def judge_run(expected: Expectations, outcomes: Sequence[Outcome]) -> Gate:
    """Raises BadInputError if a law that was named needs something that no subject has."""
    gate = Gate(outcomes, list(_nothing_held(outcomes)))
    gaps = [*expected.gaps_in_the_input, *gaps_in_laws(expected, outcomes)]
    is_whole = expected.runs_every_law(outcomes)
    # A run that --fail-fast or `pytest -x` cut short has not tried the rest.
    was_cut_short = _any_failed(outcomes) and not expected.is_whole(outcomes)
    for name in _distinct(each.subject for each in outcomes):
        own = [each for each in outcomes if each.subject == name]
        coverage = read_coverage(expected, own, is_whole) if name in expected.calculators else None
        if coverage and was_cut_short:
            coverage.not_chosen.clear()
        elif coverage:
            gaps += gaps_in_models(expected, own, coverage)
        gaps += [*gaps_in_the_simulation(own), *gaps_in_shapes(own)]
        is_unrunnable = not any(each.held for each in own) and any(
            each.remarks.unsupported for each in own
        )
        if name in expected.kernels and is_whole and not _any_failed(own) and not is_unrunnable:
            gaps += gaps_in_features(own)
        own_gaps = [gap for gap in gaps if gap.subject == name]
        open_gaps = [gap for gap in own_gaps if not expected.accepts(gap)]
        gate.gaps += open_gaps
        gate.accepted_gaps += [gap for gap in own_gaps if gap not in open_gaps]
        word = _word(own, coverage, has_gaps=bool(own_gaps), has_open_gaps=bool(open_gaps))
        gate.subjects.append(SubjectVerdict(name, word, own, coverage))

    gate.warnings = _distinct(_warnings(expected, outcomes))
    if expected.strict and gate.warnings:
        gate.problems.append(
            f"--strict fails the check for {counted(len(gate.warnings), 'warning')}."
        )
    gate.notes = _distinct(note for each in outcomes for note in each.remarks.notes)
    gate.notes += [*_idle_entries(outcomes), *_closed_gaps(expected, outcomes, gaps)]
    return gate


def _word(
    outcomes: Sequence[Outcome], coverage: Coverage | None, *, has_gaps: bool, has_open_gaps: bool
) -> Word:
    if _any_failed(outcomes):
        return "FAILED"
    if has_open_gaps or not any(each.held for each in outcomes):
        return "INCOMPLETE"
    if coverage:
        has_outside_truth = bool(coverage.verified)
    else:
        has_outside_truth = any(each.held and each.has_outside_truth for each in outcomes)
    is_excused = any(each.status == "known" for each in outcomes)
    if not (has_outside_truth or is_excused):
        return "CONSISTENT"
    is_partial = has_gaps or is_excused or (coverage and coverage.holes)
    return "PARTLY VERIFIED" if is_partial else "VERIFIED"


def _nothing_held(outcomes: Sequence[Outcome]) -> Iterator[str]:
    if _any_failed(outcomes) or any(each.held for each in outcomes):
        return
    is_excused = any(each.excused for each in outcomes)
    cause = "Every example was excused" if is_excused else "Nothing was exercised"
    yield f"{cause}: no example of any law held, so the check fails."


def _warnings(expected: Expectations, outcomes: Sequence[Outcome]) -> Iterator[str]:
    yield from expected.warnings
    for each in outcomes:
        yield from each.remarks.warnings
    if expected.tolerance >= _LOOSEST_TOLERANCE:
        yield f"A tolerance of {expected.tolerance:.0%} lets nearly any figure pass."
    for kernel in expected.kernels:
        own = [each for each in outcomes if each.subject == kernel]
        # A law that fails stops early, and one with a gap drops examples: their counts say little.
        if not _any_failed(own) and not any(each.remarks.unsupported for each in own):
            yield from _mostly_declined(kernel, own)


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


def _closed_gaps(
    expected: Expectations, outcomes: Sequence[Outcome], gaps: Sequence[Gap]
) -> Iterator[str]:
    if _any_failed(outcomes) or not expected.runs_every_law(outcomes):
        return
    for entry in expected.accepted_gaps:
        was_named = any(map(entry.is_named, (*expected.named_models, *expected.named_families)))
        if was_named and not any(entry.is_named(gap.name) for gap in gaps):
            yield f"{entry.name} is now judged. Remove its accepted gap, or it will hide the next."


def _any_failed(outcomes: Sequence[Outcome]) -> bool:
    return any(each.status == "failed" for each in outcomes)


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
