"""What the names in a claim stand for: a calculator's functions, config fields and the workload."""

import ast
import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from roofproof.exploring.finding import RefutedError
from roofproof.exploring.space import FIELDS, USUAL_FIELDS, fields_of
from roofproof.properties.harness.calculator import CalculatorSubject
from roofproof.properties.harness.claims import ARITHMETIC, UNITS, Claim
from roofproof.properties.harness.errors import (
    NotApplicableError,
    RefusedError,
    require,
)
from roofproof.properties.harness.settings import Example
from roofproof.spec.arguments import show, suggestion
from roofproof.spec.errors import BadInputError
from roofproof.spec.questions import Config
from roofproof.spec.schema import QUESTIONS, VARIABLES, Argument, Question


class Names:
    """One claim about one calculator."""

    def __init__(self, claim: Claim, calculator: CalculatorSubject, model: Config | None) -> None:
        self._claim, self._calculator, self._functions = claim, calculator, calculator.questions
        fields = fields_of(model).keys() if model else FIELDS
        for unknown in sorted(claim.called - {*self._functions, *ARITHMETIC}):
            self._refuse("function", unknown, [*self._functions, *ARITHMETIC])
        known = [*self._functions, *VARIABLES, *UNITS]
        for unknown in sorted(claim.names - {*known, *fields}):
            usual = [field for field in USUAL_FIELDS if field in fields]
            self._refuse("name", unknown, [*known, *usual], others=fields)
        self.fields = claim.names - set(known)
        bare = [QUESTIONS[name] for name in claim.names & QUESTIONS.keys()]
        left_out = [a for call in claim.calls for a in _left_out(call)]
        used = claim.names | _variables([*left_out, *(a for each in bare for a in each.required)])
        self.variables = [variable for variable in VARIABLES if variable in used]
        asked = [QUESTIONS[name] for name in (claim.names | claim.called) & QUESTIONS.keys()]
        self.may_be_set = used | _variables(a for each in asked for a in each.options)

    def judge(self, example: Example) -> None:
        """The claim as a law: it raises RefutedError, or NotApplicableError if it has no value."""
        values: dict[str, Any] = {}

        def call(function: str, /, *arguments: Any, **options: Any) -> Any:
            given = [*map(repr, arguments), *(f"{k}={v!r}" for k, v in options.items())]
            term = f"{function}({', '.join(given)})" if given else function
            return _noted(term, self._ask(QUESTIONS[function], example, arguments, options), values)

        def value_of(name: str) -> Any:
            if name in self._functions:
                return call(name)
            if name in VARIABLES:
                return example[name]
            value = fields_of(example["config"]).get(name)
            require(value is not None, f"the config has no {name}")
            return values.setdefault(name, value)

        functions: dict[str, Callable[..., Any]] = {
            name: functools.partial(call, name) for name in self._functions
        }
        try:
            holds = self._claim.holds(value_of, functions)
        except ZeroDivisionError:
            raise NotApplicableError("the claim divides by zero") from None
        if not holds:
            raise RefutedError(values)

    def _ask(
        self, question: Question, example: Example, given: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        """An argument that the claim leaves out has its variable's value, or else its usual one."""

        def value_of(argument: Argument) -> Any:
            return example.get(argument.variable.name) if argument.variable else argument.default

        name, positional = question.name, [a for a in question.required if not a.by_keyword]
        if len(given) > len(positional):
            takes = ", ".join(argument.name for argument in positional) or "only keywords"
            raise BadInputError(f"{name} takes {takes}")
        arguments = [*given, *(options.pop(a.name, value_of(a)) for a in positional[len(given) :])]
        keywords = {a.name: value_of(a) for a in question.required if a.by_keyword}
        keywords |= {a.name: value_of(a) for a in question.options if _variables([a]) & {*example}}
        if "quant" in options:  # a format has bits of its own
            keywords.pop("bits", None)
        for keyword in keywords | options:
            if not self._calculator.takes(name, keyword) or keyword in (a.name for a in positional):
                raise BadInputError(
                    f"{self._calculator.name}.{name} cannot be given {keyword}= here"
                )
        try:
            return self._calculator.ask(name, example["config"], *arguments, **keywords | options)
        except RefusedError as error:  # such as a split that cannot run
            raise NotApplicableError(
                f"{self._calculator.name}.{name} refuses: {error.__cause__}"
            ) from None

    def _refuse(self, kind: str, name: str, known: list[str], others: Iterable[str] = ()) -> None:
        if name in QUESTIONS:
            has = ", ".join(self._functions)
            raise BadInputError(f"{self._calculator.name} has no {name}; it has {has}")
        nearest = suggestion(name, [*known, *others])
        hint = f"{nearest} " if nearest.endswith("?") else ""
        more = ", and the config's other fields" if kind == "name" else ""
        raise BadInputError(
            f"unknown {kind} {show(name)}; {hint}known are {', '.join(known)}{more}"
        )


@dataclass(repr=False)
class _Entries:
    """An answer that is a dict. Only the entries that the claim reads are noted."""

    term: str
    entries: Mapping[str, Any]
    values: dict[str, Any]

    def __repr__(self) -> str:
        return f"a dict of {', '.join(self.entries)}"

    def __getitem__(self, key: Any) -> Any:
        if key not in self.entries:
            raise BadInputError(f"{self.term} has no {show(key)}; it has {', '.join(self.entries)}")
        return _noted(f"{self.term}.{key}", self.entries[key], self.values)


def _noted(term: str, answer: Any, values: dict[str, Any]) -> Any:
    if isinstance(answer, Mapping):
        return _Entries(term, answer, values)
    if answer is None:
        raise NotApplicableError(f"{term} is null")
    return values.setdefault(term, answer)


def _variables(arguments: Iterable[Argument]) -> set[str]:
    return {argument.variable.name for argument in arguments if argument.variable}


def _left_out(call: ast.Call) -> list[Argument]:
    question, given = QUESTIONS.get(ast.unparse(call.func)), {each.arg for each in call.keywords}
    return (
        [a for a in question.required[len(call.args) :] if a.name not in given] if question else []
    )
