"""Decides which case each choice takes, and when a run has drawn enough.

Each choice has a shuffled *deck* of its cases, so no case repeats until all have been taken. If a
filter rejects the value, its cases go back into their decks and the example is drawn again. A case
therefore counts as met only once an example with it has reached the law.
"""

import contextlib
import functools
import random
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from roofproof.harness.sampling.plan import Result, SamplingPlan
from roofproof.harness.sampling.schedule import ConfigSchedule, Families, ScheduledConfig

# A filter may reject a case whatever its value, so the attempts at one must end.
_MOST_REJECTIONS_OF_AN_EXAMPLE = 64
_MOST_REJECTIONS_OF_A_CASE = 20
# A strategy such as `none() | configs()` draws a config only now and then.
_MOST_EXAMPLES_WITH_NO_PROGRESS = 200


class _Deck:
    def __init__(self, cases: Sequence[int], shuffler: random.Random) -> None:
        self._cases, self._shuffler = cases, shuffler
        self._left: list[int] = []
        self._rejections = Counter[int]()

    def take(self) -> int:
        if not self._left:
            self._left = self._shuffler.sample(self._cases, len(self._cases))
            self._rejections.clear()
        return self._left.pop()

    def put_back(self, case: int) -> None:
        """At a random place, so that it next meets other cases of the other choices."""
        self._rejections[case] += 1
        if self._rejections[case] < _MOST_REJECTIONS_OF_A_CASE:
            self._left.insert(self._shuffler.randint(0, len(self._left)), case)


class _TakenCase(NamedTuple):
    deck: _Deck
    case: int


