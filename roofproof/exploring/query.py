"""What the user asked: what the claim uses, which values are searched, and how many examples."""

import ast
import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from roofproof.harness.claims.arithmetic import UNITS
from roofproof.harness.claims.claim import Claim
from roofproof.spec.errors import BadInputError
from roofproof.spec.questions import Config
from roofproof.spec.schema import QUESTIONS, VARIABLES, Argument, Question

_MAX_CASES = 4096
_MIN_EXAMPLES = 8
_MAX_EXAMPLES = 400
_BUDGET_PER_CASE_MS = 2000
_BUDGET_PER_QUERY_MS = 5000

# Rough costs of one example with the exact calculator. Other functions are negligible.
_GENERATING_MS = 1
_FUNCTION_MS = {"training_memory": 12, "serving_memory": 5, "pass_times": 2}
_TRAINING_ON_A_GPU_MS = 120  # given a GPU, training_memory also searches for the steps that fit

# An oracle builds or traces a model for each example.
_ORACLE_EXAMPLES_PER_QUERY = 60
_MIN_ORACLE_EXAMPLES = 3
_MAX_ORACLE_TOKENS = 2**17


def question_of(function: str) -> Question | None:
    """The question behind a name such as `parameters` or `course.parameters`, if there is one."""
    return QUESTIONS.get(function.rpartition(".")[2])


def positional_names(question: Question) -> list[str]:
    return [argument.name for argument in question.required if not argument.by_keyword]


def hint_for_an_argument(name: str) -> str | None:
    """Advice for a user who has mistaken a function's argument for a variable."""
    for question in QUESTIONS.values():
        for argument in question.arguments:
            if argument.name != name:
                continue
            if argument.variable:
                return f"did you mean {argument.variable.name}?"
            return f"it is no variable, so give it in the claim: {question.name}({name}=...)"
    return None


class FunctionCall(NamedTuple):
    """A call of a calculator's function in a claim. A bare name is a call with no arguments."""

    function: str  # as written, such as "course.parameters"
    question: Question
    arguments: dict[str, ast.expr]

    @property
    def omitted(self) -> list[Argument]:
        return [each for each in self.question.arguments if each.name not in self.arguments]


class Usage:
    """The functions, variables and config fields that expressions use, read from their text."""

    def __init__(self, expressions: Sequence[Claim]) -> None:
        self.expressions = expressions
        self.names = {name for expression in expressions for name in expression.names}
        self.called = {name for expression in expressions for name in expression.called}
        self.calls = _function_calls(self.names, expressions)
        self.functions = {call.function for call in self.calls}
        self.fields = self.names - {*self.functions, *VARIABLES, *UNITS}
        self.asks_an_oracle = any(name.startswith("oracle.") for name in self.functions)

        # A variable is in use if the claim names it, or omits an argument that has to vary.
        omitted = [argument for call in self.calls for argument in call.omitted]
        must_vary = [argument for argument in omitted if argument.must_vary]
        self.variables = (self.names & set(VARIABLES)) | _variables_of(must_vary)
        self.settable_variables = self.variables | _variables_of(omitted)

    def defaults_taken(self, variables_in_use: Collection[str]) -> dict[str, object]:
        """The arguments that get a value from neither the claim nor a variable.

        Options that have no variable are left out, since there are too many to be worth a note.
        """
        defaults: dict[str, object] = {}
        for call in self.calls:
            for argument in call.omitted:
                if argument.variable:
                    is_reported = argument.variable.name not in variables_in_use
                else:
                    is_reported = not argument.is_option
                if is_reported and argument.default is not None:
                    defaults[argument.name] = argument.default
        return defaults

    def thresholds(self, variable: str) -> set[int]:
        """The claim's own numbers at which its truth may change as this variable grows."""
        compared = [n for e in self.expressions for n in e.constants_compared_with(variable)]
        thresholds = {int(n) for n in compared if isinstance(n, int | float) and 0 < n < 2**52}
        if variable != "tokens":
            return thresholds
        # Any number in the claim may be a length, as in `kv_cache_bytes(4096)`.
        return thresholds | {n for e in self.expressions for n in e.numbers if n < 2**32}

    def strides(self, variable: str) -> list[int]:
        """The 1000 of `tokens % 1000`, since such a claim may hold only at its multiples."""
        divisors = (n for expression in self.expressions for n in expression.divisors_of(variable))
        return sorted({n for n in divisors if type(n) is int and n > 1})

    def milliseconds_per_example(self, variables_in_use: Collection[str]) -> float:
        total = _GENERATING_MS
        for call in self.calls:
            if "course." in call.function:
                continue
            has_gpu = "gpu" in call.arguments or "gpu" in variables_in_use
            if call.question.name == "training_memory" and has_gpu:
                total += _TRAINING_ON_A_GPU_MS
            else:
                total += _FUNCTION_MS.get(call.question.name, 0)
        return total


