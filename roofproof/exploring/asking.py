"""Gives the names in a claim their values on one example, by calling the calculators.

When a calculator raises, either the input or the calculator is at fault. A bad input raises a
`NotApplicableError`, and the example then has no answer. A broken calculator raises a
`ViolationError`, which refutes the claim.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from roofproof.contracts.answers import checked
from roofproof.contracts.calculator import CalculatorSubject
from roofproof.exploring.fields import fields_of
from roofproof.exploring.query import positional_names, question_of
from roofproof.harness.claims.arithmetic import ARITHMETIC
from roofproof.harness.claims.claim import Claim
from roofproof.harness.errors import (
    DeclinedError,
    NotApplicableError,
    RefusedError,
    ViolationError,
    require,
)
from roofproof.harness.running.loading import load_calculator
from roofproof.harness.settings import Example
from roofproof.spec.arguments import show
from roofproof.spec.errors import BadInputError, SplitError
from roofproof.spec.questions import Config
from roofproof.spec.schema import VARIABLES, Answer, Field, Question
from roofproof.subjects import EXACT, subject_ref

BUILT_IN_TIMEOUT = 120  # seconds; a built-in calculator's first answer may import transformers
_USUAL_SPLITS = (2, 4, 8)
_FIELDS_THAT_ARE_SPLIT = (
    "num_attention_heads",
    "num_key_value_heads",
    "hidden_size",
    "intermediate_size",
    "moe_intermediate_size",
    "vocab_size",
)


class InvalidInputError(NotApplicableError):
    """No calculator could answer this, as for a length of 0 or a GPU that does not exist."""


class CannotSplitError(NotApplicableError):
    """The model cannot be split over this many GPUs."""


class _OracleCalculator(CalculatorSubject):
    """The oracles as a calculator. It has no time limit, and its failures refute nothing."""

    def call(self, name: str, call: Callable[[], Any]) -> Any:
        try:
            return call()
        except BadInputError as error:
            raise RefusedError(name, error) from error


class Calculators:
    """The calculator being explored, and any that a claim names, as in `exact.parameters`."""

    def __init__(self, own: CalculatorSubject) -> None:
        self.own = own
        self._by_name = {"": own}

    def named(self, name: str) -> CalculatorSubject:
        """Loads it on first use."""
        if name not in self._by_name:
            self._by_name[name] = self._load(name)
        return self._by_name[name]

    def owner_of(self, function: str) -> CalculatorSubject:
        return self.named(function.rpartition(".")[0])

    def _load(self, name: str) -> CalculatorSubject:
        if name == "oracle":
            from roofproof.properties.oracles import calculator  # slow: it imports torch

            return _OracleCalculator(name, calculator)
        settings = dataclasses.replace(self.own.settings, timeout=BUILT_IN_TIMEOUT)
        return load_calculator(subject_ref("calculator", name, settings))

    def ask(self, function: str, example: Example, given: Mapping[str, Any]) -> Any:
        """Calls a function. An argument not `given` gets its variable's value, or its default."""
        calculator = self.owner_of(function)
        question = question_of(function)
        assert question
        arguments = _all_arguments(question, example, given)
        for name in arguments.keys() - positional_names(question):
            if not calculator.takes(question.name, name):
                raise BadInputError(f"{calculator.name}.{question.name} cannot be given {name}=")
        try:
            return _call(calculator, question, example, arguments)
        except ViolationError as violation:
            cause = violation.__cause__
            if cause and not isinstance(cause, BadInputError):
                cause = self._fault_in_the_input(cause, question, example, arguments)
            if not isinstance(cause, BadInputError):
                raise
            error_type = CannotSplitError if isinstance(cause, SplitError) else InvalidInputError
            raise error_type(f"{calculator.name}.{question.name} refuses: {cause}") from None

    def _fault_in_the_input(
        self, raised: BaseException, question: Question, example: Example, arguments: dict[str, Any]
    ) -> BaseException | None:
        """What is wrong with an input on which a calculator raised, or None if nothing is.

        The exception's type cannot tell, since a bug can raise ValueError too. The input is at
        fault only if it is an unusual split, or if the exact calculator also refuses it.
        """
        if isinstance(raised, ValueError) and _is_unusual_split(example["config"], arguments):
            return SplitError(str(raised))
        exact = self.named(EXACT)
        if exact.lacks(question.name):
            return None
        accepted = {k: v for k, v in arguments.items() if exact.takes(question.name, k)}
        try:
            _call(exact, question, example, accepted)
        except RefusedError as refusal:
            return refusal.__cause__
        except DeclinedError:
            pass
        return None


def _all_arguments(
    question: Question, example: Example, given: Mapping[str, Any]
) -> dict[str, Any]:
    arguments = {argument.name: argument.default for argument in question.required}
    for argument in question.arguments:
        if argument.variable and argument.variable.name in example:
            arguments[argument.name] = example[argument.variable.name]
    if "quant" in given:  # a weight format has its own bit width
        arguments.pop("bits", None)
    return arguments | dict(given)


