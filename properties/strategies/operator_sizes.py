"""The sizes at which an operator is tried.

A range is cut into cases: its ends, each value beside a usual tile, and the stretches between.
Nobody declares which sizes are slow to interpret: 4,097 columns are one block, and 4,097 rows are
as many programs. So a search first *climbs* each range alone, by factors of four, until a call is
too large. It then *combines* all the sizes, each from the cases that the climb found cheap, and
now and then lets one go as far as it reached, or makes them all whole tiles. `Corners` instead
takes the ends of the ranges.

A plan only says which cases to aim at. Each size stays one choice from its whole range, so
Hypothesis shrinks it to the exact value at which a fault begins.
"""

import functools
import itertools
import math
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from roofproof.harness.sampling.cases import CaseStrategy, Choose, by_cases, ranked, singly
from roofproof.harness.settings import PROFILES, Settings
from roofproof.spec.operators.declaration import Declaration, Label, Sizes

_Aims = dict[str, Sequence[int]]  # the cases that a size may take. One that is left out takes any
End = Literal["lowest", "small", "top"]

_TILES = [2**power for power in range(2, 21)]
# A kernel often has a path of its own for whole tiles, with no masks. These come round in
# elevens, so each kind meets each of a few autotune configs.
_COMBINATIONS = (
    "whole",
    "whole",
    "three halves",
    "any",
    "one far",
    "whole but one",
    "any",
    "three halves",
    "any",
    "one far",
    "any",
)
_WHOLE_TILES = (128, 64, 256, 32, 1024)
_HALVED_TILES = (1024, 128, 4096, 256, 2048, 64, 512)
_FREE_TIMES = 1.3  # its cheapest call, at the first rung of a size that costs nothing
_SMALL = 7
_RUNGS = [4**power + 1 for power in range(2, 11)]
_CHEAP_UNLESS_SHOWN = 257  # for a rung that the builder or the operator passed over
# These are amounts of work, as `sanitizer/budget.py` counts it: about a second each.
_CHEAP = 0.1
_OVERHEAD = 0.02  # of any example
_FOR_THE_FIRST_CALL = 40
# A slow operator is allowed this many times its cheapest call, and a law's usual work.
_CHEAP_TIMES, _ALLOWED_TIMES = 4, 6
_MOST_DEPTH_IN_A_CALL = 8
_TRIES_OF_A_CHOICE = 3
_FEWEST_OF_ALL = 4  # examples, of the slowest operator
_MOST_OPTIONS_AT_THE_TOP = 6
_OF_16_BITS = ("bfloat16", "float16")
_ENOUGH_ELEMENTS = 65  # for the error of their norm to vary little from seed to seed

seeds = ranked(*(range(first, 960, 60) for first in range(60)))
"""A seed also numbers the autotune config, so successive examples take successive seeds."""
upstreams = by_cases(lambda choose: choose(["dense"], ["expanded"]))


class Depth(NamedTuple):
    """How far one law searches, under the default profile."""

    for_a_call: float  # of work
    in_all: float  # after which it ends, once it has climbed and has had its fewest combinations
    fewest: int
    highest: float = math.inf  # rung
    tries_long_sums: bool = False


class Plan:
    """Where one law's next example is to lie. The subject tells it how much work each one was."""

    def __init__(self, declaration: Declaration) -> None:
        self._declaration = declaration
        self._cases: dict[str, Sequence[Sequence[Label]]] = {
            name: _cases_of(declaration.ranges[name])
            if name in declaration.ranges
            else singly(declaration.choices[name].keys())
            for name in declaration.names
        }
        self._latest: Sizes | None = None

    def draw(self, choose: Choose) -> dict[str, Label]:
        """While a failure is shrunk there is no backend, and the plan stands still."""
        aims = self._next_aims() if choose.backend else {}
        sizes = {name: choose(*own, aim=aims.get(name)) for name, own in self._cases.items()}
        self._latest = sizes if choose.backend else None
        return sizes

    @property
    def is_finished(self) -> bool:
        raise NotImplementedError

    def allowance_for(self, sizes: Sizes) -> float:
        """The work that a call may take."""
        return _FOR_THE_FIRST_CALL

    def record(self, sizes: Sizes, work: float, *, ran_in_full: bool) -> None:
        pass

    def _next_aims(self) -> _Aims:
        raise NotImplementedError

    def _at(self, name: str, end: End) -> Sequence[int]:
        cases = self._cases[name]
        if end == "small" and len(cases) > 1:
            return range(1, max(2, self._last_case_up_to(name, _SMALL) + 1))
        return [len(cases) - 1 if end == "top" else 0]

    def _last_case_up_to(self, name: str, value: int) -> int:
        return max(0, sum(int(each[0]) <= value for each in self._cases[name]) - 1)