def _function_calls(names: set[str], expressions: Sequence[Claim]) -> list[FunctionCall]:
    calls = [FunctionCall(name, q, {}) for name in sorted(names) if (q := question_of(name))]
    distinct = {ast.unparse(node): node for expression in expressions for node in expression.calls}
    for node in distinct.values():
        name = ast.unparse(node.func)
        if question := question_of(name):
            arguments = dict(zip(positional_names(question), node.args, strict=False))
            arguments |= {str(keyword.arg): keyword.value for keyword in node.keywords}
            calls.append(FunctionCall(name, question, arguments))
    return calls


def _variables_of(arguments: Iterable[Argument]) -> set[str]:
    return {argument.variable.name for argument in arguments if argument.variable}


class Override(NamedTuple):
    """The values of one `--set`. A range is searched, and each value of a list is its own case."""

    values: Sequence[Any]
    is_range: bool = False


class Case(NamedTuple):
    """One of the given models, with one value from each `--set` list. It is answered on its own."""

    model: str | None  # None if models are generated
    list_values: Mapping[str, Any]


@dataclass(frozen=True)
class Query:
    claim: Claim | None = None
    objective: Claim | None = None  # of --maximize or --minimize
    sign: int = 1  # -1 to minimize the objective
    worst: str | None = None  # the function that --worst names
    models: Mapping[str, Config] = field(default_factory=dict)  # if empty, models are generated
    overrides: Mapping[str, Override] = field(default_factory=dict)
    realistic: bool = False
    examples: int | None = None
    seed: int = 0

    @cached_property
    def usage(self) -> Usage:
        expressions = [each for each in (self.claim, self.objective) if each]
        if self.worst:
            expressions.append(Claim(self.worst))
        return Usage(expressions)

    @cached_property
    def domains(self) -> dict[str, Sequence[Any]]:
        """The values of each variable in use, and then of each config field that is set."""
        given = {name: override.values for name, override in self.overrides.items()}
        variables = [name for name in VARIABLES if name in self.usage.variables or name in given]
        return {name: given.get(name) or self._default_domain(name) for name in variables} | given

    @property
    def settings_in_words(self) -> list[str]:
        """Each `--set` of one value or of a range."""
        return [
            f"{name}={values[0]}..{values[-1]}" if is_range else f"{name}={values[0]}"
            for name, (values, is_range) in self.overrides.items()
            if name not in self.lists
        ]

    @cached_property
    def lists(self) -> dict[str, Sequence[Any]]:
        """The overrides that divide the query into cases."""
        return {
            name: override.values
            for name, override in self.overrides.items()
            if len(override.values) > 1 and not override.is_range
        }

    @cached_property
    def searched(self) -> list[str]:
        """The names that vary within a case, apart from the keys of a generated model."""
        return [
            name
            for name, values in self.domains.items()
            if len(values) > 1 and name not in self.lists
        ]

    @cached_property
    def cases(self) -> list[Case]:
        models: list[str | None] = [*self.models] if self.models else [None]
        count = len(models) * math.prod(map(len, self.lists.values()))
        if count > _MAX_CASES:
            raise BadInputError(
                f"the models and lists make {count:,} cases, and at most {_MAX_CASES:,} are "
                "tried; give a range, such as 1..64, in place of a long list"
            )
        return [
            Case(model, dict(zip(self.lists, values, strict=True)))
            for model, *values in itertools.product(models, *self.lists.values())
        ]

    @cached_property
    def examples_per_case(self) -> int:
        """Fewer for slow functions. Costs come from a table, not a clock, so that runs repeat."""
        if self.examples:
            return self.examples
        if "oracle.training_memory" in self.usage.functions:
            return _MIN_ORACLE_EXAMPLES
        if self.worst or self.usage.asks_an_oracle:
            return max(_MIN_ORACLE_EXAMPLES, _ORACLE_EXAMPLES_PER_QUERY // len(self.cases))
        budget = min(_BUDGET_PER_CASE_MS, _BUDGET_PER_QUERY_MS / len(self.cases))
        affordable = int(budget / self.usage.milliseconds_per_example(self.domains))
        return min(_MAX_EXAMPLES, max(_MIN_EXAMPLES, affordable))

    def _default_domain(self, name: str) -> Sequence[Any]:
        variable = VARIABLES[name]
        if self.realistic:
            return variable.realistic or variable.values
        if variable.is_split or not isinstance(variable.values, range):
            return variable.values
        if name == "tokens" and self.usage.asks_an_oracle:
            return range(1, _MAX_ORACLE_TOKENS + 1)
        # `tokens < 10**9` must not hold merely because the usual range ends sooner.
        past_thresholds = 2 * max(self.usage.thresholds(name), default=0)
        return range(1, max(variable.values[-1], past_thresholds) + 1)