def _call(
    calculator: CalculatorSubject, question: Question, example: Example, arguments: dict[str, Any]
) -> Any:
    calculator.example = example  # reported as the counterexample if this call crashes
    names = positional_names(question)
    positional = [arguments.get(name) for name in names]
    keywords = {name: value for name, value in arguments.items() if name not in names}
    return calculator.ask(question.name, example["config"], *positional, **keywords)


def _is_unusual_split(config: Config, arguments: Mapping[str, Any]) -> bool:
    """Whether a sound calculator may refuse this split.

    All must accept a `tp` or `degree` of 2, 4 or 8 that divides every size of an unquantized model.
    """
    tp, degree, pp, dp = (arguments.get(name) or 1 for name in ("tp", "degree", "pp", "dp"))
    if arguments.get("ep") or pp != 1 or dp != 1:
        return True
    fields = fields_of(config)
    is_quantized = bool(arguments.get("quant") or fields.get("quantization_config"))
    sizes = [fields[name] for name in _FIELDS_THAT_ARE_SPLIT if type(fields.get(name)) is int]
    return any(
        is_quantized or split not in _USUAL_SPLITS or any(size % split for size in sizes)
        for split in (tp, degree)
        if split != 1
    )


class Namespace:
    """Evaluates expressions on one example. Each call is made once, and only if it is reached."""

    def __init__(self, calculators: Calculators, example: Example) -> None:
        self._calculators = calculators
        self._example = example
        self._answers: dict[str, Any] = {}  # by the call's text
        self.values_read: dict[str, Any] = {}  # by their text; shown with a counterexample
        self.last_function = ""
        self.answered_functions: set[str] = set()
        self.reached_parts: set[str] = set()  # such as the right side of an `or`

    @property
    def notes(self) -> list[str]:
        """What the calculators said of their own answers."""
        notes: list[str] = []
        for answer in self._answers.values():
            own = answer.get("notes") if isinstance(answer, Mapping) else None
            if isinstance(own, list | tuple):
                notes += [" ".join(note.split()) for note in own if isinstance(note, str)]
        return list(dict.fromkeys(notes))

    def holds(self, claim: Claim) -> bool:
        return bool(self._evaluate(claim, claim.holds))

    def value(self, expression: Claim) -> Any:
        return self._evaluate(expression, expression.value)

    def _evaluate(self, expression: Claim, method: Callable[..., Any]) -> Any:
        called = expression.called - ARITHMETIC.keys()
        functions = {name: functools.partial(self._call, name) for name in called}
        try:
            return method(self._look_up, functions, self.reached_parts)
        except ZeroDivisionError:
            raise NotApplicableError("the claim divides by zero") from None

    def _look_up(self, name: str) -> Any:
        if question_of(name):
            return self._call(name)
        if name in VARIABLES:
            return self._example[name]
        value = fields_of(self._example["config"]).get(name)
        require(value is not None, f"the config has no {name}")
        return self.values_read.setdefault(name, value)

    def _call(self, function: str, /, *positional: Any, **keywords: Any) -> Any:
        question = question_of(function)
        assert question
        names = positional_names(question)
        if len(positional) > len(names):
            raise BadInputError(f"{function} takes {', '.join(names) or 'only keywords'}")
        given = dict(zip(names, positional, strict=False))
        for name in given:
            if name in keywords:
                raise BadInputError(f"{function} cannot be given {name}= as well")

        written = [repr(value) for value in positional]
        written += [f"{name}={value!r}" for name, value in keywords.items()]
        text = f"{function}({', '.join(written)})" if written else function
        if text not in self._answers:
            self.last_function = function
            self._answers[text] = self._calculators.ask(function, self._example, given | keywords)
            self.answered_functions.add(function)
        return _check_and_record(text, self._answers[text], question.answer, self.values_read)


@dataclasses.dataclass(repr=False)
class _DictAnswer:
    """An answer that is a dict. Only the entries that the claim reads are checked and recorded."""

    text: str
    entries: Mapping[str, Any]
    schema: Mapping[str, Answer]
    values_read: dict[str, Any]

    def __repr__(self) -> str:
        return f"a dict of {', '.join(map(str, self.entries))}"

    def __getitem__(self, key: Any) -> Any:
        if key not in self.entries:
            message = f"{self.text} has no {show(key)}; it has {', '.join(map(str, self.entries))}"
            if key in self.schema:
                message += ". Some entries come only with an option, such as gpu="
            raise BadInputError(message)
        return _check_and_record(
            f"{self.text}.{key}", self.entries[key], self.schema.get(key), self.values_read
        )


def _check_and_record(
    text: str, answer: Any, schema: Answer | None, values_read: dict[str, Any]
) -> Any:
    """An answer as the claim sees it. `schema` is None for an entry that is not in the contract."""
    if isinstance(answer, np.generic):
        answer = answer.item()
    if schema is not None:
        normalized = checked(text, answer, schema)
        if isinstance(schema, Field):
            answer = normalized
    elif isinstance(answer, float) and not math.isfinite(answer):
        raise ViolationError(f"{text} returned {answer}, not a finite number")
    if isinstance(answer, Mapping):
        return _DictAnswer(text, answer, schema if isinstance(schema, Mapping) else {}, values_read)
    require(answer is not None, f"{text} is null")
    return values_read.setdefault(text, answer)