class _Rung(NamedTuple):
    name: str
    case: int


class Search(Plan):
    def __init__(self, declaration: Declaration, depth: Depth, profile: int) -> None:
        super().__init__(declaration)
        self._depth, self._profile = depth, profile
        self._for_a_call = depth.for_a_call * min(profile, _MOST_DEPTH_IN_A_CALL)
        self._ladders = {name: deque(self._rungs_of(name)) for name in declaration.ranges}
        self._lists = [name for name in declaration.names if declaration.is_a_list_of_sizes(name)]
        # A search that goes to the top of each range also tries each of those alone.
        self._wide_choices = deque(
            _Rung(name, case)
            for name in self._lists
            for case in range(1, len(self._cases[name]))
            if depth.highest == math.inf
        )
        # The last case of each range that is known to be cheap, and the last that ran in full.
        self._cheap = {name: self._at(name, "small")[-1] for name in declaration.ranges}
        self._reached = dict(self._cheap)
        self._drawn = self._combined = 0
        self._turns = Counter[str]()  # of each kind of combination
        self._free: _Aims = {}  # the first rung of each range that made a call no slower
        self._wider: dict[str, Label] = {}  # the last such rung, up to enough elements
        self._tops: dict[str, Sizes] = {}  # the last rung of each range that ran in full
        self._rung: _Rung | None = None  # the latest example's, until its work is recorded
        self._is_stretched = False
        self._spent, self._cheapest = 0.0, math.inf
        self._tries = Counter[tuple[str, Label]]()  # of each choice that has not yet run in full
        self._tries.update({(n, x): 0 for n, own in declaration.choices.items() for x in own})

    @property
    def is_finished(self) -> bool:
        owes_a_choice = any(tries < _TRIES_OF_A_CHOICE for tries in self._tries.values())
        if owes_a_choice or self._drawn < _FEWEST_OF_ALL:
            return False
        has_combined = self._combined >= self._depth.fewest * self._profile
        enough = self._depth.in_all * self._profile
        return self._spent >= enough * (1 if has_combined else _ALLOWED_TIMES)

    def allowance_for(self, sizes: Sizes) -> float:
        if self._cheapest == math.inf and self._drawn <= _TRIES_OF_A_CHOICE:
            return _FOR_THE_FIRST_CALL
        usual = self._for_a_call
        if sizes != self._latest:  # a failure is being shrunk
            usual *= 2
        elif not (self._rung or self._is_stretched or self._has_a_new_choice(sizes)):
            usual /= 4
        return max(usual, _ALLOWED_TIMES * min(self._cheapest, _FOR_THE_FIRST_CALL))

    def record(self, sizes: Sizes, work: float, *, ran_in_full: bool) -> None:
        if sizes != self._latest:
            return
        self._spent += work
        if ran_in_full:
            self._cheapest = min(self._cheapest, work)
            for choice in sizes.items():
                self._tries.pop(choice, None)
        if self._rung is None:
            return
        (name, case), self._rung = self._rung, None
        if not ran_in_full:
            # The top is left, since the laws of memory safety judge a sample of any call.
            ladder = self._ladders[name]
            self._ladders[name] = deque(ladder and [ladder[-1]])
            return
        self._reached[name], self._tops[name] = case, sizes
        if work <= _FREE_TIMES * self._cheapest:
            self._free.setdefault(name, [case])
            if int(sizes[name]) <= _ENOUGH_ELEMENTS:
                self._wider[name] = sizes[name]
        if work <= max(_CHEAP * self._profile, _CHEAP_TIMES * (self._cheapest - _OVERHEAD)):
            self._cheap[name] = case

    def draw(self, choose: Choose) -> dict[str, Label]:
        sizes = super().draw(choose)
        if choose.backend:
            self._tries.update(each for each in sizes.items() if each in self._tries)
        return sizes

    def _next_aims(self) -> _Aims:
        if self._rung:
            name, case = self._rung
            assumed = min(case, self._last_case_up_to(name, _CHEAP_UNLESS_SHOWN))
            self._reached[name] = self._cheap[name] = max(self._cheap[name], assumed)
        self._rung, self._is_stretched = None, False
        self._drawn += 1
        ranges = self._declaration.ranges
        small = {name: self._at(name, "small") for name in ranges}
        if self._drawn == 1:
            return small | {name: [0] for name in self._declaration.choices}
        if self._drawn == 2:
            return {name: self._at(name, "lowest") for name in ranges}
        # With the other sizes at their least but for 1, a slow one gets further.
        least: _Aims = {name: small[name][:2] for name in ranges} | dict.fromkeys(self._lists, (0,))
        if self._wide_choices:
            name, case = self._wide_choices.popleft()
            self._is_stretched = True
            return least | {name: [case]}
        if climbing := [name for name in ranges if self._ladders[name]]:
            name = min(climbing, key=lambda each: int(self._cases[each][self._ladders[each][0]][0]))
            self._rung = _Rung(name, self._ladders[name].popleft())
            # A few more elements make a small loss of precision stand out.
            return least | self._free | {name: [self._rung.case]}
        return self._a_long_sum() or self._a_combination()

    def _a_long_sum(self) -> _Aims | None:
        """A sum that is kept in 16 bits shows only where it is long. So the top of each climb is
        tried again, unless it already had a 16-bit type and enough elements."""
        while self._depth.tries_long_sums and self._tops:
            climbed, top = self._tops.popitem()
            sizes = {**top, **self._wider, climbed: top[climbed]}
            for name, labels in self._declaration.choices.items():
                if sizes[name] not in _OF_16_BITS:
                    sizes[name] = next((x for x in _OF_16_BITS if x in labels), sizes[name])
            if sizes != top:
                self._is_stretched = True
                return {name: [self._case_of(name, label)] for name, label in sizes.items()}
        return None

    def _case_of(self, name: str, label: Label) -> int:
        return next(case for case, labels in enumerate(self._cases[name]) if label in labels)

    def _a_combination(self) -> _Aims:
        aims: _Aims = {name: range(case + 1) for name, case in self._cheap.items()}
        kind = _COMBINATIONS[self._combined % len(_COMBINATIONS)]
        self._combined += 1
        turn = self._turns[kind]
        self._turns[kind] += 1
        slow = [name for name, case in self._reached.items() if case > self._cheap[name]]
        self._is_stretched = kind != "any"
        if kind == "one far" and slow:
            name = slow[turn % len(slow)]
            aims[name] = range(self._cheap[name] + 1, self._reached[name] + 1)
        elif kind == "three halves":
            tile = _HALVED_TILES[turn % len(_HALVED_TILES)]
            aims |= {name: [self._whole_tiles(name, tile // 2, times=3)] for name in aims}
        elif kind in ("whole", "whole but one"):
            tile = _WHOLE_TILES[turn // 2 % len(_WHOLE_TILES)]
            names = [*aims]
            if kind == "whole but one" and names:
                del names[turn % len(names)]
            aims |= {name: [self._whole_tiles(name, tile, times=1)] for name in names}
        return aims

    def _whole_tiles(self, name: str, tile: int, times: int) -> int:
        """The case of that many tiles, which are halved until it is likely to be cheap."""
        cheap = int(self._cases[name][self._cheap[name]][0])
        while tile > 1 and times * tile > min(2 * cheap, self._declaration.ranges[name][-1]):
            tile //= 2
        return self._last_case_up_to(name, times * tile)

    def _has_a_new_choice(self, sizes: Sizes) -> bool:
        return any(each in self._tries for each in sizes.items())

    def _rungs_of(self, name: str) -> list[int]:
        values = self._declaration.ranges[name]
        # In a range with a step, the first value past the tile.
        heights = [*(rung + values.step - 1 for rung in _RUNGS), values[-1]]
        highest = self._depth.highest + values.step - 1
        rungs = {self._last_case_up_to(name, each) for each in heights if each <= highest}
        return sorted(each for each in rungs if each > self._at(name, "small")[-1])


class Corners(Plan):
    """Each corner gives an end for each range."""

    def __init__(self, declaration: Declaration, corners: Sequence[Mapping[str, End]]) -> None:
        super().__init__(declaration)
        lists = declaration.choices
        of_sizes = [name for name in lists if declaration.is_a_list_of_sizes(name)]
        options = max((len(lists[name]) for name in lists if name not in of_sizes), default=1)
        at_the_top = {name: self._at(name, "top") for name in [*declaration.ranges, *of_sizes]}
        self._left = deque([at_the_top] * min(options, _MOST_OPTIONS_AT_THE_TOP))
        # Enough of them for each choice of the longest list to be met.
        longest = max(map(len, lists.values()), default=1)
        for ends in itertools.islice(itertools.cycle(corners), max(len(corners), longest)):
            self._left.append({name: self._at(name, end) for name, end in ends.items()})

    @property
    def is_finished(self) -> bool:
        return not self._left

    def _next_aims(self) -> _Aims:
        return self._left.popleft() if self._left else {}


class Planner:
    """It lets a law's strategy and its subject share one plan."""

    def __init__(self, declaration: Declaration) -> None:
        self.declaration = declaration
        self.plan: Plan | None = None


def searched(depth: Depth) -> CaseStrategy:
    def search(settings: Settings, declaration: Declaration) -> Plan:
        return Search(declaration, depth, PROFILES[settings.profile])

    return _planned_by(search)


def at_the_corners(corners_of: Callable[[Sequence[str]], Iterator[dict[str, End]]]) -> CaseStrategy:
    def corners(_: Settings, declaration: Declaration) -> Plan:
        return Corners(declaration, list(corners_of(list(declaration.ranges))) or [{}])

    return _planned_by(corners)


def tops(names: Sequence[str]) -> Iterator[dict[str, End]]:
    """Each size at its top alone, as a decode's path may need, and all but each."""
    for name in names:
        yield {each: "top" if each == name else "lowest" for each in names}
    for name in names:
        yield {each: "small" if each == name else "top" for each in names}


def ones_and_tops(names: Sequence[str]) -> Iterator[dict[str, End]]:
    yield dict.fromkeys(names, "lowest")
    yield dict.fromkeys(names, "small")
    for name in names:
        yield {each: "lowest" if each == name else "small" for each in names}
    yield from tops(names)


def _planned_by(make: Callable[[Settings, Declaration], Plan]) -> CaseStrategy:
    def sizes(choose: Choose, settings: Settings) -> dict[str, Label]:
        planner = settings.planner
        assert planner, "only an operator's laws can draw its sizes"
        planner.plan = planner.plan or make(settings, planner.declaration)
        return planner.plan.draw(choose)

    return by_cases(sizes)


@functools.cache
def _cases_of(values: range) -> list[range]:
    """In rising order, and with no value left out."""
    alone = {0, 1, 2, len(values) - 1}
    for tile in _TILES:
        at = (tile - values.start) // values.step
        alone |= {at - 1, at, at + 1, (tile * 3 // 2 - values.start) // values.step}
    ends = {end for each in alone if 0 <= each < len(values) for end in (each, each + 1)}
    return [values[start:stop] for start, stop in itertools.pairwise(sorted(ends))]