class StratifiedSampler:
    """The state of one run. The backend tells it where each test case and each span starts."""

    def __init__(self, plan: SamplingPlan) -> None:
        self._plan = plan
        self._shuffler = random.Random(f"{plan.seed} {plan.salt}")
        self._decks: dict[Hashable, _Deck] = {}
        self._schedules: dict[Hashable, ConfigSchedule] = {}
        self._examples_left, self._retries_left = plan.examples, plan.retries
        self._examples_with_no_progress = 0
        self._rank, self._misses_at_this_rank = plan.first_rank, 0
        self.test_cases = 0

        # The example being drawn. It takes several test cases if a filter rejects some.
        self._number = 0
        self._rejections = 0
        self._visited_schedules: set[ConfigSchedule] = set()

        # The test case being drawn.
        self.is_drawing = False
        self._result = Result.REJECTED
        self._taken: list[_TakenCase | ConfigSchedule] = []
        self._span_starts: list[int] = []  # indices into _taken
        self._argument, self._argument_start = 0, 0
        self._config: ScheduledConfig | None = None
        self._keys_drawn: int | None = None  # None outside a config
        self._generator = random.Random()
        self._values_seed: object = None

    @property
    def is_finished(self) -> bool:
        if self._number == 0 or self._examples_left > 0:
            return False  # the first example shows whether there are families to cover
        if self._examples_with_no_progress > _MOST_EXAMPLES_WITH_NO_PROGRESS:
            return True
        return all(schedule.is_covered for schedule in self._schedules.values())

    # What the backend reports.

    @contextlib.contextmanager
    def test_case(self) -> Iterator[None]:
        self.test_cases += 1
        self.is_drawing, self._result = True, Result.REJECTED
        self._taken, self._span_starts, self._config = [], [], None
        self.start_argument(0)
        try:
            yield
        finally:
            self.is_drawing = False
            if self._result is Result.REJECTED:
                self._reject_the_test_case()
            else:
                drawn = [each for each in self._taken if isinstance(each, ConfigSchedule)]
                self._finish_the_example(self._result, drawn)

    def record(self, result: Result) -> None:
        """A test case with no result was rejected before it reached the law."""
        self._result = result

    def start_span(self) -> None:
        self._span_starts.append(len(self._taken))

    def end_span(self, *, discard: bool) -> None:
        """A filter discards the span of each value that it rejects, and tries again."""
        start = self._span_starts.pop() if self._span_starts else len(self._taken)
        if discard and start < len(self._taken):
            self._put_back_from(start)
            self._rejections += 1

    # What the strategies ask.

    def start_argument(self, position: int) -> None:
        """Seeds the values from the config, so that laws draw the same lengths for it."""
        self._argument, self._argument_start = position, len(self._taken)
        self._seed_the_values(self._config or self._number, position)

    @contextlib.contextmanager
    def next_config(self, source: Families, families: Sequence[str]) -> Iterator[ScheduledConfig]:
        """Draw the config's keys within this."""
        earlier_configs = sum(isinstance(each, ConfigSchedule) for each in self._taken)
        place = (earlier_configs, *families)
        if place not in self._schedules:
            self._schedules[place] = ConfigSchedule(source, families, self._plan)
        schedule = self._schedules[place]
        self._taken.append(schedule)
        self._visited_schedules.add(schedule)
        self._config = schedule.current()
        self._seed_the_values(self._config, "config", earlier_configs)
        self._keys_drawn = 0
        try:
            yield self._config
        finally:
            self._keys_drawn = None

    def next_case(self, count: int, aim: Sequence[int] | None = None) -> int:
        """One of `count` cases, and one of those in `aim` if that is given."""
        if aim is None or self._should_relax():
            aim = range(count)
        if self._keys_drawn is not None:
            return self._next_case_of_a_key(aim)
        place = (self._argument, len(self._taken) - self._argument_start, *aim)
        if place not in self._decks:
            self._decks[place] = _Deck(aim, self._shuffler)
        taken = _TakenCase(self._decks[place], self._decks[place].take())
        self._taken.append(taken)
        return taken.case

    def ranked_case(self, count: int) -> int:
        """The examples take these cases in order, unless the config has a rank of its own."""
        if self._config is None or self._config.rank is None:
            return self._rank % count
        if self._should_relax():
            return self._values.randrange(count)
        return self._config.rank % count

    def value_within(self, size: int) -> int:
        """An index into a case of that size."""
        return self._values.randrange(size)

    def _next_case_of_a_key(self, cases: Sequence[int]) -> int:
        """Like a deck, but with no state: a config must not depend on what its law drew before."""
        assert self._config
        assert self._keys_drawn is not None
        self._keys_drawn += 1
        if len(cases) == 1:
            return cases[0]
        if self._rejections:
            return self._values.choice(cases)
        shuffle, position = divmod(self._config.number, len(cases))
        key = f"{self._plan.seed} {self._plan.salt} {self._config.series} {self._keys_drawn}"
        return cases[_permutation(f"{key} {shuffle}", len(cases))[position]]

    def _should_relax(self) -> bool:
        """A filter may reject the very case that is aimed at. So each rejection frees more of the
        choices from their aims, and the example that gets through keeps most of them."""
        chance = self._rejections / _MOST_REJECTIONS_OF_AN_EXAMPLE
        return chance > 0 and self._values.random() < chance

    def _seed_the_values(self, *identity: object) -> None:
        self._values_seed = (self._plan.seed, self._plan.salt, self._rejections, *identity)

    @property
    def _values(self) -> random.Random:
        """Seeded only when it is used, since seeding takes as long as a dozen choices."""
        if self._values_seed is not None:
            self._generator.seed(repr(self._values_seed))
            self._values_seed = None
        return self._generator

    def _put_back_from(self, start: int) -> None:
        for taken in self._taken[start:]:
            if isinstance(taken, _TakenCase):
                taken.deck.put_back(taken.case)
        del self._taken[start:]

    def _reject_the_test_case(self) -> None:
        self._put_back_from(0)
        self._rejections += 1
        if self._rejections >= _MOST_REJECTIONS_OF_AN_EXAMPLE:
            self._finish_the_example(Result.REJECTED, list(self._visited_schedules))

    def _finish_the_example(self, result: Result, schedules: Sequence[ConfigSchedule]) -> None:
        if all(schedule.is_covered for schedule in schedules):
            self._count_a_free_example(result, schedules)
            self._examples_with_no_progress += 1
        else:
            self._examples_with_no_progress = 0
        for schedule in schedules:
            schedule.advance(result)
        self._number += 1
        self._rejections, self._visited_schedules = 0, set()

    def _count_a_free_example(self, result: Result, schedules: Sequence[ConfigSchedule]) -> None:
        if result is Result.JUDGED or self._retries_left == 0:
            self._examples_left -= 1
        else:
            self._retries_left -= 1
        # A declined family must not cost a ranked case, so the other families get that rank too.
        families = max((len(schedule.families) for schedule in schedules), default=0)
        self._misses_at_this_rank += 1
        if result is Result.JUDGED or self._misses_at_this_rank > families:
            self._rank, self._misses_at_this_rank = self._rank + 1, 0


@functools.lru_cache(maxsize=2**16)
def _permutation(seed: str, size: int) -> list[int]:
    return random.Random(seed).sample(range(size), size)
