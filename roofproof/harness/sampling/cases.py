"""Strategies that name their cases, so that the stratified backend can take each in turn.

A *case* is a sequence of values that behave alike, such as the batch sizes from 2 to 8:

    batches = cases([1], range(2, 9), range(9, 65))

Each `choose` is one integer draw from Hypothesis: an index into all of its cases, laid end to end.
Hypothesis shrinks that index toward 0, so list the simplest case first.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument
from hypothesis.internal.conjecture.data import ConjectureData

from roofproof.harness.sampling.backend import StratifiedBackend
from roofproof.harness.settings import Settings

Strategy = st.SearchStrategy[Any]
Case = Sequence[Any]
_Value = TypeVar("_Value")

_MOST_WEIGHTED_CASES = 60  # Hypothesis takes at most 255 weights
_CHOICE = 1  # the label of a choice's span

_in_scope: ContextVar[Mapping[str, Any]] = ContextVar("in_scope")


@contextlib.contextmanager
def arguments_in_scope(arguments: Mapping[str, Any]) -> Iterator[None]:
    """Within this, a strategy can take `settings` and a law's earlier arguments by their names."""
    token = _in_scope.set(arguments)
    try:
        yield
    finally:
        _in_scope.reset(token)


def argument_in_scope(name: str, wanted_by: str) -> Any:
    arguments = _in_scope.get({"settings": Settings()})
    if name not in arguments:
        raise InvalidArgument(
            f"{wanted_by} needs {name}: call it with one, or draw {name} before it in the law"
        )
    return arguments[name]


class Choose:
    """Given to a `by_cases` function, as `draw` is to a `composite` one."""

    def __init__(self, data: ConjectureData) -> None:
        self._data = data
        provider = data.provider
        # There is none under a plain `@given`, or while a failure is shrunk.
        self.backend = provider if isinstance(provider, StratifiedBackend) else None

    def __call__(self, *cases: Case, aim: Sequence[int] | None = None) -> Any:
        """A value from one of the cases.

        With `aim`, a run takes only the cases at those indices. Shrinking may still reach the rest.
        """
        case = self.backend.sampler.next_case(len(cases), aim) if self.backend else 0
        return self.draw(cases, case)

    def ranked(self, *cases: Case) -> Any:
        """A run takes these cases in the order given, so list first the one that tells most."""
        case = self.backend.sampler.ranked_case(len(cases)) if self.backend else 0
        if not all(type(each[0]) is int for each in cases):
            return self.draw(cases, case)
        rising = sorted(range(len(cases)), key=lambda index: (cases[index][0], cases[index][-1]))
        return self.draw([cases[index] for index in rising], rising.index(case))

    def upper_limit(self, largest: int) -> int:
        """`largest` in a run. Cap a size with it, and Hypothesis can shrink that size to 1."""
        limit: int = self(range(1, largest), [largest], aim=[1])
        return limit

    def draw(self, cases: Sequence[Case], case: int) -> Any:
        """A value of `cases[case]` under the stratified backend, and of any case otherwise."""
        sizes = tuple(map(len, cases))
        weights = None
        if self.backend:
            within = self.backend.sampler.value_within(sizes[case])
            self.backend.next_integer = sum(sizes[:case]) + within
        else:
            weights = _weights(sizes)
        self._data.start_span(_CHOICE)  # so that shrinking starts by trying each at its simplest
        index = self._data.draw_integer(0, sum(sizes) - 1, weights=weights)
        self._data.stop_span()
        for each in cases:
            if index < len(each):
                break
            index -= len(each)
        return each[index]


@functools.lru_cache(maxsize=4096)
def _weights(sizes: tuple[int, ...]) -> dict[int, float] | None:
    """For Hypothesis's own backend, which would seldom draw a small case beside a large one."""
    if len(set(sizes)) == 1 or len(sizes) > _MOST_WEIGHTED_CASES:
        return None
    weights, start = {}, 0
    for size in filter(None, sizes):
        spread = {start, start + size // 3, start + 2 * size // 3, start + size - 1}
        for index in spread:
            weights[index] = 0.7 / len(sizes) / len(spread)
        start += size
    return weights


class CaseStrategy(st.SearchStrategy[Any]):
    """See `by_cases`."""

    def __init__(self, make: Callable[..., Any], arguments: Sequence[Any] | None = None) -> None:
        super().__init__()
        self._make, self._arguments = make, arguments
        self._name = make.__name__.lstrip("_")
        self.typical: Any = None  # shows a value's form, where no pinned example does

    def __call__(self, *arguments: Any, **by_name: Any) -> "CaseStrategy":
        bound = inspect.signature(self._make).bind(None, *arguments, **by_name)
        return CaseStrategy(self._make, bound.args[1:])

    def __repr__(self) -> str:
        return self._name

    @functools.cached_property
    def _parameters(self) -> list[str]:
        return list(inspect.signature(self._make).parameters)[1:]

    def do_draw(self, data: ConjectureData) -> Any:
        arguments = self._arguments
        if arguments is None:
            arguments = [argument_in_scope(name, self._name) for name in self._parameters]
        return self._make(Choose(data), *arguments)


def by_cases(make: Callable[..., Any]) -> CaseStrategy:
    """Makes a strategy of a function whose first parameter is `choose`.

    To give its other parameters, call the strategy: `lengths(config)`. In a law, those that are
    not given come from the law's earlier arguments of the same names, or from its `settings`.
    """
    return CaseStrategy(make)


def cases(*each: Case) -> CaseStrategy:
    def cases(choose: Choose) -> Any:
        return choose(*each)

    return by_cases(cases)


def ranked(*each: Case) -> CaseStrategy:
    def ranked(choose: Choose) -> Any:
        return choose.ranked(*each)

    return by_cases(ranked)


def singly(values: Collection[_Value]) -> list[list[_Value]]:
    """Each value as a case of its own."""
    return [[value] for value in values]
