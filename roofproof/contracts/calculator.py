"""A calculator as the laws see it: guarded calls, checked answers, and comparisons."""

import copy
import functools
import itertools
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from roofproof.contracts import signatures
from roofproof.contracts.answers import Origin, TracedNumber, checked
from roofproof.contracts.subject import Subject
from roofproof.harness.declaring.needs import read_need
from roofproof.harness.errors import (
    DeclinedError,
    DisagreementError,
    HungError,
    RefusedError,
    ViolationError,
)
from roofproof.harness.ledger import NO_MODEL, Exemption, Question, Topic
from roofproof.harness.settings import Example
from roofproof.properties.strategies.configs import leaves_a_size_out, real_and_drawn_configs
from roofproof.spec.errors import BadInputError
from roofproof.spec.figures import PRODUCTION, figures_of, has_figure, size_of
from roofproof.spec.kinds import KINDS
from roofproof.spec.questions import METHODS, Config
from roofproof.spec.schema import QUESTIONS

_FLOAT_NOISE = 1e-9
# A figure counts as verified only once an error by each of these factors would have failed.
_A_TENTH_OFF = (0.9, 1.1, 1 / 0.9, 1 / 1.1)
# A calculator may decline one of these calls and still cover the model.
_SIMPLEST_CALLS: dict[str, list[dict[str, Any]]] = {
    "training_memory": [{"method": method} for method in METHODS],
    "training_flops": [{}, {"causal": False}],
    **{name: [{"degree": 1}] for name in ("ulysses_bytes", "ring_bytes", "sequence_bytes")},
}


