"""A calculator as the laws see it: guarded calls, checked answers, and comparisons."""

import copy
import functools
import inspect
from collections.abc import Callable
from numbers import Integral
from typing import Any

from roofproof.properties.harness.answers import checked
from roofproof.properties.harness.errors import DeclinedError, DisagreementError, ViolationError
from roofproof.properties.harness.needs import read_need
from roofproof.properties.harness.subject import Subject
from roofproof.spec.questions import Config
from roofproof.spec.schema import QUESTIONS

_FLOAT_NOISE = 1e-9


class CalculatorSubject(Subject):
    """Has a method for each question of the contract, whether or not its target answers it."""

    last_question = ""

    def __getattr__(self, question: str) -> Callable[..., Any]:
        if question not in QUESTIONS:
            raise AttributeError(f"spec/questions.py has no question {question!r}")
        return functools.partial(self._answer, question)

    @property
    def questions(self) -> list[str]:
        """Those that the target answers."""
        return [name for name in QUESTIONS if not self.lacks(name)]

    def lacks(self, need: str) -> str | None:
        question, keyword = read_need(need)
        if not callable(getattr(self.target, question, None)):
            return f"{self.name} has no {question}"
        if keyword and not self.takes(question, keyword):
            return f"{self.name}.{question} takes no {keyword}"
        return None

    def takes(self, question: str, keyword: str) -> bool:
        try:
            parameters = inspect.signature(getattr(self.target, question)).parameters
        except ValueError:  # a compiled function may have no signature
            return True
        return keyword in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())

    def ask(self, question: str, config: Config, /, *arguments: Any, **options: Any) -> Any:
        """The target's answer, just as it gave it. A question about no model ignores `config`."""
        self.last_question, name = question, f"{self.name}.{question}"
        own_config, own_options = copy.deepcopy(config), copy.deepcopy(options)
        given = (own_config, *arguments) if QUESTIONS[question].takes_config else arguments
        answer = self.call(name, lambda: getattr(self.target, question)(*given, **own_options))
        if repr(own_config) != repr(config):
            raise ViolationError(f"{name} changed the config that it was given")
        return answer

    def assert_agrees(
        self,
        got: float,
        want: float,
        source: str,
        *,
        up_to: float | None = None,
        within: float = 0,
        of: str = "",
    ) -> None:
        """Requires want ≤ got ≤ up_to, give or take `within` or the user's tolerance.

        A failure reads "CALCULATOR.QUESTION gives GOT for OF; SOURCE WANT".
        """
        highest = want if up_to is None else up_to
        slack = self.settings.tolerance
        if not all(isinstance(number, Integral) for number in (got, want, highest)):
            slack += _FLOAT_NOISE
        too_low = want - got > max(within, slack * abs(want))
        if too_low or got - highest > max(within, slack * abs(highest)):
            nearest = want if got < want else highest
            off = f" ({_percentage((got - nearest) / abs(nearest))})" if nearest else ""
            raise DisagreementError(
                f"{self.name}.{self.last_question} gives {figure(got)}{of and f' for {of}'}; "
                f"{source} {figure(nearest)}{off}",
                got,
                nearest,
            )

    def _answer(self, question: str, /, *arguments: Any, **options: Any) -> Any:
        for keyword in options:
            if reason := self.lacks(f"{question}({keyword})"):
                raise DeclinedError(reason)
        config, *others = arguments if QUESTIONS[question].takes_config else ({}, *arguments)
        answer = self.ask(question, config, *others, **options)
        return checked(f"{self.name}.{question}", answer, QUESTIONS[question].answer)


def figure(number: float) -> str:
    return f"{number:,}" if isinstance(number, Integral) else f"{number:,.12g}"


def _percentage(share: float) -> str:
    return f"{share:+,.0%}" if 1 <= abs(share) < 1e9 else f"{share * 100:+.3g}%"
