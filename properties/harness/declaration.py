"""A law is declared once: pytest collects it, `check` runs it and `laws` lists it."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hypothesis import strategies as st

from roofproof.properties.harness.settings import Example, Settings

Domain = st.SearchStrategy[Any] | Callable[..., st.SearchStrategy[Any]]
"""A strategy, or a function that makes one from `settings` and the arguments drawn before it."""

SUBJECT_KINDS = ("calculator", "kernel", "paged_kernel")


class NotAskedError(Exception):
    """The law says nothing about this example."""


def require(condition: object, otherwise: str) -> None:
    """A law's precondition. Its strategies meet it; a user's own model may not."""
    if not condition:
        raise NotAskedError(otherwise)


@dataclass(frozen=True)
class Law:
    name: str
    statement: str
    kind: str | None  # of subject; None for a law about the built-in parts alone
    needs: tuple[str, ...]
    check: Callable[..., None]
    domains: Mapping[str, Domain]
    pinned: Sequence[Example]
    examples: int

    def strategy(self, settings: Settings, fixed: Example) -> st.SearchStrategy[Example]:
        return examples_of(self.domains, settings, fixed)


@st.composite
def examples_of(
    draw: st.DrawFn, domains: Mapping[str, Domain], settings: Settings, fixed: Example
) -> Example:
    example = dict(fixed)
    for name, domain in domains.items():
        if name in fixed:
            continue
        if not isinstance(domain, st.SearchStrategy):
            known = {"settings": settings, **example}
            domain = domain(*(known[wanted] for wanted in inspect.signature(domain).parameters))
        example[name] = draw(domain)
    return example


def law(
    *,
    needs: str | Sequence[str] = (),
    pinned: Sequence[Example] = (),
    examples: int = 50,
    **domains: Domain,
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Turns a function into a law. Its docstring is the statement.

    The first parameter names the kind of subject. `needs` lists what the subject must offer, such
    as "kv_cache_bytes" or "serving_memory(tp)". The `pinned` edges run first, and then `examples`
    drawn ones, or more in a deeper profile.
    """

    def declare(check: Callable[..., None]) -> Callable[..., None]:
        first = next(iter(inspect.signature(check).parameters), None)
        declared = Law(
            name=check.__name__.removeprefix("test_"),
            statement=" ".join((check.__doc__ or "").split("\n\n")[0].split()),
            kind=first if first in SUBJECT_KINDS else None,
            needs=(needs,) if isinstance(needs, str) else tuple(needs),
            check=check,
            domains=domains,
            pinned=pinned,
            examples=examples,
        )

        def test(trial: Callable[[Law], None]) -> None:
            trial(declared)

        test.__dict__["law"] = declared
        return test

    return declare


def laws_in(*packages: str) -> dict[str, Law]:
    """Every law in the packages' test modules, by name."""
    modules = (
        importlib.import_module(f"{package}.{module.name}")
        for package in packages
        for module in pkgutil.iter_modules(importlib.import_module(package).__path__)
        if module.name.startswith("test_")
    )
    tests = (test for m in modules for name, test in vars(m).items() if name.startswith("test_"))
    return {test.law.name: test.law for test in tests}
