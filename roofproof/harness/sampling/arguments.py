"""The strategy of a whole example: each of a law's arguments, in the order that it lists them."""

import inspect
from collections.abc import Callable, Mapping
from typing import NamedTuple

from hypothesis import strategies as st
from hypothesis.errors import UnsatisfiedAssumption
from hypothesis.internal.conjecture.data import ConjectureData

from roofproof.harness.sampling.backend import StratifiedBackend
from roofproof.harness.sampling.cases import Strategy, argument_in_scope, arguments_in_scope
from roofproof.harness.settings import Example, Settings

Domain = Strategy | Callable[..., Strategy]
"""A strategy, or a function that makes one from the arguments that are drawn before it."""


class DrawnExample(NamedTuple):
    arguments: Example
    # A strategy may ask an oracle, which may fail. Raised, that would be shrunk as a failure.
    error: Exception | None = None


class ExampleStrategy(st.SearchStrategy[DrawnExample]):
    """The `fixed` arguments are not drawn."""

    def __init__(self, domains: Mapping[str, Domain], settings: Settings, fixed: Example) -> None:
        super().__init__()
        self._domains, self._settings, self._fixed = domains, settings, fixed

    def __repr__(self) -> str:
        return f"examples({', '.join(self._domains)})"

    def do_draw(self, data: ConjectureData) -> DrawnExample:
        example = dict(self._fixed)
        for position, (name, domain) in enumerate(self._domains.items()):
            if name in self._fixed:
                continue
            if isinstance(data.provider, StratifiedBackend):
                data.provider.sampler.start_argument(position)
            try:
                with arguments_in_scope({"settings": self._settings, **example}):
                    example[name] = data.draw(_strategy_of(name, domain))
            except UnsatisfiedAssumption:
                raise
            except Exception as error:
                return DrawnExample(example, error)
        return DrawnExample(example)


def _strategy_of(name: str, domain: Domain) -> Strategy:
    if isinstance(domain, st.SearchStrategy):
        return domain
    wanted = inspect.signature(domain).parameters
    return domain(*(argument_in_scope(each, name) for each in wanted))
