"""Ways to sort and count outcomes, which every form of the report uses."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from roofproof.harness.running.outcome import Outcome
from roofproof.text import counted

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def with_status(outcomes: Iterable[Outcome], status: str) -> list[Outcome]:
    return [each for each in outcomes if each.status == status]


def count_of_laws(outcomes: Iterable[Outcome]) -> str:
    return counted(len({each.name for each in outcomes}), "law")


def law_names(outcomes: Iterable[Outcome]) -> str:
    return ", ".join(dict.fromkeys(each.name for each in outcomes))
