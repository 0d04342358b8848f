"""What the names in a claim stand for, on one example: answers, config fields and the workload."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from roofproof.contracts.answers import checked
from roofproof.exploring.asking import Calculators
from roofproof.exploring.fields import fields_of
from roofproof.exploring.usage import positional, question_of
from roofproof.harness.claims.arithmetic import ARITHMETIC
from roofproof.harness.claims.claim import Claim
from roofproof.harness.errors import NotApplicableError, ViolationError, require
from roofproof.harness.settings import Example
from roofproof.spec.arguments import show
from roofproof.spec.errors import BadInputError
from roofproof.spec.schema import VARIABLES, Answer, Field


class Names:
    """Each method raises one of the harness's errors where the example has no answer."""

    def __init__(self, calculators: Calculators, example: Example) -> None:
        self._calculators, self._example, self._answers = calculators, example, dict[str, Any]()
        self.values: dict[str, Any] = {}  # of the terms that were read
        self.asking = ""  # the function that was asked last
        self.answered: set[str] = set()
        self.reached: set[str] = set()  # the conditional parts that were evaluated

    def holds(self, claim: Claim) -> bool:
        return bool(self._evaluated(claim, claim.holds))

    def value(self, expression: Claim) -> Any:
        return self._evaluated(expression, expression.value)

    def _evaluated(self, expression: Claim, evaluate: Any) -> Any:
        called = expression.called - ARITHMETIC.keys()
        functions = {name: functools.partial(self._call, name) for name in called}
        try:
            return evaluate(self._value_of, functions, self.reached)
        except ZeroDivisionError:
            raise NotApplicableError("the claim divides by zero") from None

    def _value_of(self, name: str) -> Any:
        if question_of(name):
            return self._call(name)
        if name in VARIABLES:
            return self._example[name]
        value = fields_of(self._example["config"]).get(name)
        require(value is not None, f"the config has no {name}")
        return self.values.setdefault(name, value)

    def _call(self, function: str, /, *arguments: Any, **options: Any) -> Any:
        question = question_of(function)
        assert question
        if len(arguments) > len(first := positional(question)):
            raise BadInputError(f"{function} takes {', '.join(first) or 'only keywords'}")
        for twice in options.keys() & first[: len(arguments)]:
            raise BadInputError(f"{function} cannot be given {twice}= as well")
        written = [*map(repr, arguments), *(f"{k}={v!r}" for k, v in options.items())]
        term = f"{function}({', '.join(written)})" if written else function
        if term not in self._answers:
            given = dict(zip(first, arguments, strict=False)) | options
            self.asking = function
            self._answers[term] = self._calculators.ask(function, self._example, given)
            self.answered.add(function)
        return _noted(term, self._answers[term], question.answer, self.values)


@dataclass(repr=False)
class _Entries:
    """An answer that is a dict. Only the entries that the claim reads are checked and noted."""

    term: str
    entries: Mapping[str, Any]
    form: Mapping[str, Answer]
    values: dict[str, Any]

    def __repr__(self) -> str:
        return f"a dict of {', '.join(map(str, self.entries))}"

    def __getitem__(self, key: Any) -> Any:
        if key not in self.entries:
            hint = ". Some entries come only with an option, such as gpu=" * (key in self.form)
            has = ", ".join(map(str, self.entries))
            raise BadInputError(f"{self.term} has no {show(key)}; it has {has}{hint}")
        return _noted(f"{self.term}.{key}", self.entries[key], self.form.get(key), self.values)


def _noted(term: str, answer: Any, form: Answer | None, values: dict[str, Any]) -> Any:
    """`form` is None for an entry that the contract does not have."""
    answer = answer.item() if isinstance(answer, np.generic) else answer
    if form is not None:
        plain = checked(term, answer, form)
        answer = plain if isinstance(form, Field) else answer
    elif isinstance(answer, float) and not math.isfinite(answer):
        raise ViolationError(f"{term} returned {answer}, not a finite number")
    if isinstance(answer, Mapping):
        return _Entries(term, answer, form if isinstance(form, Mapping) else {}, values)
    require(answer is not None, f"{term} is null")
    return values.setdefault(term, answer)
