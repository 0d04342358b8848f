"""Strategies that name their cases, so that a short run can meet every case on every seed.

Hypothesis draws and shrinks such a strategy like any other. Left to itself, though, it would miss
some cases in a few dozen examples. So a run first *deals* them, each in turn, with seeded values.
"""

import functools
import inspect
import random
from collections.abc import Callable, Collection, Sequence
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from hypothesis import strategies as st

from roofproof.harness.sampling.search import search
from roofproof.spec.questions import Config

Strategy = st.SearchStrategy[Any]
_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")


class Choose(Protocol):
    """Picks one of the cases, and then one of that case's values. List the simplest first."""

    def __call__(self, *cases: Sequence[Any]) -> Any: ...

    def ranked(self, *cases: Sequence[Any]) -> Any:
        """These are dealt in the order given, so list first the case that tells most."""


class Models(Protocol):
    """The configs that a strategy draws, family by family."""

    def families(self, asked: Collection[str]) -> Sequence[str]:
        """Those of `asked` that it draws. With none asked, its usual ones."""

    def covering(self, family: str, seed: int) -> Sequence[tuple[Config, int]]:
        """Configs that between them move every key, each with a turn for `ranked`."""

    def choose(self, choose: Choose, families: Sequence[str]) -> Config: ...


class Dealer:
    """Each choice has a shuffled deck of its cases, and no case repeats until its deck is empty."""

    def __init__(self, seed: object) -> None:
        self._shuffler = self._values = random.Random(str(seed))
        self._decks: dict[object, list[int]] = {}
        self._label, self._choices, self._turn = "", 0, 0

    def start(self, label: str, turn: int, values: object) -> "Dealer":
        """Laws that give the same `values` get the same, and so share the oracles' answers."""
        self._label, self._choices, self._turn = label, 0, turn
        self._values = random.Random(str((values, turn)))
        return self

    def __call__(self, *cases: Sequence[Any]) -> Any:
        self._choices += 1
        deck = self._decks.setdefault((self._label, self._choices, len(cases)), [])
        if not deck:
            deck += self._shuffler.sample(range(len(cases)), len(cases))
        return self._values.choice(cases[deck.pop()])

    def ranked(self, *cases: Sequence[Any]) -> Any:
        return self._values.choice(cases[self._turn % len(cases)])

    def deal(self, strategy: Strategy) -> Any:
        if deal := getattr(strategy, "deal", None):
            return deal(self)
        drawn: list[Any] = []  # the first is always the simplest
        search(lambda value: drawn.append(value), strategy, 3, self._values.getrandbits(32))
        return drawn[-1]


class _Drawing:
    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw

    def __call__(self, *cases: Sequence[Any]) -> Any:
        return self._one_of(self._one_of(cases))

    ranked = __call__

    def _one_of(self, values: Sequence[Any]) -> Any:
        return values[self._draw(st.integers(0, len(values) - 1)) if len(values) > 1 else 0]


@st.composite
def _drawn(draw: st.DrawFn, deal: Callable[[Choose], Any]) -> Any:
    return deal(_Drawing(draw))


def by_cases(
    make: Callable[Concatenate[Choose, _Arguments], Any],
) -> Callable[_Arguments, Strategy]:
    """Like `st.composite`, for a function that is given `choose` in place of `draw`."""

    @functools.wraps(make)
    def strategy(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> Strategy:
        def deal(choose: Choose) -> Any:
            return make(choose, *arguments, **options)

        made = _drawn(deal)
        vars(made)["deal"] = deal
        return made

    _choose, *others = inspect.signature(make).parameters.values()
    vars(strategy).update(__signature__=inspect.Signature(others), makes_cases=True)
    return strategy


@by_cases
def cases(choose: Choose, *each: Sequence[Any]) -> Any:
    return choose(*each)


@by_cases
def ranked(choose: Choose, *each: Sequence[Any]) -> Any:
    return choose.ranked(*each)


def has_cases(domain: object) -> bool:
    return hasattr(domain, "deal") or hasattr(domain, "makes_cases")


def singly(values: Collection[_Value]) -> list[list[_Value]]:
    """Each value as a case of its own."""
    return [[value] for value in values]


def strategy_of(models: Models, families: Sequence[str]) -> Strategy:
    made = by_cases(models.choose)(families)
    vars(made)["models"] = models
    return made


def models_of(domain: object) -> Models | None:
    return getattr(domain, "models", None)
