"""Reads a calculator's ledger: what was verified, and what was answered and left unjudged.

A run owes one *cell* for each figure that has an oracle, under each option in the function's
signature, on each model that the function answered. A cell that was not compared with outside truth
is a *hole*. No law has to report one: whatever the laws leave out is found here.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from roofproof.harness.ledger import (
    ANY_OPTIONS,
    NO_MODEL,
    PLAIN_ANSWER,
    Answers,
    Cell,
    Ledger,
    Topic,
)
from roofproof.harness.running.outcome import Outcome
from roofproof.harness.running.trials import Expectations
from roofproof.spec.figures import WHOLE_ANSWER, figures_of
from roofproof.spec.schema import QUESTIONS

_NO_LAW = "no law compares it closely with an oracle there"
_MOST_REASONS = 3
_TOY_SIZES = "it was compared only below production size"


class Hole(NamedTuple):
    cell: Cell
    reason: str
    is_about_size: bool = False  # the cell was compared, but only on small inputs

    @property
    def is_a_gap(self) -> bool:
        """If the user named its model. They did not name an option or a size."""
        return self.cell.option == ANY_OPTIONS and not self.is_about_size


class Decline(NamedTuple):
    topic: Topic
    share: float  # of the model type's configs that were drawn
    reason: str


@dataclass
class Coverage:
    ledger: Ledger
    verified: list[Cell] = field(default_factory=list)
    holes: list[Hole] = field(default_factory=list)
    declines: list[Decline] = field(default_factory=list)
    not_chosen: list[str] = field(default_factory=list)  # functions that no chosen law verifies


def read_coverage(expected: Expectations, outcomes: Sequence[Outcome], is_whole: bool) -> Coverage:
    """`outcomes` are those of one calculator. `is_whole` says that every law was run."""
    ledger, on_drawn_configs = Ledger(), Ledger()
    for each in outcomes:
        ledger.add(each.remarks.ledger)
        if each.remarks.draws_configs:
            on_drawn_configs.add(each.remarks.ledger)
    coverage = Coverage(ledger, [cell for cell in ledger.compared if ledger.oracles_of(cell)])

    verifying = [each for each in outcomes if each.remarks.oracle not in (None, PLAIN_ANSWER)]
    chosen = {name for each in verifying for name in each.remarks.functions}
    # A law that fails stops early, so what it did not reach says nothing.
    failed = {
        name for each in outcomes if each.status == "failed" for name in each.remarks.functions
    }
    for function in ledger.signatures:
        if function in failed:
            continue
        reader = _FunctionReader(function, ledger, expected, is_whole)
        coverage.declines += reader.declines(on_drawn_configs)
        if is_whole or function in chosen:
            coverage.holes += reader.holes()
        else:
            coverage.not_chosen.append(function)
    return coverage


class _FunctionReader:
    """Where only some laws were chosen, a model needs one comparison, and not every cell."""

    def __init__(
        self, function: str, ledger: Ledger, expected: Expectations, is_whole: bool
    ) -> None:
        self._function, self._ledger = function, ledger
        self._expected, self._is_whole = expected, is_whole
        self._exemptions = defaultdict(list)
        for exemption in ledger.exemptions:
            self._exemptions[exemption.topic].append(exemption)

    def declines(self, on_drawn_configs: Ledger) -> Iterator[Decline]:
        for topic in self._topics():
            answers = on_drawn_configs.answers.get(topic, Answers())
            declined = answers.declined_configs - answers.answered_configs
            if declined:
                share = len(declined) / len(declined | answers.answered_configs)
                yield Decline(topic, share, " / ".join(answers.why_declined[:_MOST_REASONS]))

    def holes(self) -> Iterator[Hole]:
        judged = []
        for topic in self._topics():
            answers = self._ledger.answers.get(topic)
            if answers is None and not (self._is_whole or self._is_named(topic)):
                continue
            answers = answers or Answers()
            if answers.is_excused or answers.is_declined:
                continue
            yield from self._holes_in(topic, answers)
            if any(self._ledger.oracles_of(cell) for cell in self._plain_cells(topic)):
                judged.append(topic)
        yield from self._holes_at_production_size(judged)

    def _topics(self) -> list[Topic]:
        """Those that somebody could have an oracle for."""
        models = self._expected.named_models or self._expected.families
        if not QUESTIONS[self._function].takes_config:
            models = [NO_MODEL]
        topics = (Topic(self._function, model) for model in models)
        return [t for t in topics if not all(map(self._is_exempt, self._plain_cells(t)))]

    def _holes_in(self, topic: Topic, answers: Answers) -> Iterator[Hole]:
        reason = answers.why_unjudged or _NO_LAW
        plain = self._plain_cells(topic)
        if not any(map(self._ledger.oracles_of, plain)):
            is_comparable = answers.figures or not answers.answered_configs
            if is_comparable or not self._is_whole:
                yield Hole(Cell(topic.function, WHOLE_ANSWER, ANY_OPTIONS, topic.model), reason)
            return
        for figure, why in answers.unjudged_figures.items():
            yield Hole(Cell(topic.function, figure, ANY_OPTIONS, topic.model), why)
        if not self._is_whole:
            return
        declined = answers.declined_options - answers.answered_options
        options = [name for name in self._ledger.signatures[topic.function] if name not in declined]
        for cell in plain:
            if cell.figure not in answers.figures:
                continue
            for option in [ANY_OPTIONS, *options]:
                owed = cell._replace(option=option)
                if not (self._ledger.oracles_of(owed) or self._is_exempt(owed)):
                    if option == ANY_OPTIONS:
                        yield Hole(owed, reason)
                        break
                    yield Hole(owed, _NO_LAW)

    def _holes_at_production_size(self, judged: Sequence[Topic]) -> Iterator[Hole]:
        """Each family that the user named owes that, or else any one family. A model that the user
        gave is at the size that matters to them."""
        if self._expected.named_models or not QUESTIONS[self._function].takes_config:
            return
        groups = [[topic] for topic in judged] if self._expected.named_families else [judged]
        for topics in groups:
            reached: dict[str, bool] = {}  # by figure
            for cell in (cell for topic in topics for cell in self._plain_cells(topic)):
                for sizes in self._ledger.oracles_of(cell).values():
                    is_large = any(size.is_production for size in sizes)
                    reached[cell.figure] = reached.get(cell.figure, False) or is_large
            small = [figure for figure, is_large in reached.items() if not is_large]
            if self._is_whole or len(small) == len(reached):
                for topic in topics:
                    for figure in small:
                        cell = Cell(topic.function, figure, ANY_OPTIONS, topic.model)
                        yield Hole(cell, _TOY_SIZES, is_about_size=True)

    def _plain_cells(self, topic: Topic) -> list[Cell]:
        return [
            Cell(topic.function, figure, ANY_OPTIONS, topic.model)
            for figure in figures_of(topic.function)
        ]

    def _is_exempt(self, cell: Cell) -> bool:
        return any(each.covers(cell) for each in self._exemptions[Topic(cell.function, cell.model)])

    def _is_named(self, topic: Topic) -> bool:
        return topic.model in (*self._expected.named_models, *self._expected.named_families)
