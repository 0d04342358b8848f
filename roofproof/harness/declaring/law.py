"""A law is declared once: pytest collects it, `check` runs it and `laws` lists it."""

import dataclasses
import importlib
import inspect
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from roofproof.harness.declaring.needs import check_need, read_need
from roofproof.harness.errors import ViolationError
from roofproof.harness.references import resolve
from roofproof.harness.sampling.arguments import Domain
from roofproof.harness.sampling.cases import CaseStrategy
from roofproof.harness.sampling.configs import ConfigSource, ConfigStrategy
from roofproof.harness.sampling.plan import Effort
from roofproof.harness.settings import Example
from roofproof.spec.arguments import suggestion
from roofproof.spec.errors import BadInputError
from roofproof.spec.kinds import KINDS, is_judged_as

AUTHORITIES = {
    "framework": "what transformers, peft, bitsandbytes, compressed-tensors, torch or vLLM does",
    "published": "a measurement or a figure that someone else published",
    "mathematics": "what follows from the definitions, for any sound subject",
    "convention": "a choice of roofproof's own, which a sound subject might make differently",
}


_LAZY_FUNCTIONS = (
    inspect.iscoroutinefunction,
    inspect.isgeneratorfunction,
    inspect.isasyncgenfunction,
)


class LawSource(NamedTuple):
    """Where a user's law came from."""

    reference: str
    folder: Path  # which the reference is relative to


@dataclass(frozen=True)
class Law:
    name: str
    statement: str
    kind: str | None  # of subject; None for a law about the built-in parts alone
    needs: tuple[str, ...]
    check: Callable[..., object]
    domains: Mapping[str, Domain]
    pinned: Sequence[Example]
    examples: int
    authority: str | None
    own_oracle: str | None
    measures_error: bool
    declared_as: str  # module:function
    effort: Effort = "every family"
    repeats: str | None = None
    oracle: str | None = None
    on_a_model: Callable[[Any], Sequence[Example]] | None = None
    for_the_subject: Callable[[Any], Sequence[Example]] | None = None
    is_the_plainest: bool = False
    salt: str = ""
    source: LawSource | None = None
    other_forms: tuple["Law", ...] = ()  # the same law, stated for other kinds of subject

    @property
    def forms(self) -> tuple["Law", ...]:
        return (self, *self.other_forms)

    @property
    def typical(self) -> Example:
        """An example that shows the names and types of the arguments, if there is one."""
        if self.pinned:
            return self.pinned[0]
        return {
            name: domain.typical
            for name, domain in self.domains.items()
            if isinstance(domain, CaseStrategy) and domain.typical
        }

    @property
    def functions(self) -> tuple[str, ...]:
        """Those of a calculator that it needs."""
        if self.kind != "calculator":
            return ()
        needs = (need for need in self.needs if need not in KINDS[self.kind].needs)
        return tuple(dict.fromkeys(read_need(need).question for need in needs))

    @property
    def configs(self) -> ConfigSource | None:
        """None if it draws no config, or draws it through `map`, `filter` or the like.

        The examples that a run meets do not depend on this.
        """
        domain = self.domains.get("config")
        return domain.source if isinstance(domain, ConfigStrategy) else None

    def applies_to(self, kind: str | None) -> bool:
        return any(is_judged_as(kind, form.kind) for form in self.forms)

    def form_for(self, kind: str | None) -> "Law":
        return next(form for form in self.forms if is_judged_as(kind, form.kind))

    def judge(self, subject: object, example: Example) -> None:
        """An `assert` in the law's own file is a violation. One inside a library is not."""
        subjects = [subject] if self.kind else []
        try:
            returned = self.check(*subjects, **example)
        except ViolationError:
            raise
        except AssertionError as error:
            *_, (frame, line) = traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__") != self.declared_as.partition(":")[0]:
                raise
            # Under pytest, an assertion's message is followed by its expression.
            message = f"\n{error}".split("\nassert ")[0].strip()
            place = f"line {line} of {Path(frame.f_code.co_filename).name}"
            raise ViolationError(message or f"the assertion on {place} failed") from error
        except BaseException as error:
            if _is_pytests_failure(error):  # as from `pytest.raises`
                raise ViolationError(str(error)) from error
            raise
        if returned is False:
            raise ViolationError("the law returned False")

    def __reduce__(self) -> tuple[Any, ...]:
        """Strategies cannot be pickled, so a worker imports the law by its name."""
        if self.source:
            return _users_law, (self.name, self.source)
        return _declared_law, (self.declared_as,)


