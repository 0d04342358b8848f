"""The order in which a run draws model configs: each family's covering, and then free ones."""

import random
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from roofproof.harness.sampling.plan import Result, SamplingPlan

_FEWEST_PER_FAMILY = 2
_FEWEST_IN_ALL = 24  # so that a law about a few families gets more of each
_FIRST_FREE_NUMBER = 1000  # past any covering


class Families(Protocol):
    """What the schedule needs to know of a strategy's model families."""

    @property
    def common(self) -> Sequence[str]:
        """Half of the free configs are of these, since many calculators read no others."""

    def covering(self, family: str) -> Sequence[int]:
        """A *covering* is a few configs that between them vary every key of a family.

        This has one entry for each: the rank of the sequence length to try it with.
        """


class ScheduledConfig(NamedTuple):
    """Says which config to draw. With the seed, it determines that config in every law."""

    family: str
    variant: int | None  # its place in the family's covering; None for a free config
    series: str  # the configs of one series take the cases of each key in turn
    number: int  # within its series
    rank: int = 0  # in a quick law, the case of the ranked choice that follows, such as its length


class ConfigSchedule:
    """With a `shuffler`, the configs come in a random order."""

    def __init__(
        self,
        source: Families,
        families: Sequence[str],
        plan: SamplingPlan,
        shuffler: random.Random | None = None,
    ) -> None:
        self._source, self._plan, self._shuffler = source, plan, shuffler
        self.families = families
        self._pending = deque(self._coverings())
        if shuffler:
            shuffler.shuffle(self._pending)
        self._answered: set[str] = set()  # the families that the subject has not always declined
        self._free_configs = self._free()
        self._current: ScheduledConfig | None = None

    @property
    def is_covered(self) -> bool:
        return not self._pending

    def current(self) -> ScheduledConfig:
        """It stays the same until `advance`, so a config that a filter rejects is drawn again."""
        if self._current is None:
            self._current = self._pending[0] if self._pending else next(self._free_configs)
        return self._current

    def advance(self, result: Result) -> None:
        if result in (Result.JUDGED, Result.NOT_APPLICABLE):
            self._answered.add(self.current().family)
        if self._pending:
            self._pending.popleft()
        self._current = None

    def _coverings(self) -> Iterator[ScheduledConfig]:
        if self._plan.effort == "few examples":
            return
        for family in self._in_covering_order():
            ranks = self._source.covering(family)
            for variant in self._variants_to_try(family, len(ranks)):
                yield ScheduledConfig(family, variant, family, variant, ranks[variant])

    def _in_covering_order(self) -> list[str]:
        """The common families come first, since a failure on one of them is easiest to read."""
        common = [name for name in self.families if name in self._source.common]
        others = deque(name for name in self.families if name not in common)
        others.rotate(self._plan.rotation)
        return [*common, *others]

    def _variants_to_try(self, family: str, count: int) -> Sequence[int]:
        """The first variant has every option on, so it is always among them."""
        if self._plan.effort == "every key":
            return range(count)
        others = list(range(1, count))
        random.Random(f"{self._plan.seed} {family}").shuffle(others)
        wanted = max(_FEWEST_PER_FAMILY, _FEWEST_IN_ALL // len(self.families))
        return [0, *others][:wanted]

    def _free(self) -> Iterator[ScheduledConfig]:
        if self._plan.effort == "few examples":
            # With so few examples, one series spans all the families.
            for number, family in enumerate(self._in_turn(self.families)):
                yield ScheduledConfig(family, None, "any family", number)
        answered = [name for name in self.families if name in self._answered]
        families = answered or self.families
        common = [name for name in families if name in self._source.common] or families
        drawn = Counter[str]()
        for pair in zip(self._in_turn(common), self._in_turn(families), strict=True):
            for family in pair:
                number = _FIRST_FREE_NUMBER + drawn[family]
                drawn[family] += 1
                rank = random.Random(f"{self._plan.seed} {family} {number}").randrange(60)
                yield ScheduledConfig(family, None, family, number, rank)

    def _in_turn(self, families: Sequence[str]) -> Iterator[str]:
        """Any two families are in the same order in every law, whichever others it has."""
        seed = f"{self._plan.seed} {self._plan.salt}"
        order = sorted(families, key=lambda name: random.Random(f"{seed} {name}").random())
        while True:
            if self._shuffler:
                self._shuffler.shuffle(order)
            yield from order
