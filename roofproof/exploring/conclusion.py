"""What the searches found, and what may be concluded from it.

One counterexample refutes a claim. Finding none means something only if the search really tested
the claim, so "holds" also needs answers for most examples and most production-sized examples, and
in each conditional part of the claim. A model, family or value that the user named and that went
unjudged is a *gap*. With a gap, or too few answers, the search is inconclusive.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from roofproof.exploring.fields import inputs_of
from roofproof.exploring.query import Case, Query
from roofproof.exploring.space import Point
from roofproof.harness.settings import Example


class Extreme(NamedTuple):
    value: float
    example: Example


@dataclass
class SearchResult:
    """What one search covered, and what it found."""

    # The examples. Impossible splits and declined families count as neither judged nor unanswered.
    examples: int = 0  # that were judged
    unanswered: int = 0  # a calculator refused them, or the claim had no value
    why_unanswered: str = ""  # the most common reason
    impossible_splits: int = 0
    production_judged: int = 0
    production_unanswered: int = 0
    # By the conditional parts of the claim that they reached.
    judged_by_part: Counter[str] = field(default_factory=Counter)
    unanswered_by_part: Counter[str] = field(default_factory=Counter)
    has_a_valid_input: bool = True  # if not, the query is at fault, and no calculator
    unjudged_values: dict[str, str] = field(default_factory=dict)  # such as "bits=4", with why
    unjudged_part: str | None = None  # why a named model or family was judged only in part
    screened: int = 0  # ranked by --worst, without its oracle

    # What they covered.
    families: set[str] = field(default_factory=set)
    declined_families: dict[str, str] = field(default_factory=dict)  # with the reason
    untried_families: set[str] = field(default_factory=set)
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)  # lowest and highest, by name
    is_exhaustive: bool = False
    needs_production_sizes: bool = False  # true for generated models, half of which are toys

    # What was found.
    counterexample: Example | None = None
    extreme: Extreme | None = None
    point: Point | None = None  # of either; None after a crash or a hang
    values: dict[str, Any] = field(default_factory=dict)  # that the claim read there
    reason: str | None = None  # how the calculator broke, or disagreed with its oracle
    calculator_notes: list[str] = field(default_factory=list)  # from its answers there
    notes_where_it_holds: set[str] = field(default_factory=set)
    boundary: dict[str, int] = field(default_factory=dict)  # the next values down, where it holds

    @property
    def example(self) -> Example | None:
        """The one that is shown: the extreme or the counterexample."""
        return self.extreme.example if self.extreme else self.counterexample

    @property
    def inputs(self) -> dict[str, Any]:
        """That example's variables and config fields."""
        return inputs_of(self.example) if self.example else {}

    @property
    def doubt(self) -> str | None:
        """Why finding no counterexample means little here, or None if the search was enough."""
        values = (f"no answer at {value}: {why}" for value, why in self.unjudged_values.items())
        return self.doubt_about_the_whole or next(values, None)

    @property
    def doubt_about_the_whole(self) -> str | None:
        if not self.examples:
            return self.why_unanswered
        if self.unjudged_part:
            return self.unjudged_part
        if self.examples <= self.unanswered:
            tried = self.examples + self.unanswered
            return f"{self.unanswered:,} of {tried:,} examples had no answer: {self.why_unanswered}"
        if self.needs_production_sizes:
            if self.production_judged == self.production_unanswered == 0:
                return "no model of production size was tried"
            if self.production_judged <= self.production_unanswered:
                return f"most models of production size had no answer: {self.why_unanswered}"
        return None

    def widen_range(self, name: str, low: int, high: int) -> None:
        old_low, old_high = self.ranges.get(name, (low, high))
        self.ranges[name] = (min(low, old_low), max(high, old_high))


class Gap(NamedTuple):
    """Something that the user named, and that went unjudged."""

    name: str
    reason: str


class CaseResult(NamedTuple):
    case: Case
    result: SearchResult


