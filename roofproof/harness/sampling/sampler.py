"""Decides which case each choice takes.

Each choice has a shuffled *deck* of its cases, so no case repeats until all have been taken. If a
filter rejects the value, its cases go back into their decks and the example is drawn again. A case
therefore counts as met only once an example with it has reached the law.
"""

import contextlib
import functools
import random
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from roofproof.harness.sampling.plan import Result, SamplingPlan
from roofproof.harness.sampling.progress import Progress
from roofproof.harness.sampling.schedule import ConfigSchedule, Families, ScheduledConfig

# A filter may reject a case whatever its value, so the attempts at one must end.
_MOST_REJECTIONS_OF_AN_EXAMPLE = 64
_MOST_REJECTIONS_OF_A_CASE = 20
# Bugs gather at the ends of a range, so this share of a quick law's free values lies there.
_SHARE_AT_THE_ENDS = 0.3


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


class _Values:
    """A generator that is seeded only when used, since seeding takes as long as a dozen choices."""

    def __init__(self) -> None:
        self._generator = random.Random()
        self._seed: object = None

    def reseed(self, seed: object) -> None:
        self._seed = seed

    def generator(self) -> random.Random:
        if self._seed is not None:
            self._generator.seed(repr(self._seed))
            self._seed = None
        return self._generator


class _Position(NamedTuple):
    """How much a test case has drawn."""

    cases: int = 0
    configs: int = 0
    ranked_choices: int = 0


@dataclass
class _TestCase:
    """One attempt at an example. An example takes several if a filter rejects some."""

    result: Result = Result.REJECTED  # until it reaches the law
    taken: list[_TakenCase] = field(default_factory=list)
    schedules: list[ConfigSchedule] = field(default_factory=list)  # one for each config in it
    ranked_choices: int = 0
    spans: list[_Position] = field(default_factory=list)  # where each open span started
    argument: int = 0  # the position of the law's argument that is being drawn
    taken_before_it: int = 0
    config: ScheduledConfig | None = None  # the latest
    keys_drawn: int | None = None  # of that config; None once it is whole

    @property
    def position(self) -> _Position:
        return _Position(len(self.taken), len(self.schedules), self.ranked_choices)