def _is_pytests_failure(error: BaseException) -> bool:
    pytest = sys.modules.get("pytest")  # only a law that has imported it can raise one
    return pytest is not None and isinstance(error, pytest.fail.Exception)


def _declared_law(declared_as: str) -> Any:
    return pkgutil.resolve_name(declared_as).law


def _users_law(name: str, source: LawSource) -> Law:
    return next(each for each in users_laws(*source) if each.name == name)


def users_laws(reference: str, folder: Path) -> list[Law]:
    """Those of a file or a module, or the one that `module:name` names."""
    found = resolve(reference, folder)
    members = vars(found).values() if isinstance(found, ModuleType) else [found]
    laws = [each for member in members if isinstance(each := getattr(member, "law", None), Law)]
    if not laws:
        raise BadInputError(f"{reference} declares no @law")
    return [dataclasses.replace(each, source=LawSource(reference, folder)) for each in laws]


def law(
    *,
    needs: str | Sequence[str] = (),
    pinned: Sequence[Example] = (),
    on_a_model: Callable[[Any], Sequence[Example]] | None = None,
    for_the_subject: Callable[[Any], Sequence[Example]] | None = None,
    is_the_plainest: bool = False,
    examples: int = 50,
    authority: str | None = None,
    oracle: str | None = None,
    own_oracle: str | None = None,
    measures_error: bool = False,
    effort: Effort = "every family",
    repeats: str | None = None,
    draws_like: str | None = None,
    **domains: Domain,
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Turns a function into a law. Its docstring is the statement.

    The function's first parameter names the kind of subject, and `domains` draw the others.

    needs: what the subject must offer, such as "kv_cache_bytes", the option
        "serving_memory(tp)", or the answer key "serving_memory[startup_cache_bytes]".
    pinned: edge cases, which run first. Next come the configs that `effort` asks for, and then
        `examples` free ones, or more in a deeper profile.
    on_a_model: from a config that the user gave to the other arguments of each example to try on
        it. These take the place of the default profile's generated examples.
    for_the_subject: from the subject to further examples, which run after the generated ones.
    is_the_plainest: a kernel meets this law first, since its failure is the easiest to read.
    authority: why the law is true; one of AUTHORITIES.
    oracle: the outside truth that a calculator's figures are compared with, such as "peft". Only
        such comparisons make it VERIFIED.
    own_oracle: names the oracle, if that is roofproof's own code and not a third party's.
    measures_error: `explore --worst` uses this law for the question that it needs.
    effort: how much of the configs' covering is tried; see `sampling/plan.py`.
    repeats: the law that this one repeats on fixed rows. That law's known failures excuse it too.
    draws_like: the law whose examples a slow law shares, if it has the same strategies.
    """

    def declare(check: Callable[..., None]) -> Callable[..., None]:
        if any(is_lazy(check) for is_lazy in _LAZY_FUNCTIONS):
            raise TypeError(f"{check.__name__} would never run: a law cannot be async or yield")
        first = next(iter(inspect.signature(check).parameters), None)
        declared = Law(
            name=check.__name__.removeprefix("test_"),
            statement=" ".join((check.__doc__ or "").split("\n\n")[0].split()),
            kind=first if first in KINDS and first not in domains else None,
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
            oracle=oracle,
            on_a_model=on_a_model,
            for_the_subject=for_the_subject,
            is_the_plainest=is_the_plainest,
            salt=draws_like or check.__name__.removeprefix("test_"),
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
    kinds = [*KINDS, None]
    found = [each for package in packages for each in _laws_under(package)]
    for form in sorted(found, key=lambda each: kinds.index(each.kind)):
        first = laws.get(form.name)
        if first is None:
            laws[form.name] = form
        elif any(first.applies_to(kind) and form.applies_to(kind) for kind in kinds):
            raise LookupError(f"{form.declared_as} has the name of {first.declared_as}")
        else:
            laws[form.name] = dataclasses.replace(first, other_forms=(*first.other_forms, form))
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
