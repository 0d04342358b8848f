"""Refuses a mistaken query before the search, even for a mistake that no example would reach."""

import contextlib
import difflib
import itertools
from collections.abc import Iterable, Sequence
from typing import NoReturn, get_args

from roofproof.exploring.asking import Calculators, InvalidInputError, Namespace
from roofproof.exploring.fields import (
    FIELDS,
    FIELDS_BY_FAMILY,
    USUAL_FIELDS,
    fields_of,
    is_invalid,
    with_fields,
)
from roofproof.exploring.query import FunctionCall, Query, hint_for_an_argument, question_of
from roofproof.exploring.space import Space
from roofproof.harness.claims.arithmetic import ARITHMETIC, UNITS
from roofproof.harness.claims.claim import OTHER_CALCULATORS, constant
from roofproof.harness.errors import (
    DeclinedError,
    NotApplicableError,
    OracleError,
    ViolationError,
)
from roofproof.harness.settings import Example
from roofproof.impl.serving import ExactServingMemory
from roofproof.properties.strategies.families import FAMILIES, MULTIMODAL
from roofproof.spec.arguments import show, suggestion
from roofproof.spec.errors import BadInputError
from roofproof.spec.presets import preset
from roofproof.spec.questions import Bound
from roofproof.spec.schema import VARIABLES
from roofproof.subjects import EXACT

# These are about an example or a calculator, and not the query, so the search reports them.
_LEFT_TO_THE_SEARCH = (DeclinedError, NotApplicableError, OracleError, ViolationError)
_ORDINARY_WORKLOAD = {
    "tokens": 2048,
    "degree": 1,
    "bits": 16,
    "rank": 16,
    "chats": 1,
    "batch": 1,
    "tp": 1,
    "gpu": "h100",
}


def validate(calculators: Calculators, query: Query) -> None:
    """Raises `BadInputError` at the first mistake."""
    _check_functions(query, calculators)
    _check_fields(query, calculators)
    if query.worst:
        from roofproof.exploring.worst import law_for  # slow: the laws import torch

        law_for(query)
    else:
        _check_set_variables(query)
    _check_set_fields(query)
    _check_compared_strings(query)
    examples = _ordinary_examples(query)
    for call in query.usage.calls:
        _check_arguments(call, calculators, examples)
    _check_answer_keys(query, calculators, examples[0])


def _check_functions(query: Query, calculators: Calculators) -> None:
    usage = query.usage
    for name in sorted(usage.names | usage.called):
        prefix, _, function = name.rpartition(".")
        calculator = calculators.named(prefix)
        if (prefix or question_of(name)) and function not in calculator.questions:
            problem = f"{calculator.name} has no {function}"
            _refuse_name(function, problem, "it has", calculator.questions)
    for name in sorted(usage.called - usage.functions - ARITHMETIC.keys()):
        known = [*calculators.own.questions, *ARITHMETIC]
        _refuse_name(name, f"unknown function {show(name)}", "known are", known)


def _check_fields(query: Query, calculators: Calculators) -> None:
    """Any name that is not a function, a variable or a unit must be a config's field."""
    fields = FIELDS
    if query.models:
        fields = {name for config in query.models.values() for name in fields_of(config)}
        fields |= query.overrides.keys()
    for name in sorted(query.usage.fields - fields):
        if hint := hint_for_an_argument(name):
            raise BadInputError(f"unknown name {show(name)}; {hint}")
        known = [
            *calculators.own.questions,
            *(f"{calculator}.FUNCTION" for calculator in OTHER_CALCULATORS),
            *VARIABLES,
            *UNITS,
            *(field for field in USUAL_FIELDS if field in fields),
            "the config's other fields",
        ]
        _refuse_name(name, f"unknown name {show(name)}", "known are", known, unlisted=fields)


def _refuse_name(
    name: str, problem: str, lead_in: str, known: Sequence[str], unlisted: Iterable[str] = ()
) -> NoReturn:
    """Lists the `known` names, and suggests the closest of those and the `unlisted` ones."""
    hint = ""
    if not question_of(name):  # a question that a calculator lacks is not a typo
        closest = difflib.get_close_matches(name, [*known, *unlisted], 1)
        hint = f"did you mean {closest[0]}? " if closest else ""
    raise BadInputError(f"{problem}; {hint}{lead_in} {', '.join(known)}")


