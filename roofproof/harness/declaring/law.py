"""A law is declared once: pytest collects it, `check` runs it and `laws` lists it."""

import dataclasses
import importlib
import inspect
import pkgutil
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from hypothesis import strategies as st

from roofproof.harness.declaring.needs import SUBJECT_KINDS, check_need
from roofproof.harness.errors import ViolationError
from roofproof.harness.references import resolve
from roofproof.harness.sampling.cases import Models, has_cases, models_of, strategy_of
from roofproof.harness.settings import Example, Settings
from roofproof.spec.arguments import suggestion
from roofproof.spec.errors import BadInputError

Domain = st.SearchStrategy[Any] | Callable[..., st.SearchStrategy[Any]]
"""A strategy, or a function that makes one from `settings` and the arguments drawn before it."""

Effort = Literal["every key", "every family", "few examples"]

AUTHORITIES = {
    "framework": "what transformers, peft, bitsandbytes, compressed-tensors, torch or vLLM does",
    "published": "a measurement or a figure that someone else published",
    "mathematics": "what follows from the definitions, for any sound subject",
    "convention": "a choice of roofproof's own, which a sound subject might make differently",
}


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
    authority: str | None
    own_oracle: str | None
    measures_error: bool
    declared_as: str  # module:function
    effort: Effort = "every family"
    repeats: str | None = None
    later_arguments: Example = field(default_factory=dict)
    source: tuple[str, Path] | None = None  # for a user's law: its REF, and that REF's folder
    other_forms: tuple["Law", ...] = ()  # the same law, stated for other kinds of subject

    @property
    def forms(self) -> tuple["Law", ...]:
        return (self, *self.other_forms)

    @property
    def typical(self) -> Example:
        """An example that shows the names and types of the arguments, if there is one."""
        shown = {name: d.typical for name, d in self.domains.items() if hasattr(d, "typical")}
        return self.pinned[0] if self.pinned else shown

    @property
    def models(self) -> Models | None:
        return models_of(self.domains.get("config"))

    @property
    def is_dealt(self) -> bool:
        return any(map(has_cases, self.domains.values()))

    def applies_to(self, kind: str | None) -> bool:
        return any(kind in SUBJECT_KINDS[form.kind] for form in self.forms)

    def form_for(self, kind: str | None) -> "Law":
        return next(form for form in self.forms if kind in SUBJECT_KINDS[form.kind])

    def strategy(
        self, settings: Settings, fixed: Example, families: Sequence[str] = ()
    ) -> st.SearchStrategy[Example]:
        narrowed = (
            {"config": strategy_of(self.models, families)} if self.models and families else {}
        )
        return examples_of({**self.domains, **narrowed}, settings, fixed)

    def judge(self, subject: object, example: Example) -> None:
        """An `assert` in the law's own file is a violation. One inside a library is not."""
        try:
            self.check(*([subject] if self.kind else []), **example)
        except AssertionError as error:
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            is_the_laws_own = frame.f_globals.get("__name__") == self.declared_as.partition(":")[0]
            if isinstance(error, ViolationError) or not is_the_laws_own:
                raise
            # pytest appends the expression to an assertion's own message.
            raise ViolationError(str(error).split("\nassert ")[0]) from error

    def __reduce__(self) -> tuple[Any, ...]:
        """Strategies cannot be pickled, so a worker imports the law by its name."""
        return (
            (_users, (self.name, *self.source)) if self.source else (_declared, (self.declared_as,))
        )


def _declared(name: str) -> Any:
    return pkgutil.resolve_name(name).law


def _users(name: str, reference: str, folder: Path) -> Law:
    return next(each for each in users_laws(reference, folder) if each.name == name)


def users_laws(reference: str, folder: Path) -> list[Law]:
    """Those of a file or a module, or the one that `module:name` names."""
    found = resolve(reference, folder)
    members = vars(found).values() if isinstance(found, ModuleType) else [found]
    laws = [each for member in members if isinstance(each := getattr(member, "law", None), Law)]
    if not laws:
        raise BadInputError(f"{reference} declares no @law")
    return [dataclasses.replace(each, source=(reference, folder)) for each in laws]


