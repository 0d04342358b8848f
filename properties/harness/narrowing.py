"""Finds scopes that take in the examples that failed, and as few as possible of those that held."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from roofproof.properties.harness.attack import Failure
from roofproof.properties.harness.declaration import Law
from roofproof.properties.harness.known import family_of
from roofproof.properties.harness.outcome import Observation
from roofproof.properties.harness.scopes import Facts, names_for
from roofproof.properties.harness.settings import Example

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
_MOST_CONDITIONS = 3
_COST_OF_A_HELD_EXAMPLE = 3  # in failing examples


class Scope(NamedTuple):
    model_types: list[str]
    when: str | None
    violation: str  # the first that it takes in


def observe(law: Law, held: Sequence[Example], failures: Sequence[Failure]) -> list[Observation]:
    names = names_for(law)
    examples = [*((each, None) for each in held), *((f.example, str(f.error)) for f in failures)]
    return [
        Observation(family_of(example), frozenset(_conditions(Facts(example), names)), violation)
        for example, violation in examples
    ]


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
        if isinstance(value, bool | str):
            # An omitted key may have this value by default, and that is another case.
            yield f"given({name!r}) and " * (name in facts.keys) + f"{name} == {value!r}"
        elif isinstance(value, int | float) and name in facts.arguments:
            yield from (f"{name} > {n}" for n in (0, *(2**p for p in range(21))) if value > n)


def narrowest(observations: Sequence[Observation]) -> list[Scope]:
    """One scope for each `when`."""
    by_condition: dict[str | None, Scope] = {}
    for scope in _scopes(observations):
        first = by_condition.setdefault(scope.when, scope)
        model_types = sorted({*first.model_types, *scope.model_types})
        by_condition[scope.when] = first._replace(model_types=model_types)
    return [*by_condition.values()]


def _scopes(observations: Sequence[Observation]) -> Iterator[Scope]:
    """Greedily: each scope is the one that takes in most of the failures that are left."""
    held = [each for each in observations if each.violation is None]
    left = [each for each in observations if each.violation is not None]
    found = {condition for each in observations for condition in each.conditions}
    ordered = [*(each for each in _RELATIONS if each in found), *sorted(found - {*_RELATIONS})]
    conditions = [_Condition(text, wanted) for wanted in (True, False) for text in ordered]
    while left:
        families, chosen = _best_start(left, held, conditions)
        taken = _within(left, families, chosen)
        while len(chosen) < _MOST_CONDITIONS and (wrongly := _within(held, families, chosen)):
            shared = (each for each in conditions if all(map(each.is_met_by, taken)))
            best = min(shared, key=lambda each: sum(map(each.is_met_by, wrongly)), default=None)
            # One that spares only a few is more likely chance than cause.
            if best is None or 2 * sum(map(best.is_met_by, wrongly)) > len(wrongly):
                break
            chosen.append(best)
        model_types = sorted(family for family in families if family)
        when = " and ".join(map(str, chosen)) or (None if model_types else "True")
        yield Scope(model_types, when, str(taken[0].violation))
        done = set(taken)
        left = [each for each in left if each not in done]


def _best_start(
    failed: list[Observation], held: list[Observation], conditions: list["_Condition"]
) -> tuple[Collection[str | None], list["_Condition"]]:
    if never_right := {each.family for each in failed} - {each.family for each in held}:
        return never_right, []
    gains = ((each, _gains(each, failed, held)) for each in conditions)
    best, families = max(gains, key=lambda pair: sum(pair[1].values()), default=(None, {}))
    # If no one condition is worth it, begin with what all the failures of one family share.
    return (families, [best]) if best and families else ([failed[0].family], [])


class _Condition(NamedTuple):
    text: str
    wanted: bool

    def is_met_by(self, observation: Observation) -> bool:
        return (self.text in observation.conditions) == self.wanted

    def __str__(self) -> str:
        if self.wanted:
            return self.text
        return f"not ({self.text})" if " " in self.text else f"not {self.text}"


def _gains(
    condition: _Condition, failed: list[Observation], held: list[Observation]
) -> dict[str | None, int]:
    """By family, for those in which the condition does more good than harm."""
    gains = Counter[str | None]()
    for observations, worth in ((failed, 1), (held, -_COST_OF_A_HELD_EXAMPLE)):
        for each in observations:
            if condition.is_met_by(each):
                gains[each.family] += worth
    return dict(+gains)


def _within(
    observations: list[Observation], families: Collection[str | None], chosen: list[_Condition]
) -> list[Observation]:
    in_a_family = (each for each in observations if each.family in families)
    return [each for each in in_a_family if all(c.is_met_by(each) for c in chosen)]
