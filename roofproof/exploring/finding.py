"""What a search found, and the verdict that this earns."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from roofproof.exploring.fields import fields_of
from roofproof.exploring.space import Point
from roofproof.harness.settings import Example

REAL_SIZES = ""  # tallied beside the claim's parts, none of which has this text
Ranges = dict[str, tuple[int, int]]


class Extreme(NamedTuple):
    value: float
    example: Example


@dataclass
class Finding:
    examples: int = 0  # that were judged
    passed_over: int = 0  # a calculator refused them, or the claim had no value
    why_passed_over: str = ""
    impossible_splits: int = 0  # these and the `declined` families are in neither count
    declined: dict[str, str] = field(default_factory=dict)  # with the reason
    untried: set[str] = field(default_factory=set)
    families: set[str] = field(default_factory=set)
    ranges: Ranges = field(default_factory=dict)
    is_exhaustive: bool = False
    needs_real_sizes: bool = False  # since its models were drawn
    judged_in: Counter[str] = field(default_factory=Counter)  # by the part that they reached
    unjudged_in: Counter[str] = field(default_factory=Counter)
    counterexample: Example | None = None
    point: Point | None = None  # of the counterexample or the extreme, but for a crash or a hang
    values: dict[str, Any] = field(default_factory=dict)
    reason: str | None = None  # where the calculator broke, or disagreed with its oracle
    boundary: dict[str, int] = field(default_factory=dict)  # just below it, where the claim holds
    extreme: Extreme | None = None
    screened: int = 0  # examples that were ranked without the oracle

    @property
    def example(self) -> Example | None:
        return self.extreme.example if self.extreme else self.counterexample

    @property
    def place(self) -> dict[str, Any]:
        """That example's workload, and its model's fields."""
        return fields_of(self.example["config"]) | self.example if self.example else {}

    @property
    def doubt(self) -> str | None:
        """Why finding no counterexample means little here, if it does."""
        if self.examples <= self.passed_over:
            tried = self.examples + self.passed_over
            share = f"{self.passed_over:,} of {tried:,} examples had no answer: " * bool(
                self.examples
            )
            return share + self.why_passed_over
        judged, unjudged = self.judged_in[REAL_SIZES], self.unjudged_in[REAL_SIZES]
        if self.needs_real_sizes and not judged + unjudged:
            return "no model of production size was tried"
        if self.needs_real_sizes and judged <= unjudged:
            return f"most models of production size had no answer: {self.why_passed_over}"
        return None


def widened(ranges: Ranges, more: Iterable[tuple[str, tuple[int, int]]]) -> Ranges:
    ranges = dict(ranges)
    for name, ends in more:
        every = (*ranges.get(name, ()), *ends)
        ranges[name] = min(every), max(every)
    return ranges


def together(findings: Sequence[Finding]) -> Finding:
    """Their tallies as one."""
    total = Finding(is_exhaustive=all(each.is_exhaustive for each in findings))
    for each in findings:
        total.examples += each.examples
        total.passed_over += each.passed_over
        total.impossible_splits += each.impossible_splits
        total.declined |= each.declined
        total.untried |= each.untried
        total.families |= each.families
        total.ranges = widened(total.ranges, each.ranges.items())
        total.judged_in += each.judged_in
        total.unjudged_in += each.unjudged_in
    total.why_passed_over = max(findings, key=lambda each: each.passed_over).why_passed_over
    total.declined = {k: v for k, v in total.declined.items() if k not in total.families}
    total.untried -= {*total.families, *total.declined}
    return total
