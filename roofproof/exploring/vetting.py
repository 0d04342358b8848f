"""Finds a query's mistakes before the search, even in a part that no example would reach."""

import contextlib
import difflib
import itertools
from collections.abc import Iterable, Sequence
from typing import get_args

from roofproof.exploring.asking import Calculators, InvalidInputError
from roofproof.exploring.fields import (
    FIELDS,
    FIELDS_BY_FAMILY,
    USUAL_FIELDS,
    fields_of,
    is_invalid,
    with_fields,
)
from roofproof.exploring.names import Names
from roofproof.exploring.query import Query
from roofproof.exploring.space import Space
from roofproof.exploring.usage import Use, hint_for_an_argument, question_of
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

_FOR_THE_SEARCH = (DeclinedError, NotApplicableError, OracleError, ViolationError)
_PLAIN_WORKLOAD = {"tokens": 2048, "degree": 1, "bits": 16, "rank": 16}
_PLAIN_WORKLOAD |= {"chats": 1, "batch": 1, "tp": 1}


def vet(calculators: Calculators, query: Query) -> None:
    _vet_names(query, calculators)
    if query.worst:
        from roofproof.exploring.worst import law_for  # the laws import torch

        law_for(query)
    _vet_set_variables(query)
    _vet_set_fields(query)
    _vet_compared_names(query)
    samples = (Space(query, case).samples() for case in query.cases[:8])
    points = [point for each in samples for point in itertools.islice(each, 3) if point]
    configs = [preset("llama-3.2-1b"), *(point.example["config"] for point in points)]
    variables = query.domains.keys() & VARIABLES
    workload = {name: _PLAIN_WORKLOAD.get(name, "h100") for name in variables}
    examples = [{"config": config, **workload} for config in configs]
    for use in query.usage.uses:
        _vet_arguments(use, calculators, examples)
    for expression in query.usage.expressions:
        for entry in expression.entries if expression.parts else ():
            if not (entry.names & query.usage.fields or query.usage.asks_an_oracle):
                with contextlib.suppress(*_FOR_THE_SEARCH):
                    Names(calculators, examples[0]).value(entry)


def _vet_names(query: Query, calculators: Calculators) -> None:
    usage, own = query.usage, calculators.own.questions
    for name in sorted(usage.names | usage.called):
        calculator, (prefix, _, function) = calculators.of(name), name.rpartition(".")
        if (prefix or question_of(name)) and function not in calculator.questions:
            _refuse(
                f"{calculator.name} has no {function}", function, "it has", calculator.questions
            )
    for name in sorted(usage.called - {*usage.functions, *ARITHMETIC}):
        _refuse(f"unknown function {show(name)}", name, "known are", [*own, *ARITHMETIC])
    of_the_models = {name for config in query.models.values() for name in fields_of(config)}
    fields = {*of_the_models, *query.settings} if query.models else FIELDS
    for name in sorted(usage.fields - fields):
        if hint := hint_for_an_argument(name):
            raise BadInputError(f"unknown name {show(name)}; {hint}")
        usual = [field for field in USUAL_FIELDS if field in fields]
        others = [f"{calculator}.FUNCTION" for calculator in OTHER_CALCULATORS]
        known = [*own, *others, *VARIABLES, *UNITS, *usual, "the config's other fields"]
        _refuse(f"unknown name {show(name)}", name, "known are", known, fields)


def _refuse(
    problem: str, name: str, listing: str, known: Sequence[str], others: Iterable[str] = ()
) -> None:
    near = [] if question_of(name) else difflib.get_close_matches(name, [*known, *others], 1)
    hint = "".join(f"did you mean {each}? " for each in near)
    raise BadInputError(f"{problem}; {hint}{listing} {', '.join(known)}")


def _vet_set_variables(query: Query) -> None:
    """`--set batch=64` on a claim about `chats` would be answered for one sequence."""
    if query.unused:
        usable = ", ".join(sorted(query.usage.may_be_set)) or "no variable"
        raise BadInputError(f"--set {query.unused[0]} changes nothing: the claim takes {usable}")


def _vet_set_fields(query: Query) -> None:
    """A family that spells a size in its own way does not take the usual spelling beside it."""
    for (model, config), name in itertools.product(query.models.items(), USUAL_FIELDS[1:]):
        own = FIELDS_BY_FAMILY.get(str(config.get("model_type")), {name})
        if name in query.settings and name not in {*own, *config}:
            changes = (with_fields(config, {name: query.domains[name][end]}) for end in (0, -1))
            if any(map(is_invalid, changes)) and not is_invalid(config):
                others = ", ".join(sorted(own & config.keys() - {"model_type"}))
                raise BadInputError(f"--set: {model} has no {name}; it has {others}")


def _vet_compared_names(query: Query) -> None:
    """`gpu != 'h1000'` would be true of every example."""
    given = [str(config.get("model_type")) for config in query.models.values()]
    known = {
        "gpu": [*VARIABLES["gpu"].values, *query.domains.get("gpu", ())],
        "model_type": [*FAMILIES, *MULTIMODAL, *given],
        "bound": [*get_args(Bound)],
        "verdict": [*get_args(ExactServingMemory.__annotations__["verdict"])],
    }
    for expression, (name, choices) in itertools.product(query.usage.expressions, known.items()):
        for value in expression.constants_compared_with(name):
            if value not in choices:
                hint = suggestion(str(value), [*dict.fromkeys(choices)])
                raise BadInputError(f"unknown {name} {show(value)}; {hint}")


def _vet_arguments(use: Use, calculators: Calculators, examples: Sequence[Example]) -> None:
    """The constant ones are a mistake if the exact calculator says so, and nobody can use them."""
    exact = f"{EXACT}.{use.question.name}"
    constants = {k: v for k, node in use.arguments.items() if (v := constant(node)) is not None}
    calculator = calculators.of(use.function)
    for name in use.arguments.keys() - {each.name for each in use.question.required}:
        if not calculator.takes(use.question.name, name):
            raise BadInputError(f"{calculator.name}.{use.question.name} cannot be given {name}=")
    if not constants or calculators.of(exact).lacks(use.question.name):
        return
    known = {
        k: v for k, v in constants.items() if calculators.of(exact).takes(use.question.name, k)
    }
    try:
        calculators.ask(exact, examples[0], known)
    except InvalidInputError as mistake:
        for example in examples:
            with contextlib.suppress(*_FOR_THE_SEARCH):
                calculators.ask(use.function, example, constants)
                return
        raise BadInputError(str(mistake).replace(f"{exact} refuses", use.function)) from None
    except _FOR_THE_SEARCH:
        pass
