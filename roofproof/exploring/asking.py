"""Asks the calculators, and decides whose fault it is when one raises."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from roofproof.contracts.calculator import CalculatorSubject
from roofproof.exploring.fields import fields_of
from roofproof.exploring.usage import positional, question_of
from roofproof.harness.errors import (
    DeclinedError,
    NotApplicableError,
    RefusedError,
    ViolationError,
)
from roofproof.harness.running.loading import load_calculator
from roofproof.harness.settings import Example
from roofproof.spec.errors import BadInputError, SplitError
from roofproof.spec.questions import Config
from roofproof.spec.schema import Question
from roofproof.subjects import EXACT, subject_ref

_USUAL_SPLITS = (2, 4, 8)
_SPLIT_SIZES = (
    *("num_attention_heads", "num_key_value_heads"),
    *("hidden_size", "intermediate_size", "moe_intermediate_size", "vocab_size"),
)


class InvalidInputError(NotApplicableError):
    """No calculator could answer that, as for a length of 0 or a GPU that does not exist."""


class CannotSplitError(NotApplicableError):
    """The model cannot be split over that many GPUs."""


class _Oracle(CalculatorSubject):
    """It is no subject: it has no time limit, and its failures are its own."""

    def call(self, name: str, call: Callable[[], Any]) -> Any:
        try:
            return call()
        except BadInputError as error:
            raise RefusedError from error


class Calculators:
    """`--calculator`'s, and those that a claim names, as in `exact.parameters`."""

    def __init__(self, own: CalculatorSubject) -> None:
        self.own, self._loaded = own, {"": own}

    def of(self, function: str) -> CalculatorSubject:
        name = function.rpartition(".")[0]
        if name == "oracle" and name not in self._loaded:
            from roofproof.properties.oracles import calculator  # it imports torch

            self._loaded[name] = _Oracle(name, calculator)
        elif name not in self._loaded:
            # Its first answer may have to import transformers.
            settings = dataclasses.replace(self.own.settings, timeout=120)
            self._loaded[name] = load_calculator(subject_ref("calculator", name, settings))
        return self._loaded[name]

    def ask(self, function: str, example: Example, given: Mapping[str, Any]) -> Any:
        """An argument that is not `given` has its variable's value, or else its usual one."""
        calculator, question = self.of(function), question_of(function)
        assert question
        arguments = _completed(question, example, given)
        for name in arguments.keys() - positional(question):
            if not calculator.takes(question.name, name):
                raise BadInputError(f"{calculator.name}.{question.name} cannot be given {name}=")
        try:
            return _asked(calculator, question, example, arguments)
        except ViolationError as error:
            raised = error.__cause__
            if raised and not isinstance(raised, BadInputError):
                raised = self._excuse_for(raised, question, example, arguments)
            if not isinstance(raised, BadInputError):
                raise
            kind = CannotSplitError if isinstance(raised, SplitError) else InvalidInputError
            raise kind(f"{calculator.name}.{question.name} refuses: {raised}") from None

    def _excuse_for(
        self, raised: BaseException, question: Question, example: Example, arguments: dict[str, Any]
    ) -> BaseException | None:
        """A bug can raise ValueError too. So an error passes only where the input is to blame."""
        if isinstance(raised, ValueError) and _may_refuse_the_split(example["config"], arguments):
            return SplitError(str(raised))
        exact = self.of(f"{EXACT}.")
        if not exact.lacks(question.name):
            known = {k: v for k, v in arguments.items() if exact.takes(question.name, k)}
            try:
                with contextlib.suppress(DeclinedError):
                    _asked(exact, question, example, known)
            except RefusedError as refusal:
                return refusal.__cause__
        return None


def _completed(question: Question, example: Example, given: Mapping[str, Any]) -> dict[str, Any]:
    arguments = {argument.name: argument.default for argument in question.required}
    for argument in question.arguments:
        if argument.variable and argument.variable.name in example:
            arguments[argument.name] = example[argument.variable.name]
    if "quant" in given:  # a format has bits of its own
        arguments.pop("bits", None)
    return arguments | dict(given)


def _asked(
    calculator: CalculatorSubject, question: Question, example: Example, arguments: dict[str, Any]
) -> Any:
    calculator.example, first = example, positional(question)
    keywords = {name: value for name, value in arguments.items() if name not in first}
    return calculator.ask(question.name, example["config"], *map(arguments.get, first), **keywords)


def _may_refuse_the_split(config: Config, arguments: Mapping[str, Any]) -> bool:
    """Sound calculators differ on every split but the usual ones that divide all the sizes."""
    splits = {name: arguments.get(name) or 1 for name in ("tp", "degree", "pp", "dp")}
    if arguments.get("ep") or splits["pp"] != 1 or splits["dp"] != 1:
        return True
    fields, ranks = fields_of(config), [n for n in splits.values() if n != 1]
    is_quantized = bool(arguments.get("quant") or fields.get("quantization_config"))
    sizes = [fields[name] for name in _SPLIT_SIZES if type(fields.get(name)) is int]
    return any(is_quantized or n not in _USUAL_SPLITS or any(s % n for s in sizes) for n in ranks)
