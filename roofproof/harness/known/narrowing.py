"""Finds scopes that take in the examples that failed, and as few as possible of those that held.

Each example is reduced to the simple conditions that it satisfies, such as `tokens > 1024`. A beam
search then looks for the conjunction that takes in the most failures, less a cost for each example
that held and for each condition. That becomes one scope, and the search repeats on what is left.
"""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from roofproof.harness.declaring.law import Law
from roofproof.harness.known.entries import family_of
from roofproof.harness.known.scopes import Facts, names_for
from roofproof.harness.settings import Example

# What calculators most often get wrong. Of two conditions that fit equally, these are preferred.
_RELATIONS = (
    "tokens > sliding_window",
    "tokens >= sliding_window",
    "tokens > attention_chunk_size",
    "head_dim * num_attention_heads != hidden_size",
    "num_key_value_heads < num_attention_heads",
    "degree > num_key_value_heads",
    "tp > num_key_value_heads",
    "tokens > window",
)
_UNLIKELY_CAUSE = re.compile(r"dtype|use_cache|quantization|tie_word|vocab|intermediate| > \d\d")
_THRESHOLDS = [0] + [2**power for power in range(21)]
_MOST_CONDITIONS, _BEAM = 3, 12
_COST_OF_AN_UNLIKELY_CAUSE = 6
_COST_OF_A_HELD_EXAMPLE = 3  # in failing examples


class Observation(NamedTuple):
    """One example, as the search needs it."""

    family: str | None
    conditions: frozenset[str]  # those that it satisfies, of the ones that a scope may use
    violation: str | None
    example: str = ""  # as JSON, for a violation


class Scope(NamedTuple):
    model_types: list[str]
    when: str | None
    first: Observation  # of the failures that it takes in


def observe(
    law: Law, held: Sequence[Example], failed: Sequence[tuple[Example, str]]
) -> list[Observation]:
    """Each failed example comes with its violation's message."""
    names = names_for(law)

    def conditions_of(example: Example) -> frozenset[str]:
        return frozenset(_conditions(Facts(example), names))

    observations = [Observation(family_of(each), conditions_of(each), None) for each in held]
    for example, violation in failed:
        shown = json.dumps({k: v for k, v in example.items() if k != "row"}, default=repr)
        observations.append(
            Observation(family_of(example), conditions_of(example), violation, shown)
        )
    return observations


def _conditions(facts: Facts, names: set[str]) -> Iterator[str]:
    for relation in _RELATIONS:
        words = {word for word in relation.split() if word.isidentifier()}
        if words <= names and facts.satisfy(relation):
            yield relation
    for name, value in {**facts.keys, **facts.arguments}.items():
        if name in ("model_type", "entry") or not name.isidentifier():
            continue
        yield f"null({name!r})" if value is None else f"given({name!r})"
        if name not in names:
            continue
        if isinstance(value, bool | str) and name in facts.keys:
            # An omitted key may have this value by default, and that is another case.
            yield f"given({name!r}) and {name} == {value!r}"
        elif isinstance(value, bool | str):
            yield f"{name} == {value!r}"
        elif isinstance(value, int | float) and name in facts.arguments:
            yield from (f"{name} > {n}" for n in _THRESHOLDS if value > n)


def narrowest(observations: Sequence[Observation]) -> list[Scope]:
    """Greedily: each scope is the one that takes in most of the failures that are left."""
    table, by_condition = _Table(observations), dict[str | None, Scope]()
    left = table.failed
    while left:
        rule = table.best_rule(left)
        taken = rule.examples & left
        families = [name for name, own in table.families.items() if name and own & taken]
        when = " and ".join(rule.conditions) or (None if families else "True")
        lowest_bit = taken & -taken
        first = observations[lowest_bit.bit_length() - 1]
        scope = by_condition.setdefault(when, Scope([], when, first))
        scope.model_types[:] = sorted({*scope.model_types, *families})
        left &= ~taken
    return [*by_condition.values()]