class Conclusion:
    """The answer to a whole query, from the results of its cases."""

    def __init__(self, query: Query, cases: Sequence[CaseResult]) -> None:
        self.query = query
        self.cases = cases
        self.total = _total([each.result for each in cases])
        self.refuted = [each for each in cases if each.result.counterexample]
        self.undecided = [each for each in cases if self.holds_in(each.result) is None]

    @property
    def holds(self) -> bool | None:
        """None if inconclusive. With an objective, whether the claim holds anywhere."""
        if self.refuted:
            return False
        if self.doubts:
            return None
        return self.shown is not None if self.query.objective else True

    def holds_in(self, result: SearchResult) -> bool | None:
        """The same as `holds`, for one case."""
        if result.counterexample:
            return False
        if result.doubt:
            return None
        return result.extreme is not None if self.query.objective else True

    @cached_property
    def shown(self) -> SearchResult | None:
        """The result that answers the query: the worst error, first refutation or best extreme."""
        refuted = [each.result for each in self.refuted]
        if refuted and self.query.worst:
            return max(refuted, key=lambda result: abs(result.values.get("error") or 0))
        if refuted:
            return refuted[0]
        scored = [
            (self.query.sign * result.extreme.value, result)
            for _, result in self.cases
            if result.extreme
        ]
        return max(scored, key=lambda pair: pair[0])[1] if scored else None

    @cached_property
    def gaps(self) -> list[Gap]:
        gaps = []
        for case, result in self.undecided:
            names = [] if case.model is None else [case.model]
            names += [f"{name}={value}" for name, value in case.list_values.items()]
            for value, why in result.unjudged_values.items():
                gaps.append(Gap(", ".join([*names, value]), why))
            if not (names or result.unjudged_values):
                names = self.query.settings_in_words
            if names and (doubt := result.doubt_about_the_whole):
                gaps.append(Gap(", ".join(names), doubt))
        return gaps

    def causes_in(self, result: SearchResult) -> list[str]:
        """Those of the calculator's notes that may say why this case is refuted."""
        return [note for note in result.calculator_notes if note not in self.usual_notes]

    @cached_property
    def usual_notes(self) -> set[str]:
        """The calculator's notes that also come where the claim holds, or in all refuted cases."""
        usual = set(self.total.notes_where_it_holds)
        if len(self.refuted) > 1:
            usual |= set.intersection(*(set(each.result.calculator_notes) for each in self.refuted))
        return usual

    @cached_property
    def untested_parts(self) -> list[str]:
        """The claim's conditional parts that were never reached, or mostly had no answer."""
        if not self.query.claim or self.query.objective or self.refuted:
            return []
        return [
            part
            for part in dict.fromkeys(self.query.claim.parts.values())
            if self.total.judged_by_part[part] <= self.total.unanswered_by_part[part]
        ]

    @cached_property
    def doubts(self) -> list[str]:
        """Why the claim is not said to hold, although nothing refutes it."""
        if self.refuted:
            return []
        doubts = []
        if len(self.cases) == 1 and (doubt := self.cases[0].result.doubt):
            doubts.append(doubt)
        elif self.undecided:
            doubts.append(f"{len(self.undecided)} of {len(self.cases)} cases could not be judged")
        for part in self.untested_parts:
            unanswered = self.total.unanswered_by_part[part]
            if unanswered:
                share = f"{unanswered:,} of the {unanswered + self.total.judged_by_part[part]:,}"
                doubts.append(f"{share} examples that reached this part had no answer: {part}")
            else:
                doubts.append(f"no example reached this part: {part}")
        return doubts


def _total(results: Sequence[SearchResult]) -> SearchResult:
    """The counts and the coverage of several searches, added up."""
    total = SearchResult(is_exhaustive=all(result.is_exhaustive for result in results))
    for result in results:
        total.examples += result.examples
        total.unanswered += result.unanswered
        total.impossible_splits += result.impossible_splits
        total.screened += result.screened
        total.notes_where_it_holds |= result.notes_where_it_holds
        total.judged_by_part += result.judged_by_part
        total.unanswered_by_part += result.unanswered_by_part
        total.families |= result.families
        total.declined_families |= result.declined_families
        total.untried_families |= result.untried_families
        for name, (low, high) in result.ranges.items():
            total.widen_range(name, low, high)
    total.has_a_valid_input = any(result.has_a_valid_input for result in results)
    total.why_unanswered = max(results, key=lambda result: result.unanswered).why_unanswered
    for family in total.families:  # one case may have judged what another did not
        total.declined_families.pop(family, None)
    total.untried_families -= total.families | total.declined_families.keys()
    return total