class Band(NamedTuple):
    """The figures that one convention allows."""

    least: float
    most: float

    def widened_by(self, amount: float) -> "Band":
        """Downward for a negative amount."""
        return Band(self.least + min(0, amount), self.most + max(0, amount))

    def times(self, factor: float) -> "Band":
        return Band(self.least * factor, self.most * factor)

    def distance_to(self, number: float) -> float:
        return max(self.least - number, number - self.most, 0)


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

    def start_a_ledger(self, oracle: str | None, model_name: str | None) -> None:
        super().start_a_ledger(oracle, model_name)
        self._errors_ruled_out = defaultdict[object, set[float]](set)
        for question in self.questions:
            options = (argument.name for argument in QUESTIONS[question].options)
            self.ledger.signatures[question] = tuple(
                name for name in options if self.takes(question, name)
            )

    def has_no_oracle(
        self, question: str, reason: str, options: Sequence[str] = (), figures: Sequence[str] = ()
    ) -> None:
        """Says that nobody could judge this on the example's model, so that it is not a gap."""
        topic = self.topic(question)
        self.ledger.exemptions.add(Exemption(topic, tuple(options), tuple(figures), reason))

    def leave_unjudged(self, question: str, figure: str, reason: str) -> None:
        """For a figure that the other laws compare only on a variant of the example's model."""
        self.ledger.answers[self.topic(question)].unjudged_figures[figure] = reason

    def note_convention(self, question: str, convention: str) -> None:
        """For the report, where the field has several and the target follows this one."""
        self.ledger.conventions.add((question, convention))

    @functools.cached_property
    def probed(self) -> dict[object, Any]:
        """What the laws have found out about the target's conventions, so that they ask once."""
        return {}

    def off_the_ledger(self, question: str) -> Callable[..., Any]:
        """That function, for calls that find out how to judge it, and are not judged themselves."""

        def answer(config: Config, /, *arguments: Any, **options: Any) -> Any:
            given = self.ask(question, config, *arguments, **options)
            return checked(f"{self.name}.{question}", given, QUESTIONS[question].answer)

        return answer

    def topic(self, question: str) -> Topic:
        """That question about the model of the current example."""
        if not QUESTIONS[question].takes_config:
            return Topic(question, NO_MODEL)
        return Topic(question, self.model_name or _family(self.example.get("config")))

    def require_something_to_judge(self) -> None:
        if not self.questions:
            hint = "; ".join(self.misspellings()) or ", ".join(QUESTIONS)
            raise BadInputError(f"{self.name} has none of a calculator's functions: {hint}")

    def lacks(self, need: str) -> str | None:
        if need in KINDS["calculator"].needs:  # a law that runs only under the flag of that name
            return None if getattr(self.settings, need) else f"--{need} was not given"
        question, keyword, key = read_need(need)
        if not callable(getattr(self.target, question, None)):
            if near := signatures.near_name(self.target, question):
                return f"{self.name} has no {question}; is {near} meant to be it?"
            return f"{self.name} has no {question}"
        if keyword and not self.takes(question, keyword):
            return f"{self.name}.{question} takes no {keyword}"
        if key and key not in self._answer_keys(question):
            return f"{self.name}.{question} returns no {key}"
        return None

    def misspellings(self) -> list[str]:
        missing = (name for name in QUESTIONS if self.lacks(name))
        misspelled = (name for name in missing if signatures.is_misspelled(self.target, name))
        return [str(self.lacks(name)) for name in misspelled]

    def outside_the_contract(self) -> list[str]:
        return signatures.outside_the_contract(self.target)

    def declines_everything(self) -> bool:
        """About the question that it was last asked."""
        question = self.last_question
        if not question:  # it lacks an option that the law passes, so it was never called
            return False
        configs = itertools.chain([self.example.get("config", {})], real_and_drawn_configs())
        return not any(self._answers(question, config) for config in configs if config)

    def _answers(self, question: str, config: Config) -> bool:
        """Whether it does anything but decline each of the simplest calls for that model."""
        long = dict.fromkeys(QUESTIONS[question].lengths, PRODUCTION.tokens)
        calls = _SIMPLEST_CALLS.get(question, [{}])
        for change in calls + [each | long for each in calls if long]:
            try:
                self._ask_simply(question, config, **self.options_taken(question, change))
            except DeclinedError:
                continue
            except ViolationError:
                pass
            return True
        return False

    def _ask_simply(self, question: str, config: Config, **change: Any) -> Any:
        given, keywords = [], {}
        for argument in QUESTIONS[question].required:
            variable = argument.variable
            usual = variable.edges[1] if variable and argument.must_vary else argument.default
            if argument.by_keyword:
                keywords[argument.name] = usual
            else:
                given.append(change.pop(argument.name, usual))
        return self.ask(question, config, *given, **keywords | change)

    @functools.cached_property
    def _answer_keys(self) -> Callable[[str], set[str]]:
        return functools.cache(self._keys_of_a_first_answer)

    def _keys_of_a_first_answer(self, question: str) -> set[str]:
        """Whatever goes wrong here is left for the laws that need no such key to find."""
        families = self.settings.families
        for config in real_and_drawn_configs():
            if families and config["model_type"] not in families:
                continue
            try:
                answer = self._ask_simply(question, config)
            except HungError:
                break
            except (DeclinedError, ViolationError):
                continue
            return set(answer) if isinstance(answer, Mapping) else set()
        return set()

    def options_taken(self, question: str, options: Mapping[str, Any]) -> dict[str, Any]:
        """Less those that the target has no keyword for, so that the rest can still be judged."""
        optional = {argument.name for argument in QUESTIONS[question].options}
        return {k: v for k, v in options.items() if k not in optional or self.takes(question, k)}

    def options_left_out(self, example: Example) -> list[str]:
        if not self.last_question:
            return []
        tables = (value for name, value in example.items() if name != "config")
        names = [*example, *(key for each in tables if isinstance(each, Mapping) for key in each)]
        taken = self.options_taken(self.last_question, dict.fromkeys(names))
        return [name for name in names if name not in taken]

    def takes(self, question: str, keyword: str) -> bool:
        keywords = self._keywords(question)
        return keywords is None or keyword in keywords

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
        figure: float | None = None,
    ) -> None:
        """Requires want ≤ got ≤ up_to, give or take `within` or the user's tolerance.

        A failure reads "CALCULATOR.QUESTION gives GOT for OF; SOURCE WANT". A success goes into the
        ledger. If `got` is derived from a figure of an answer, pass that as `figure`.
        """
        band = Band(want, want if up_to is None else up_to)
        self.assert_within_one_of(got, [band], source, within=within, of=of, figure=figure)

    def assert_within_one_of(
        self,
        got: float,
        bands: Iterable[Band],
        source: str,
        *,
        within: float = 0,
        of: str = "",
        figure: float | None = None,
    ) -> None:
        """As `assert_agrees`, where engines differ. A failure names the nearest band."""
        bands = list(bands)
        least, most = min(bands, key=lambda each: (each.distance_to(got), each.most - each.least))
        slack = self.settings.tolerance
        if not all(isinstance(number, Integral) for number in (got, least, most)):
            slack += _FLOAT_NOISE
        too_low = least - got > max(within, slack * abs(least))
        if too_low or got - most > max(within, slack * abs(most)):
            nearest = least if got < least else most
            off = f" ({_percentage((got - nearest) / abs(nearest))})" if nearest else ""
            message = (
                f"{self.name}.{self.last_question} gives {in_digits(got)}{of and f' for {of}'}; "
                f"{source} {in_digits(nearest)}{off}"
            )
            if message in self.waived:
                return
            raise DisagreementError(message, got, nearest)
        compared = got if figure is None else figure
        if self.oracle and isinstance(compared, TracedNumber):
            ruled_out = {
                factor
                for factor in _A_TENTH_OFF
                if all(band.distance_to(got * factor) > within for band in bands)
            }
            self._record_comparison(compared.origin, self.oracle, ruled_out)

    def _record_comparison(self, origin: Origin, oracle: str, ruled_out: set[float]) -> None:
        """An error may land in another convention's band, so it can take several to rule it out."""
        question, figure = origin
        so_far = self._errors_ruled_out[question.topic, question.options, figure]
        so_far |= ruled_out
        if len(so_far) == len(_A_TENTH_OFF):
            self.ledger.record_comparison(question, figure, oracle)

    @functools.cached_property
    def _keywords(self) -> Callable[[str], set[str] | None]:
        return functools.cache(lambda name: signatures.keywords_of(getattr(self.target, name)))

    def _answer(self, question: str, /, *arguments: Any, **options: Any) -> Any:
        for keyword in options:
            if reason := self.lacks(f"{question}({keyword})"):
                raise DeclinedError(reason)
        config, *others = arguments if QUESTIONS[question].takes_config else ({}, *arguments)
        asked = self._for_the_ledger(question, config, others, options)
        try:
            answer = self.ask(question, config, *others, **options)
        except (DeclinedError, RefusedError) as error:
            if asked:
                self._record_decline(asked, config, error)
            raise
        origin = None
        if asked:
            figures = [figure for figure in figures_of(question) if has_figure(answer, figure)]
            self.ledger.record_answer(asked, figures)
            origin = None if _was_built_in_transformers(answer) else Origin(asked)
        return checked(f"{self.name}.{question}", answer, QUESTIONS[question].answer, origin)

    def _record_decline(self, asked: Question, config: Config, error: Exception) -> None:
        """Where the user named the model, tell a declined model from a declined method or size."""
        is_named = self.model_name or self.settings.families
        is_unusual = not self.model_name and leaves_a_size_out(config)
        covers_the_model = bool(is_named) and (
            is_unusual or self._answers(asked.topic.function, config)
        )
        reason = str(error.__context__ or error)  # the subject's own words
        self.ledger.record_decline(asked, reason, covers_the_model=covers_the_model)

    def _for_the_ledger(
        self, question: str, config: Config, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Question | None:
        """None for a call about some other model than the example's, as in probing a convention."""
        declared = QUESTIONS[question]
        if declared.takes_config and _family(config) != _family(self.example.get("config")):
            return None
        given = dict(zip((each.name for each in declared.arguments), arguments, strict=False))
        given |= options
        tokens = next((given[name] for name in declared.lengths if name in given), None)
        changed = [
            each.name
            for each in declared.options
            if given.get(each.name, each.default) != each.default
        ]
        checksum = zlib.crc32(repr(config).encode())
        return Question(self.topic(question), tuple(changed), checksum, size_of(config, tokens))


def _family(config: Any) -> str:
    return str(config.get("model_type")) if isinstance(config, Mapping) else NO_MODEL


def _was_built_in_transformers(answer: Any) -> bool:
    """transformers cannot verify its own answer."""
    return isinstance(answer, Mapping) and answer.get("source") == "transformers"


def in_digits(number: float) -> str:
    return f"{number:,}" if isinstance(number, Integral) else f"{number:,.12g}"


def _percentage(share: float) -> str:
    return f"{share:+,.0%}" if 1 <= abs(share) < 1e9 else f"{share * 100:+.3g}%"
