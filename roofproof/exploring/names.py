"""What the names in a claim stand for: a calculator's functions, config fields and the workload."""

import ast
import copy
import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from roofproof.exploring.claims import ARITHMETIC, UNITS, Claim
from roofproof.exploring.space import FIELDS, USUAL_FIELDS, VARIABLES, fields_of
from roofproof.properties.harness.guard import DeclinedError, guarded_call
from roofproof.properties.harness.settings import Example
from roofproof.spec.arguments import show, suggestion
from roofproof.spec.errors import BadInputError
from roofproof.spec.questions import Config

# Each function's arguments after the config. One that a claim leaves out is the variable's value.
_POSITIONAL = {
    "parameters": (),
    "active_parameters": (),
    "weight_bytes": ("bits",),
    "kv_cache_bytes": ("tokens",),
    "lora_parameters": ("rank",),
    "prefill_flops": ("tokens",),
    "ulysses_bytes": ("tokens", "degree"),
    "ring_bytes": ("tokens", "degree"),
    "sequence_bytes": ("tokens", "degree"),
}
# These take keywords: the one that `tokens` stands for, and what the others are unless given.
_BY_KEYWORD: dict[str, tuple[str, dict[str, Any]]] = {
    "training_memory": ("seq_len", {"method": "lora", "batch": 1}),
    "serving_memory": ("context", {"gpu": "h100", "chats": 1}),
    "pass_times": ("prompt", {"gpu": "h100"}),
}
# They also get these variables, where one is set or the rest of the claim uses it.
_IF_IN_USE = {
    "training_memory": ("rank", "degree"),
    "serving_memory": ("bits",),
    "pass_times": ("bits",),
}
_SECONDS_A_CALL = 20


class Names:
    """One claim about one calculator."""

    def __init__(self, claim: Claim, name: str, calculator: Any, model: Config | None) -> None:
        self._claim, self._name, self._calculator = claim, name, calculator
        self._functions = [
            f for f in (*_POSITIONAL, *_BY_KEYWORD) if callable(getattr(calculator, f, None))
        ]
        fields = fields_of(model).keys() if model else FIELDS
        for unknown in sorted(claim.called - {*self._functions, *ARITHMETIC}):
            self._refuse("function", unknown, [*self._functions, *ARITHMETIC])
        known = [*self._functions, *VARIABLES, *UNITS]
        for unknown in sorted(claim.names - {*known, *fields}):
            usual = [field for field in USUAL_FIELDS if field in fields]
            self._refuse("name", unknown, [*known, *usual], others=fields)
        self.fields = claim.names - set(known)
        used = claim.names.union(
            *map(_left_out, claim.calls), *(_variables_of(n).values() for n in claim.names)
        )
        self.variables = [variable for variable in VARIABLES if variable in used]
        self.may_be_set = used.union(*(_IF_IN_USE.get(f, ()) for f in claim.names | claim.called))

    def judge(self, example: Example) -> tuple[bool, dict[str, Any]]:
        """Whether the claim holds, and its terms' values. DeclinedError where it has no answer."""
        values: dict[str, Any] = {}

        def call(function: str, *arguments: Any, **options: Any) -> Any:
            given = [*map(repr, arguments), *(f"{k}={v!r}" for k, v in options.items())]
            term = f"{function}({', '.join(given)})" if given else function
            return _noted(term, self._ask(function, example, arguments, options), values)

        def value_of(name: str) -> Any:
            if name in self._functions:
                return call(name)
            if name in VARIABLES:
                return example[name]
            if (value := fields_of(example["config"]).get(name)) is None:
                raise DeclinedError(f"the config has no {name}")
            return values.setdefault(name, value)

        functions: dict[str, Callable[..., Any]] = {
            name: functools.partial(call, name) for name in self._functions
        }
        try:
            return self._claim.holds(value_of, functions), values
        except ZeroDivisionError:
            raise DeclinedError("the claim divides by zero") from None

    def _ask(
        self, function: str, example: Example, given: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        names, name = _POSITIONAL.get(function, ()), f"{self._name}.{function}"
        if len(given) > len(names):
            raise BadInputError(f"{function} takes {', '.join(names) or 'only keywords'}")
        arguments = [*given, *(options.pop(n, example.get(n)) for n in names[len(given) :])]
        if function in _BY_KEYWORD:
            length, usual = _BY_KEYWORD[function]
            in_use = [v for v in _IF_IN_USE[function] if v in example and "quant" not in options]
            options = (
                usual | {length: example.get("tokens")} | {v: example[v] for v in in_use} | options
            )
        ask = functools.partial(
            getattr(self._calculator, function), copy.deepcopy(example["config"])
        )
        try:
            return guarded_call(name, lambda: ask(*arguments, **options), _SECONDS_A_CALL)
        except AssertionError as error:
            if isinstance(error.__cause__, ValueError):  # such as a split that cannot run
                raise DeclinedError(f"{name} refuses: {error.__cause__}") from None
            if isinstance(error.__cause__, TypeError) and "keyword argument" in str(error):
                raise BadInputError(str(error.__cause__)) from None
            raise

    def _refuse(self, kind: str, name: str, known: list[str], others: Iterable[str] = ()) -> None:
        if name in _POSITIONAL or name in _BY_KEYWORD:
            raise BadInputError(f"{self._name} has no {name}; it has {', '.join(self._functions)}")
        nearest = suggestion(name, [*known, *others])
        hint = f"{nearest} " if nearest.endswith("?") else ""
        more = ", and the config's other fields" if kind == "name" else ""
        raise BadInputError(
            f"unknown {kind} {show(name)}; {hint}known are {', '.join(known)}{more}"
        )


@dataclass(repr=False)
class _Entries:
    """An answer that is a table. Only the entries that the claim reads are noted."""

    term: str
    entries: Mapping[str, Any]
    values: dict[str, Any]

    def __repr__(self) -> str:
        return f"a table of {', '.join(self.entries)}"

    def __getitem__(self, key: Any) -> Any:
        if key not in self.entries:
            raise BadInputError(f"{self.term} has no {show(key)}; it has {', '.join(self.entries)}")
        return _noted(f"{self.term}.{key}", self.entries[key], self.values)


def _noted(term: str, answer: Any, values: dict[str, Any]) -> Any:
    if isinstance(answer, Mapping):
        return _Entries(term, answer, values)
    if answer is None:
        raise DeclinedError(f"{term} is null")
    return values.setdefault(term, answer)


def _variables_of(function: str) -> Mapping[str, str]:
    """By the argument that each stands for."""
    if function in _BY_KEYWORD:
        return {_BY_KEYWORD[function][0]: "tokens"}
    return {name: name for name in _POSITIONAL.get(function, ())}


def _left_out(call: ast.Call) -> list[str]:
    by_keyword = {keyword.arg for keyword in call.keywords}
    wanted = list(_variables_of(ast.unparse(call.func)).items())[len(call.args) :]
    return [variable for argument, variable in wanted if argument not in by_keyword]
