"""The examples that a law is dealt on every seed, before Hypothesis searches further.

A law's `effort` says how many:

- "every key": each family's whole covering, which moves every key that bears on its size;
- "every family": two configs or more from each covering;
- "few examples": only the law's own number, since each takes a second or so.
"""

import itertools
import json
import random
from collections.abc import Iterator, Sequence

from roofproof.harness.declaring.law import Law, domain_of
from roofproof.harness.sampling.cases import Dealer
from roofproof.harness.settings import Example, Settings
from roofproof.spec.questions import Config

_LEAST_PER_FAMILY, _LEAST_IN_ALL = 2, 24
_TO_LEARN_FROM, _MOST_TO_LEARN_FROM_A_FAMILY = 400, 60  # on each seed, for --write-known


class Sweep:
    def __init__(self, law: Law, settings: Settings, seed: int) -> None:
        self._law, self._settings, self._seed = law, settings, seed
        # Slow laws each take their own cases. The others take the same, and share the oracles.
        self._own = law.name if law.effort == "few examples" else ""
        self._dealer = Dealer((seed, self._own))

    def configs_of(self, family: str, families: int) -> Sequence[tuple[Config, int]]:
        assert self._law.models
        first, *others = covering = self._law.models.covering(family, self._seed)
        if self._settings.write_known:
            return [*covering, *self._freely_drawn(family, _TO_LEARN_FROM // families)]
        if self._law.effort == "every key":
            return covering
        random.Random(f"{self._seed} {family}").shuffle(others)
        return [first, *others][: max(_LEAST_PER_FAMILY, _LEAST_IN_ALL // families)]

    def _freely_drawn(self, family: str, count: int) -> Iterator[tuple[Config, int]]:
        """A covering's keys change together, so it cannot show which of them causes a failure."""
        assert self._law.models
        dealer = Dealer((self._seed, family))
        for number in range(min(count, _MOST_TO_LEARN_FROM_A_FAMILY)):
            yield (
                self._law.models.choose(
                    dealer.start("", 0, (self._seed, family, number)), [family]
                ),
                number,
            )

    def endless_configs(self, families: Sequence[str]) -> Iterator[Config]:
        """Each family in turn, in a seeded order."""
        assert self._law.models
        order = random.Random(f"{self._seed} {self._own}").sample(families, len(families))
        for number, family in enumerate(itertools.cycle(order)):
            dealer = self._dealer.start("config", number, (self._seed, self._own))
            yield self._law.models.choose(dealer, [family])

    def example(self, fixed: Example, turn: int, number: int = 0) -> Example:
        """`turn` picks among ranked cases. `number` tells apart examples with the same `fixed`."""
        example = dict(fixed)
        values = (self._seed, self._own, json.dumps(fixed, sort_keys=True), number)
        for place, (name, domain) in enumerate(self._law.domains.items()):
            if name not in fixed:
                strategy = domain_of(domain, self._settings, example)
                example[name] = self._dealer.start(name, turn, (values, place)).deal(strategy)
        return example