class _Rule(NamedTuple):
    worth: float
    conditions: tuple[str, ...]
    examples: int


class _Table:
    """A set of examples is an integer, with a bit for each observation."""

    def __init__(self, observations: Sequence[Observation]) -> None:
        self.families, met = defaultdict[str | None, int](int), defaultdict[str, int](int)
        self.failed, everything = 0, (1 << len(observations)) - 1
        for place, each in enumerate(observations):
            self.families[each.family] |= 1 << place
            if each.violation is not None:
                self.failed |= 1 << place
            for condition in each.conditions:
                met[condition] |= 1 << place
        self._held = everything & ~self.failed
        order = [each for each in _RELATIONS if each in met] + sorted(met.keys() - set(_RELATIONS))
        self._conditions = {text: met[text] for text in order}
        self._conditions |= {_negated(text): everything & ~met[text] for text in order}

    def best_rule(self, left: int) -> _Rule:
        failing = [own for own in self.families.values() if own & left]
        if never_right := sum(own for own in failing if not own & self._held):
            return _Rule(0, (), never_right)
        rules = self._rules(left, failing)
        best = max(rules, key=lambda rule: rule.worth, default=None)
        return best if best and best.worth > 0 else self._what_all_share(left, failing[0])

    def _rules(self, left: int, failing: list[int]) -> Iterator[_Rule]:
        """A beam search. A rule applies to the families in which it does more good than harm."""
        beam: list[tuple[tuple[str, ...], int]] = [((), sum(failing))]
        for _ in range(_MOST_CONDITIONS):
            longer: dict[int, tuple[str, ...]] = {}
            for (chosen, examples), (text, met) in itertools.product(
                beam, self._conditions.items()
            ):
                if examples & met & left:
                    longer.setdefault(examples & met, (*chosen, text))
            for examples, conditions in longer.items():
                gains = {own: self._gain(own & examples, left) for own in failing}
                worth = sum(max(0, gain) for gain in gains.values()) - sum(map(_cost, conditions))
                yield _Rule(worth, conditions, examples & sum(o for o in gains if gains[o] > 0))
            promising = sorted(longer, key=lambda examples: -self._promise(examples, left))
            beam = [(longer[examples], examples) for examples in promising[:_BEAM]]

    def _gain(self, examples: int, left: int) -> int:
        failed, held = (examples & left).bit_count(), (examples & self._held).bit_count()
        return failed - _COST_OF_A_HELD_EXAMPLE * held

    def _promise(self, examples: int, left: int) -> float:
        failed, held = (examples & left).bit_count(), (examples & self._held).bit_count()
        return failed**2 / (failed + held)

    def _what_all_share(self, left: int, family: int) -> _Rule:
        """Too few failures are left to tell cause from chance, so this errs on the wide side."""
        rule, taken = _Rule(0, (), family), family & left
        shared = {text: met for text, met in self._conditions.items() if met & taken == taken}
        plausible = [text for text in shared if _cost(text) < _COST_OF_AN_UNLIKELY_CAUSE]
        while plausible and len(rule.conditions) < _MOST_CONDITIONS:
            held = {
                text: (rule.examples & shared[text] & self._held).bit_count() for text in plausible
            }
            best = min(plausible, key=held.__getitem__)
            if 2 * held[best] >= (rule.examples & self._held).bit_count():
                break
            rule = _Rule(0, (*rule.conditions, best), rule.examples & shared[best])
        return rule


def _negated(text: str) -> str:
    return f"not ({text})" if " " in text else f"not {text}"


def _cost(condition: str) -> float:
    """In failing examples. A condition must explain more than this, or it may be a coincidence."""
    if any(relation in condition for relation in _RELATIONS):
        return 1
    return _COST_OF_AN_UNLIKELY_CAUSE if _UNLIKELY_CAUSE.search(condition) else 2
