"""Finds which of the field's conventions a calculator follows, and holds it to that one.

A convention is one choice on each of several points, such as whether the router counts. Each point
is an Enum, whose values are the report's words, and whose first member is roofproof's own choice.

Before the first example, the calculator is asked about a few small, fixed configs: the probes. Each
answer rules out the choices that cannot give it. An answer that no remaining convention gives rules
out nothing, since it is a bug, which the laws will find. Every example is then compared exactly,
with the nearest convention that remains. So a calculator that mixes conventions fails, and a
counterexample fails by itself, whatever was tried before it.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from typing import Any, NamedTuple

from roofproof.contracts.calculator import Band, CalculatorSubject
from roofproof.harness.errors import (
    DeclinedError,
    HungError,
    NotApplicableError,
    OracleError,
    ViolationError,
)
from roofproof.properties.strategies.configs import (
    EVERY_FAMILY,
    with_every_feature,
    with_no_feature,
)
from roofproof.properties.strategies.edges import PLAIN
from roofproof.spec.questions import Config

Convention = frozenset[Enum]  # a choice on each point
Choices = tuple[tuple[Enum, ...], ...]  # for each point, the choices that are still possible

_PROBE_TOKENS = 2000  # so long that attention outweighs the rest, even a recurrence's band
# Between them, these show every point. The other families serve a calculator that declines them.
_TELLING_FAMILIES = (
    "llama",
    "mistral",
    "qwen3",
    "qwen2_moe",
    "deepseek_v3",
    "deepseek_v32",
    "llama4_text",
    "gemma4_text",
    "qwen3_5_text",
)
_FURTHER_FEATURES = {
    "gemma4_text": {
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 2,
    }
}
_FLOAT_NOISE = 1e-9


Count = Callable[[Convention], Band]
"""The true figure for one model and length, under each convention."""


class Figure(NamedTuple):
    """A number in a calculator's answer."""

    function: str
    name: str  # within that function's answers, or "" if it has no other
    choices: Choices
    ask: Callable[[Callable[..., Any], Config, int], float]  # is given the function
    truth: Callable[[Config, int], Count]
    source: str = "torch counts"
    probe_lengths: tuple[int, ...] = (_PROBE_TOKENS,)
    tokens_ahead: int = 0  # 1 for a decode step, whose work is that of the next token


def points(*each: Iterable[Enum]) -> Choices:
    return tuple(tuple(choices) for choices in each)


def assert_follows(
    calculator: CalculatorSubject,
    figure: Figure,
    config: Config,
    tokens: int,
    one_of: Sequence[Figure] = (),
) -> Convention:
    """Asks for the figure, and judges it. `one_of` lists figures that must share a convention."""
    got = figure.ask(getattr(calculator, figure.function), config, tokens)
    return assert_counted(calculator, figure, got, figure.truth(config, tokens), one_of)


def assert_counted(
    calculator: CalculatorSubject,
    figure: Figure,
    got: float,
    count: Count,
    one_of: Sequence[Figure] = (),
) -> Convention:
    """Returns the convention that it was compared under."""
    followed = _choices_of(calculator, tuple(one_of) or (figure,))
    convention = _nearest(followed, count, got)
    source = figure.source
    if not _fits(calculator, count(convention), got):
        source = _with_the_convention(calculator, figure, got, count, convention, followed)
    least, most = count(convention)
    calculator.assert_agrees(got, least, source, up_to=most, of=figure.name)
    words = _describe(followed, figure.choices)
    if words and not one_of[1:].count(figure):  # a shared convention is named once
        what = "the bytes" if one_of else figure.name
        calculator.note_convention(figure.function, f"{what}: {words}" if what else words)
    return convention


def _with_the_convention(
    calculator: CalculatorSubject,
    figure: Figure,
    got: float,
    count: Count,
    convention: Convention,
    followed: Choices,
) -> str:
    """A failure's source of truth, and the convention that its figure is for."""
    for point in figure.choices:
        (held,) = convention.intersection(point)
        for other in point:
            if _fits(calculator, count(convention - {held} | {other}), got):
                return (
                    f"that would be right with {other.value}, but its other answers have "
                    f"{held.value}, and then {figure.source}"
                )
    usual = _first_of(figure.choices)
    if convention == usual:
        return figure.source
    whose = "the nearest" if followed == figure.choices else "its"
    return (
        f"under {whose} convention ({_words(convention - usual, figure.choices)}), {figure.source}"
    )


