"""How many examples a run draws, and of which kinds."""

import enum
from dataclasses import dataclass
from typing import Literal

Effort = Literal["every key", "every family", "few examples"]
"""How much of each family's covering a run tries, before its free examples.

- "every key": all of it, so every key that bears on a model's size is varied.
- "every family": at least two configs of each family.
- "few examples": none. This is for laws that take a second or so per example.
"""


@dataclass(frozen=True)
class SamplingPlan:
    """Equal plans give equal draws, so laws hit the same entries of the oracle cache."""

    seed: int = 0
    effort: Effort = "few examples"
    examples: int = 0  # free examples: those that are not part of a covering
    retries: int = 0  # how many free examples are drawn again because they went unjudged
    salt: str = ""  # gives a law draws of its own
    # Where in the list of families the coverings start. Two workers that run different laws then
    # ask the oracles different questions, and each finds the other's answers in the cache.
    rotation: int = 0
    first_rank: int = 0  # the case of a ranked choice that the first free example takes
    tries_the_simplest: bool = False  # Hypothesis always offers that example first


class Result(enum.Enum):
    """What became of one example."""

    JUDGED = enum.auto()  # it held, or a known failure excused it
    FAILED = enum.auto()
    NOT_APPLICABLE = enum.auto()  # the law says nothing about it
    DECLINED = enum.auto()  # the subject does not cover it
    REJECTED = enum.auto()  # by a filter or by `assume`, so its cases are still to be met