def _check_set_variables(query: Query) -> None:
    """Otherwise `--set batch=64` on a claim about `chats` would be answered for one sequence."""
    settable = query.usage.settable_variables
    for name in query.overrides:
        if name in VARIABLES and name not in settable:
            names = ", ".join(sorted(settable)) or "no variable"
            raise BadInputError(f"--set {name} changes nothing: the claim takes {names}")


def _check_set_fields(query: Query) -> None:
    """Refuses `--set num_hidden_layers` for a model that has its own spelling, such as n_layer."""
    set_fields = [name for name in USUAL_FIELDS if name in query.overrides and name != "model_type"]
    for (model, config), name in itertools.product(query.models.items(), set_fields):
        family_fields = FIELDS_BY_FAMILY.get(str(config.get("model_type")))
        if family_fields is None or name in family_fields or name in config:
            continue
        values = query.domains[name]
        changed = [with_fields(config, {name: value}) for value in (values[0], values[-1])]
        if any(map(is_invalid, changed)) and not is_invalid(config):
            present = ", ".join(sorted((family_fields & config.keys()) - {"model_type"}))
            raise BadInputError(f"--set: {model} has no {name}; it has {present}")


def _check_compared_strings(query: Query) -> None:
    """Otherwise a typo such as `gpu != 'h1000'` would be true of every example."""
    given_families = [str(config.get("model_type")) for config in query.models.values()]
    known = {
        "gpu": [*VARIABLES["gpu"].values, *query.domains.get("gpu", ())],
        "model_type": [*FAMILIES, *MULTIMODAL, *given_families],
        "bound": list(get_args(Bound)),
        "verdict": list(get_args(ExactServingMemory.__annotations__["verdict"])),
    }
    for expression in query.usage.expressions:
        for name, choices in known.items():
            for value in expression.constants_compared_with(name):
                if value not in choices:
                    hint = suggestion(str(value), list(dict.fromkeys(choices)))
                    raise BadInputError(f"unknown {name} {show(value)}; {hint}")


def _ordinary_examples(query: Query) -> list[Example]:
    """An ordinary workload: first on a preset, and then on a few of the query's own models."""
    configs = [preset("llama-3.2-1b")]
    for case in query.cases[:8]:
        points = itertools.islice(Space(query, case).samples(), 3)
        configs += [point.example["config"] for point in points if point]
    workload = {
        name: _ORDINARY_WORKLOAD.get(name, values[0])
        for name, values in query.domains.items()
        if name in VARIABLES
    }
    return [{"config": config, **workload} for config in configs]


def _check_arguments(
    call: FunctionCall, calculators: Calculators, examples: Sequence[Example]
) -> None:
    """Refuses an unknown option, and a constant argument such as `gpu='h1000'`.

    A constant is a mistake if the exact calculator refuses it, and the calculator that is called
    answers none of the examples with it. That one may know a GPU that the exact one does not.
    """
    question = call.question.name
    calculator = calculators.owner_of(call.function)
    for name in call.arguments.keys() - {argument.name for argument in call.question.required}:
        if not calculator.takes(question, name):
            raise BadInputError(f"{calculator.name}.{question} cannot be given {name}=")

    values = {name: constant(node) for name, node in call.arguments.items()}
    constants = {name: value for name, value in values.items() if value is not None}
    if not constants:
        return
    exact = calculators.named(EXACT)
    if exact.lacks(question):
        return
    accepted = {name: value for name, value in constants.items() if exact.takes(question, name)}
    try:
        calculators.ask(f"{EXACT}.{question}", examples[0], accepted)
    except InvalidInputError as refusal:
        for example in examples:
            with contextlib.suppress(*_LEFT_TO_THE_SEARCH):
                calculators.ask(call.function, example, constants)
                return
        message = str(refusal).replace(f"{EXACT}.{question} refuses", call.function)
        raise BadInputError(message) from None
    except _LEFT_TO_THE_SEARCH:
        pass


def _check_answer_keys(query: Query, calculators: Calculators, example: Example) -> None:
    """Evaluates each look-up once, to find the typo in `tokens > 0 or serving_memory.fit`."""
    if query.usage.asks_an_oracle:  # too slow to ask twice
        return
    for expression in query.usage.expressions:
        if not expression.parts:  # with no conditional part, every example reaches every look-up
            continue
        for entry in expression.entries:
            if not entry.names & query.usage.fields:
                with contextlib.suppress(*_LEFT_TO_THE_SEARCH):
                    Namespace(calculators, example).value(entry)
