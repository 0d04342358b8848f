"""The Hypothesis backend, and the one place where roofproof calls `@given`."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import hypothesis
from hypothesis.errors import BackendCannotProceed, Unsatisfiable
from hypothesis.internal.conjecture.data import ConjectureData
from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, HypothesisProvider

from roofproof.harness.sampling.plan import Result, SamplingPlan
from roofproof.harness.sampling.sampler import StratifiedSampler

BACKEND = "roofproof"
_MOST_CASES = 256  # a choice with more alternatives is drawn at random

_current_sampler: ContextVar[StratifiedSampler] = ContextVar("current_sampler")


class StopSearch(BaseException):
    """Ends a search at once. Hypothesis would take an Exception for one more failure to shrink."""


class _ExampleFailedError(Exception):
    pass


class StratifiedBackend(HypothesisProvider):
    """Makes the choices of one test case.

    Hypothesis's own strategies are stratified too: each alternative of a flag, or of a small range
    of integers, is a case. Wide ranges, floats and text are left to Hypothesis.
    """

    def __init__(self, data: ConjectureData | None, /) -> None:
        super().__init__(data)
        self.sampler = _current_sampler.get()
        self.next_integer: int | None = None  # set by `choose`, which knows its own cases

    @contextlib.contextmanager
    def per_test_case_context_manager(self) -> Iterator[None]:
        if self.sampler.is_finished:
            raise StopSearch
        with self.sampler.test_case():
            yield

    def span_start(self, label: int, /) -> None:
        self.sampler.start_span()

    def span_end(self, discard: bool, /) -> None:
        self.sampler.end_span(discard=discard)

    def draw_integer(
        self, min_value: int | None = None, max_value: int | None = None, **hints: Any
    ) -> int:
        if self.next_integer is not None:
            chosen, self.next_integer = self.next_integer, None
            return chosen
        if min_value is None or max_value is None or max_value - min_value >= _MOST_CASES:
            return super().draw_integer(min_value, max_value, **hints)
        return min_value + self.sampler.next_case(max_value - min_value + 1)

    def draw_boolean(self, p: float = 0.5) -> bool:
        if p != 0.5:  # such as whether a list goes on
            return super().draw_boolean(p)
        return self.sampler.next_case(2) == 1


AVAILABLE_PROVIDERS[BACKEND] = StratifiedBackend


def search(
    strategy: hypothesis.strategies.SearchStrategy[Any],
    plan: SamplingPlan,
    try_example: Callable[[Any], Result],
) -> None:
    """Draws the plan's examples. If one fails, Hypothesis goes on to try smaller ones.

    The last example that failed is the smallest. `try_example` may raise StopSearch.
    """
    sampler = StratifiedSampler(plan)
    has_failed = False

    def test(example: Any) -> None:
        nonlocal has_failed
        # Before it asks any backend, Hypothesis runs the simplest example by itself.
        is_the_simplest = not sampler.is_drawing and not has_failed
        if is_the_simplest and not plan.tries_the_simplest:
            raise BackendCannotProceed("other")  # unlike a pass, it lets shrinking come back here
        result = try_example(example)
        sampler.record(result)
        if result is Result.FAILED:
            has_failed = True
            raise _ExampleFailedError

    run = hypothesis.seed(plan.seed)(_SETTINGS(hypothesis.given(strategy)(test)))
    token = _current_sampler.set(sampler)
    try:
        with contextlib.suppress(StopSearch, _ExampleFailedError):
            # Hypothesis gives up after some hundred rejections in a row, as where a filter rejects
            # whole families. The sampler then goes on from where it was.
            while not sampler.is_finished:
                test_cases = sampler.test_cases
                with contextlib.suppress(Unsatisfiable):
                    run()
                if sampler.test_cases == test_cases:  # the strategy makes no choices
                    break
    finally:
        _current_sampler.reset(token)


def sample(strategy: hypothesis.strategies.SearchStrategy[Any], plan: SamplingPlan) -> list[Any]:
    """The examples that a law would meet if it held on all of them."""
    examples = []

    def keep(example: Any) -> Result:
        examples.append(example)
        return Result.JUDGED

    search(strategy, plan, keep)
    return examples


# Seeded and quiet, whichever profile the user's own tests have loaded.
_SETTINGS = hypothesis.settings(
    hypothesis.settings.get_profile("default"),
    backend=BACKEND,
    max_examples=sys.maxsize,  # the sampler ends the run
    phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    deadline=None,
    database=None,
    report_multiple_bugs=False,
    suppress_health_check=list(hypothesis.HealthCheck),
    verbosity=hypothesis.Verbosity.quiet,
)
