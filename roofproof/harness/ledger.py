"""The ledger: what a calculator answered, and what each answer was compared with.

A law that steps aside writes nothing here, so it cannot make a run look better than it was. Each
trial keeps a ledger of its own, and `running/coverage.py` reads the verdict from their sum.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from roofproof.spec.figures import INDEPENDENT_OF_LENGTH, Size

ANY_OPTIONS = ""  # in a cell: whichever options the call had, or none
NO_MODEL = ""  # for a function that takes no config

PLAIN_ANSWER = "the answer with no options"
"""The oracle of a law that scales a subject's own answer. It is as good as that answer's oracle."""


class Topic(NamedTuple):
    function: str
    model: str  # a model type, or the name of a model that the user gave


class Cell(NamedTuple):
    """The unit of what is verified."""

    function: str
    figure: str
    option: str
    model: str


class Question(NamedTuple):
    """One call of a subject's function."""

    topic: Topic
    options: tuple[str, ...]  # those that it gives a value other than the contract's default
    config: int  # a checksum, to count distinct configs
    size: Size


class Exemption(NamedTuple):
    """Cells that nobody has an oracle for. With no options or no figures, it means all."""

    topic: Topic
    options: tuple[str, ...]
    figures: tuple[str, ...]
    reason: str

    def covers(self, cell: Cell) -> bool:
        has_the_option = not self.options or cell.option in self.options
        has_the_figure = not self.figures or cell.figure in self.figures
        return self.topic == (cell.function, cell.model) and has_the_option and has_the_figure


@dataclass
class Answers:
    """What became of the calls about one topic."""

    figures: set[str] = field(default_factory=set)  # that an answer had
    answered_options: set[str] = field(default_factory=set)
    declined_options: set[str] = field(default_factory=set)  # or refused
    answered_configs: set[int] = field(default_factory=set)
    declined_configs: set[int] = field(default_factory=set)
    why_declined: list[str] = field(default_factory=list)  # each reason once
    why_unjudged: str = ""  # as a law with an oracle gave it
    unjudged_figures: dict[str, str] = field(default_factory=dict)  # each with the reason
    is_excused: bool = False  # a known failure excused a wrong answer

    @property
    def is_declined(self) -> bool:
        return bool(self.declined_configs and not self.answered_configs)

    def add(self, other: "Answers") -> None:
        self.figures |= other.figures
        self.answered_options |= other.answered_options
        self.declined_options |= other.declined_options
        self.answered_configs |= other.answered_configs
        self.declined_configs |= other.declined_configs
        self.why_declined += [why for why in other.why_declined if why not in self.why_declined]
        self.why_unjudged = self.why_unjudged or other.why_unjudged
        self.unjudged_figures |= other.unjudged_figures
        self.is_excused |= other.is_excused


Comparisons = dict[str, set[Size]]
"""By oracle, the sizes at which a cell was compared with it."""


@dataclass
class Ledger:
    signatures: dict[str, tuple[str, ...]] = field(default_factory=dict)  # each function's options
    answers: defaultdict[Topic, Answers] = field(default_factory=lambda: defaultdict(Answers))
    compared: dict[Cell, Comparisons] = field(default_factory=dict)
    exemptions: set[Exemption] = field(default_factory=set)
    conventions: set[tuple[str, str]] = field(default_factory=set)  # each with its function

    def record_answer(self, question: Question, figures: Iterable[str]) -> None:
        answers = self.answers[question.topic]
        answers.figures.update(figures)
        answers.answered_options.update(question.options)
        answers.answered_configs.add(question.config)

    def record_decline(self, question: Question, reason: str, *, covers_the_model: bool) -> None:
        answers = self.answers[question.topic]
        answers.declined_options.update(question.options)
        if not covers_the_model:
            answers.declined_configs.add(question.config)
            if reason and reason not in answers.why_declined:
                answers.why_declined.append(reason)

    def record_comparison(self, question: Question, figure: str, oracle: str) -> None:
        options, size = question.options, question.size
        if figure in INDEPENDENT_OF_LENGTH:
            size = size._replace(tokens=None)
        if oracle != PLAIN_ANSWER:
            options += (ANY_OPTIONS,)
        for option in options:
            cell = Cell(question.topic.function, figure, option, question.topic.model)
            self.compared.setdefault(cell, {}).setdefault(oracle, set()).add(size)

    def add(self, other: "Ledger") -> None:
        self.signatures |= other.signatures
        for topic, answers in other.answers.items():
            self.answers[topic].add(answers)
        for cell, comparisons in other.compared.items():
            for oracle, sizes in comparisons.items():
                self.compared.setdefault(cell, {}).setdefault(oracle, set()).update(sizes)
        self.exemptions |= other.exemptions
        self.conventions |= other.conventions

    def reaches_production(self, model: str | None) -> bool:
        """Whether anything about that model, or with None about any, was compared at that size."""
        return any(
            size.is_production
            for cell, comparisons in self.compared.items()
            if model in (None, cell.model)
            for sizes in comparisons.values()
            for size in sizes
        )

    def oracles_of(self, cell: Cell) -> Comparisons:
        """Its comparisons with outside truth, directly or through the answer with no options."""
        comparisons = dict(self.compared.get(cell, {}))
        if cell._replace(option=ANY_OPTIONS) not in self.compared:
            comparisons.pop(PLAIN_ANSWER, None)
        return comparisons