def _choices_of(calculator: CalculatorSubject, figures: tuple[Figure, ...]) -> Choices:
    if figures not in calculator.probed:
        calculator.probed[figures] = _probe(calculator, figures)
    choices: Choices = calculator.probed[figures]
    return choices


def _probe(calculator: CalculatorSubject, figures: tuple[Figure, ...]) -> Choices:
    choices = figures[0].choices
    for config in _probes(calculator):
        for figure in figures:
            choices = _narrowed(calculator, figure, config, choices)
        if all(len(point) == 1 for point in choices):
            break
    if calculator.model_name and choices == figures[0].choices:  # it may know only that model
        model: Any = calculator.example["config"]
        for figure in figures:
            choices = _narrowed(calculator, figure, model, choices)
    return choices


def _probes(calculator: CalculatorSubject) -> Iterator[Config]:
    asked = calculator.settings.families or EVERY_FAMILY
    if PLAIN["model_type"] in asked:
        yield PLAIN
    others = [family for family in EVERY_FAMILY if family not in _TELLING_FAMILIES]
    for group in (_TELLING_FAMILIES, others):
        families = [family for family in group if family in asked]
        for family in families:
            yield with_every_feature(family) | _FURTHER_FEATURES.get(family, {})
        for family in families:  # a feature may bring out a bug, and hide the convention
            yield with_no_feature(family)


def _narrowed(
    calculator: CalculatorSubject, figure: Figure, config: Config, choices: Choices
) -> Choices:
    for tokens in figure.probe_lengths:
        choices = _narrowed_at(calculator, figure, config, tokens - figure.tokens_ahead, choices)
    return choices


def _narrowed_at(
    calculator: CalculatorSubject, figure: Figure, config: Config, tokens: int, choices: Choices
) -> Choices:
    try:
        got = figure.ask(calculator.off_the_ledger(figure.function), config, tokens)
        count = figure.truth(config, tokens)
    except HungError:
        raise
    except (DeclinedError, ViolationError, NotApplicableError, OracleError):
        return choices
    distinct = _those_that_matter(choices, count)
    fitting = [each for each in _conventions(distinct) if _fits(calculator, count(each), got)]
    if not fitting:
        return choices
    seen = frozenset[Enum]().union(*fitting)
    return tuple(
        tuple(choice for choice in point if choice in seen) if point == tried else point
        for point, tried in zip(choices, distinct, strict=True)
    )


def _nearest(choices: Choices, count: Count, got: float) -> Convention:
    conventions = _conventions(_those_that_matter(choices, count))
    return min(conventions, key=lambda each: count(each).distance_to(got))


def _those_that_matter(choices: Choices, count: Count) -> Choices:
    """A point that makes no difference to this model keeps only its first choice."""
    first = _first_of(choices)
    usual = count(first)

    def matters(point: tuple[Enum, ...]) -> bool:
        return any(count(first - {point[0]} | {other}) != usual for other in point[1:])

    return tuple(point if matters(point) else point[:1] for point in choices)


def _conventions(choices: Choices) -> Iterator[Convention]:
    return map(frozenset, itertools.product(*choices))


def _first_of(choices: Choices) -> Convention:
    return frozenset(point[0] for point in choices)


def _fits(calculator: CalculatorSubject, band: Band, got: float) -> bool:
    slack = calculator.settings.tolerance + (0 if isinstance(got, int) else _FLOAT_NOISE)
    return band.distance_to(got) <= slack * band.most


def _describe(followed: Choices, every: Choices) -> str:
    """Its choice on the first point, and those on which it differs from roofproof's own."""
    first = followed[0]
    unusual = _words(_first_of(followed[1:]) - _first_of(every), every)
    if followed == every or (len(first) > 2 and first == every[0]):
        return unusual
    # Two that remain differ only in models that it declines. More hide in a recurrence's band.
    main = first[0].value if len(first) <= 2 else f"{first[0].value} or {first[1].value}"
    return f"{main}, {unusual}" if unusual else main


def _words(chosen: Convention, every: Choices) -> str:
    return ", ".join(choice.value for point in every for choice in point if choice in chosen)
