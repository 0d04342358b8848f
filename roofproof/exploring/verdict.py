"""The verdict on a whole query, from those on its cases."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from roofproof.exploring.finding import Finding, together
from roofproof.exploring.query import Case, Query


class Result(NamedTuple):
    case: Case
    finding: Finding


class Verdict:
    def __init__(self, query: Query, results: Sequence[Result]) -> None:
        self.query, self.results = query, results
        self.total = together([each.finding for each in results])
        self.refuted = [each for each in results if each.finding.counterexample]
        self.undecided = [each for each in results if self.holds_in(each.finding) is None]

    def holds_in(self, found: Finding) -> bool | None:
        """With an objective, whether the claim holds anywhere. None if that is not known."""
        if found.counterexample:
            return False
        return None if found.doubt else bool(found.extreme or not self.query.objective)

    @property
    def holds(self) -> bool | None:
        if self.refuted:
            return False
        return None if self.doubts else bool(self.shown or not self.query.objective)

    @cached_property
    def shown(self) -> Result | None:
        """The case that answers the query: the first that is refuted, or else the extreme one."""
        if self.refuted:
            errors = [abs(each.finding.values.get("error") or 0) for each in self.refuted]
            return self.refuted[errors.index(max(errors)) if self.query.worst else 0]
        extremes = [(each.finding.extreme, each) for each in self.results]
        scored = [(self.query.sign * extreme.value, each) for extreme, each in extremes if extreme]
        return max(scored, key=lambda each: each[0])[1] if scored else None

    @cached_property
    def unreached(self) -> list[str]:
        """The parts of the claim that the search did not test."""
        claim, total = self.query.claim, self.total
        parts = claim.parts.values() if claim and not (self.query.objective or self.refuted) else ()
        return [p for p in dict.fromkeys(parts) if total.judged_in[p] <= total.unjudged_in[p]]

    @cached_property
    def doubts(self) -> list[str]:
        """Why the claim is not said to hold, although nothing refutes it."""
        return [] if self.refuted else [*self._doubts()]

    def _doubts(self) -> Iterator[str]:
        if len(self.results) == 1 and (doubt := self.results[0].finding.doubt):
            yield doubt
        elif 2 * len(self.undecided) >= len(self.results):
            yield f"{len(self.undecided)} of {len(self.results)} cases could not be judged"
        for part in self.unreached:
            if passed_over := self.total.unjudged_in[part]:
                share = f"{passed_over:,} of the {passed_over + self.total.judged_in[part]:,}"
                yield f"{share} examples that reached this part had no answer: {part}"
            else:
                yield f"no example reached this part: {part}"