def domain_of(domain: Domain, settings: Settings, example: Example) -> st.SearchStrategy[Any]:
    if isinstance(domain, st.SearchStrategy):
        return domain
    known = {"settings": settings, **example}
    return domain(*(known[wanted] for wanted in inspect.signature(domain).parameters))


@st.composite
def examples_of(
    draw: st.DrawFn, domains: Mapping[str, Domain], settings: Settings, fixed: Example
) -> Example:
    example = dict(fixed)
    for name, domain in domains.items():
        if name not in fixed:
            example[name] = draw(domain_of(domain, settings, example))
    return example


def law(
    *,
    needs: str | Sequence[str] = (),
    pinned: Sequence[Example] = (),
    examples: int = 50,
    authority: str | None = None,
    own_oracle: str | None = None,
    measures_error: bool = False,
    effort: Effort = "every family",
    repeats: str | None = None,
    later_arguments: Example | None = None,
    **domains: Domain,
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Turns a function into a law. Its docstring is the statement.

    The function's first parameter names the kind of subject, and `domains` draw the others.

    needs: what the subject must offer, such as "kv_cache_bytes", the option
        "serving_memory(tp)", or the answer key "serving_memory[startup_cache_bytes]".
    pinned: edge cases, which run first. Then `examples` are drawn, or more in a deeper profile.
    authority: why the law is true; one of AUTHORITIES.
    own_oracle: names the oracle, if that is roofproof's own code and not a third party's.
    measures_error: `explore --worst` uses this law for the question that it needs.
    effort: how much of the configs' covering is tried; see `sweep.py`.
    repeats: the law that this one repeats on fixed rows. That law's known failures excuse it too.
    later_arguments: values for arguments that were added after examples had been stored.
    """

    def declare(check: Callable[..., None]) -> Callable[..., None]:
        first = next(iter(inspect.signature(check).parameters), None)
        declared = Law(
            name=check.__name__.removeprefix("test_"),
            statement=" ".join((check.__doc__ or "").split("\n\n")[0].split()),
            kind=first if first in SUBJECT_KINDS and first not in domains else None,
            needs=(needs,) if isinstance(needs, str) else tuple(needs),
            check=check,
            domains=domains,
            pinned=pinned,
            examples=examples,
            authority=authority,
            own_oracle=own_oracle,
            measures_error=measures_error,
            declared_as=f"{check.__module__}:{check.__name__}",
            effort=effort,
            repeats=repeats,
            later_arguments=later_arguments or {},
        )
        for need in declared.needs:
            check_need(declared.kind, need)
        if authority is not None and authority not in AUTHORITIES:
            raise LookupError(f"no authority {authority!r}; {suggestion(authority, AUTHORITIES)}")

        def test(trial: Callable[[Law], None]) -> None:
            trial(declared)

        test.__dict__["law"] = declared
        return test

    return declare


def laws_in(*packages: str) -> dict[str, Law]:
    """Every law in the packages' test modules, by name. Those of a calculator come first.

    Laws of one name, for different kinds of subject, are forms of one law.
    """
    laws: dict[str, Law] = {}
    found = (each for package in packages for each in _laws_under(package))
    for each in sorted(found, key=lambda each: list(SUBJECT_KINDS).index(each.kind)):
        if (first := laws.setdefault(each.name, each)) is each:
            continue
        if any(map(first.applies_to, SUBJECT_KINDS[each.kind])):
            raise LookupError(f"{each.declared_as} has the name of {first.declared_as}")
        laws[each.name] = dataclasses.replace(first, other_forms=(*first.other_forms, each))
    return laws


def _laws_under(package: str) -> Iterator[Law]:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        name = f"{package}.{module.name}"
        if module.ispkg:
            yield from _laws_under(name)
        elif module.name.startswith("test_"):
            members = vars(importlib.import_module(name))
            tests = (test for key, test in members.items() if key.startswith("test_"))
            yield from (test.law for test in tests if hasattr(test, "law"))
