"""What a claim uses, as read from its text: functions, variables and a config's fields."""

import ast
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from roofproof.harness.claims.arithmetic import UNITS
from roofproof.harness.claims.claim import Claim
from roofproof.spec.schema import QUESTIONS, VARIABLES, Argument, Question

# The exact calculator's, roughly. A verdict for a GPU makes it try many more training steps.
_MILLISECONDS = {"training_memory": 12, "serving_memory": 5, "pass_times": 2}
_MILLISECONDS_TO_FIT_A_STEP, _MILLISECONDS_TO_DRAW = 120, 1


class Use(NamedTuple):
    """One call of a calculator's function. A bare name is a call with no arguments."""

    function: str  # as written, such as "course.parameters"
    question: Question
    arguments: dict[str, ast.expr]

    @property
    def left_out(self) -> list[Argument]:
        return [each for each in self.question.arguments if each.name not in self.arguments]


def question_of(function: str) -> Question | None:
    return QUESTIONS.get(function.rpartition(".")[2])


def positional(question: Question) -> list[str]:
    return [argument.name for argument in question.required if not argument.by_keyword]


def hint_for_an_argument(name: str) -> str | None:
    """For someone who has taken a function's argument for a variable."""
    for question in QUESTIONS.values():
        for argument in (each for each in question.arguments if each.name == name):
            if argument.variable:
                return f"did you mean {argument.variable.name}?"
            return f"it is no variable, so give it in the claim: {question.name}({name}=...)"
    return None


class Usage:
    def __init__(self, expressions: Sequence[Claim]) -> None:
        self.expressions = expressions
        self.names = {name for each in expressions for name in each.names}
        self.called = {name for each in expressions for name in each.called}
        calls = {ast.unparse(call): call for each in expressions for call in each.calls}
        self.uses = [Use(name, q, {}) for name in sorted(self.names) if (q := question_of(name))]
        for call in calls.values():
            if question := question_of(name := ast.unparse(call.func)):
                given = dict(zip(positional(question), call.args, strict=False))
                keywords = {str(each.arg): each.value for each in call.keywords}
                self.uses.append(Use(name, question, given | keywords))
        self.functions = {use.function for use in self.uses}
        self.fields = self.names - {*self.functions, *VARIABLES, *UNITS}
        self.asks_an_oracle = any(name.startswith("oracle.") for name in self.functions)
        left_out = [argument for use in self.uses for argument in use.left_out]
        self.variables = (self.names & {*VARIABLES}) | _variables(
            a for a in left_out if a.must_vary
        )
        self.may_be_set = self.variables | _variables(left_out)

    def assumed(self, in_use: Collection[str]) -> dict[str, object]:
        """The arguments that nothing gives a value, apart from options that are no variable."""
        return {
            argument.name: argument.default
            for use in self.uses
            for argument in use.left_out
            if argument.default is not None and (argument.variable or not argument.is_option)
            if not _variables([argument]) & {*in_use}
        }

    def marks(self, variable: str) -> set[int]:
        """The claim's own numbers at which its truth may change."""
        compared = [n for e in self.expressions for n in e.constants_compared_with(variable)]
        marks = {int(n) for n in compared if isinstance(n, int | float) and 0 < n < 2**52}
        written = {n for each in self.expressions for n in each.numbers if n < 2**32}
        return marks | written if variable == "tokens" else marks

    def strides(self, variable: str) -> list[int]:
        """A claim that takes a remainder may hold only at multiples of its divisor."""
        divisors = (n for each in self.expressions for n in each.divisors_of(variable))
        return sorted({n for n in divisors if type(n) is int and n > 1})

    def milliseconds(self, in_use: Collection[str]) -> float:
        """About how long one example takes."""

        def of(use: Use) -> float:
            if use.question.name == "training_memory" and "gpu" in {*use.arguments, *in_use}:
                return _MILLISECONDS_TO_FIT_A_STEP
            return _MILLISECONDS.get(use.question.name, 0)

        return _MILLISECONDS_TO_DRAW + sum(of(u) for u in self.uses if "course." not in u.function)


def _variables(arguments: Iterable[Argument]) -> set[str]:
    return {argument.variable.name for argument in arguments if argument.variable}