class StratifiedSampler:
    """The state of one run. The backend tells it where each test case and each span starts."""

    def __init__(self, plan: SamplingPlan) -> None:
        self._plan = plan
        self._progress = Progress(plan)
        self._shuffler = random.Random(f"{plan.seed} {plan.salt}")
        self._values = _Values()
        self._decks: dict[Hashable, _Deck] = {}
        self._schedules: dict[Hashable, ConfigSchedule] = {}
        # For the example being drawn:
        self._rejections = 0
        self._visited_schedules: set[ConfigSchedule] = set()
        self._case = _TestCase()
        self.is_drawing = False  # False while Hypothesis runs a test case of its own
        self.test_cases = 0

    @property
    def is_finished(self) -> bool:
        is_covered = all(schedule.is_covered for schedule in self._schedules.values())
        return self._progress.is_finished(is_covered=is_covered)

    # What the backend reports.

    @contextlib.contextmanager
    def test_case(self) -> Iterator[None]:
        self.test_cases += 1
        self.is_drawing = True
        case = self._case = _TestCase()
        self.start_argument(0)
        try:
            yield
        finally:
            self.is_drawing = False
            if case.result is not Result.REJECTED:
                self._finish_the_example(case.result, case.schedules)
            else:
                self._reject_from(_Position())
                if self._rejections >= _MOST_REJECTIONS_OF_AN_EXAMPLE:
                    self._finish_the_example(Result.REJECTED, self._visited_schedules)

    def record(self, result: Result) -> None:
        self._case.result = result

    def start_span(self) -> None:
        self._case.spans.append(self._case.position)

    def end_span(self, *, discard: bool) -> None:
        """A filter discards the span of each value that it rejects, and tries again."""
        case = self._case
        if not case.spans:
            return
        start = case.spans.pop()
        if discard and start != case.position:
            self._reject_from(start)

    # What the strategies ask.

    def start_argument(self, position: int) -> None:
        """Seeds the values from the config, so that laws draw the same lengths for it."""
        case = self._case
        case.argument, case.taken_before_it = position, len(case.taken)
        self._seed_the_values(case.config or self._progress.examples, position)

    @contextlib.contextmanager
    def next_config(self, source: Families, families: Sequence[str]) -> Iterator[ScheduledConfig]:
        """Draw the config's keys within this."""
        case, earlier_configs = self._case, len(self._case.schedules)
        place = (earlier_configs, *families)
        if place not in self._schedules:
            # In the same order as the first config, a second one would always be of its family.
            shuffler = self._shuffler if earlier_configs else None
            self._schedules[place] = ConfigSchedule(source, families, self._plan, shuffler)
        schedule = self._schedules[place]
        case.schedules.append(schedule)
        self._visited_schedules.add(schedule)
        case.config, case.keys_drawn = schedule.current(), 0
        self._seed_the_values(case.config, "config", earlier_configs)
        try:
            yield case.config
        finally:
            case.keys_drawn = None

    def next_case(self, count: int, aim: Sequence[int] | None = None) -> int:
        """One of `count` cases, and one of those in `aim` if that is given."""
        case = self._case
        if aim is None or self._should_relax():
            aim = range(count)
        if case.config and case.keys_drawn is not None:
            case.keys_drawn += 1
            return self._case_of_a_key(case.config, case.keys_drawn, aim)
        place = (case.argument, len(case.taken) - case.taken_before_it, *aim)
        if place not in self._decks:
            self._decks[place] = _Deck(aim, self._shuffler)
        taken = _TakenCase(self._decks[place], self._decks[place].take())
        case.taken.append(taken)
        return taken.case

    def ranked_case(self, count: int) -> int:
        """A slow law's few examples go through all its ranked choices together. In a quick law
        only the first is ranked, so that the cases of two of them meet in every pairing."""
        case = self._case
        if self._plan.effort == "few examples":
            return self._progress.rank % count
        case.ranked_choices += 1
        if case.ranked_choices > 1 or self._should_relax():
            return self.next_case(count)
        rank = case.config.rank if case.config else self._progress.rank
        return rank % count

    def value_within(self, size: int) -> int:
        """An index into a case of that size."""
        values, config = self._values.generator(), self._case.config
        is_free = config is None or config.variant is None
        if is_free and self._plan.effort != "few examples" and values.random() < _SHARE_AT_THE_ENDS:
            return values.choice([0, 0, size - 1])
        return values.randrange(size)

    def _case_of_a_key(self, config: ScheduledConfig, key: int, cases: Sequence[int]) -> int:
        """Like a deck, but with no state: a config must not depend on what its law drew before."""
        if len(cases) == 1:
            return cases[0]
        if self._rejections:
            return self._values.generator().choice(cases)
        shuffle, position = divmod(config.number, len(cases))
        seed = f"{self._plan.seed} {self._plan.salt} {config.series} {key} {shuffle}"
        return cases[_permutation(seed, len(cases))[position]]

    def _should_relax(self) -> bool:
        """A filter may reject the very case that is aimed at. So each rejection frees more of the
        choices from their aims, and the example that gets through keeps most of them."""
        chance = self._rejections / _MOST_REJECTIONS_OF_AN_EXAMPLE
        return chance > 0 and self._values.generator().random() < chance

    def _seed_the_values(self, *identity: object) -> None:
        self._values.reseed((self._plan.seed, self._plan.salt, self._rejections, *identity))

    def _reject_from(self, start: _Position) -> None:
        """Undoes what the test case has drawn since then."""
        case = self._case
        for taken in case.taken[start.cases :]:
            taken.deck.put_back(taken.case)
        del case.taken[start.cases :]
        del case.schedules[start.configs :]
        case.ranked_choices = start.ranked_choices
        self._rejections += 1

    def _finish_the_example(self, result: Result, schedules: Collection[ConfigSchedule]) -> None:
        if all(schedule.is_covered for schedule in schedules):
            families = max((len(schedule.families) for schedule in schedules), default=0)
            self._progress.count_a_free_one(result, families)
        else:
            self._progress.count_one_of_a_covering()
        for schedule in schedules:
            schedule.advance(result)
        self._rejections, self._visited_schedules = 0, set()


@functools.lru_cache(maxsize=2**16)
def _permutation(seed: str, size: int) -> list[int]:
    return random.Random(seed).sample(range(size), size)
