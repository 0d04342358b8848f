"""The inputs of one case, as points that a search can sample, and move along one axis."""

import itertools
import math
import random
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from roofproof.exploring import models
from roofproof.exploring.fields import fields_of, is_invalid, with_fields
from roofproof.exploring.query import Case, Query
from roofproof.harness.claims.claim import constant
from roofproof.harness.settings import Example
from roofproof.spec.questions import Config
from roofproof.spec.schema import VARIABLES

SPLITS = [name for name, variable in VARIABLES.items() if variable.is_split]
_SIZE = "size of the model"
_LARGEST_SPLIT = 1024  # for which heads are drawn to suit
_Index = Callable[[str, Sequence[Sequence[Any]]], int]  # into the cases, laid end to end


class Point(NamedTuple):
    example: Example
    picks: dict[str, int]  # its place on each axis
    sizes: dict[str, int]  # of each axis there, since a key's values depend on earlier keys
    is_toy: bool
    base: Config | None  # the model, unless it is drawn


class Space:
    def __init__(self, query: Query, case: Case) -> None:
        self._query, self._usage = query, query.usage
        self.searched = [name for name in query.searched if name not in case.listed]
        self.domains = query.domains | {name: [value] for name, value in case.listed.items()}
        self.model = query.models[case.model] if case.model is not None else None
        self._fields = [n for n in self.domains if n not in VARIABLES and n != "model_type"]
        self._random = random.Random(query.seed)
        written = [
            constant(use.arguments[name])
            for use in self._usage.uses
            for name in use.arguments.keys() & SPLITS
        ]
        fixed = [self.domains[n][0] for n in SPLITS if len(self.domains.get(n, ())) == 1]
        self._split = math.lcm(
            *(n for n in (*written, *fixed) if type(n) is int and 0 < n <= _LARGEST_SPLIT)
        )
        # Serving counts a multimodal model's encoders, which a drawn config does not show.
        serves = any(use.question.name == "serving_memory" for use in self._usage.uses)
        self.families: list[str] = []
        if self.model is None:
            (family,) = self.domains.get("model_type", [None])
            fields = [*self._fields, *self._usage.fields]
            self.families = models.families_with(family, fields, multimodal=not serves)

    @property
    def size(self) -> float:
        return math.inf if self.families else math.prod(map(len, self.domains.values()))

    def moved(self, point: Point, **picks: int) -> Point | None:
        return self.at(point.picks | picks, point.base, point.is_toy)

    def at(self, picks: dict[str, int], base: Config | None, is_toy: bool = False) -> Point | None:
        """An axis that `picks` leaves out is at its start. None where no config is valid."""
        return self._point(lambda name, _: picks.get(name, 0), base, is_toy)

    def samples(
        self, is_dropped: Callable[[str], bool] = lambda _: False
    ) -> Iterator[Point | None]:
        """The most telling come first. They end only where every point has been given."""
        return self._of_drawn_models(is_dropped) if self.families else self._of_one_model()

    def pinned(self) -> Iterator[Point | None]:
        """Each preset at the ends of the workload, and then each awkward config."""
        if self._fields:
            return
        configs = models.pinned(self.families, only_real=self._query.realistic)
        for (config, is_real), corner in itertools.product(configs, range(2)):
            yield self.at(self._corner(config, corner), config, not is_real)

    def marks(self, name: str, config: Config) -> list[int]:
        """The places on an axis at which a claim is likeliest to change, the likeliest first."""
        values = self.domains[name]
        if name in SPLITS:
            heads = fields_of(config).get("num_attention_heads")
            tried = enumerate(values[:_LARGEST_SPLIT])
            return [i for i, n in tried if type(heads) is int and heads % n == 0] or [0]
        if not isinstance(values, range):
            return [*range(len(values))]
        own = [n for n in fields_of(config).values() if type(n) is int] if name == "tokens" else []
        powers = [2**power for power in range(values[-1].bit_length())]
        numbers = [values[0], values[-1], *_with_neighbours(self._usage.marks(name))]
        numbers += [-(-n // step) * step for step in self._usage.strides(name) for n in powers]
        numbers += [*powers[::4], *powers[2::4], *powers[1::2], *_with_neighbours([*own, *powers])]
        return [values.index(n) for n in dict.fromkeys(numbers) if n in values]

    def _of_one_model(self) -> Iterator[Point | None]:
        assert self.model is not None
        axes = {name: range(len(self.domains[name])) for name in self.searched}
        if self.size <= self._query.examples_per_case:
            for picks in itertools.product(*axes.values()):
                yield self.at(dict(zip(axes, picks, strict=True)), self.model)
            return
        marks = {name: self.marks(name, self.model) for name in axes}
        for picks in itertools.product(*((min(each), max(each)) for each in marks.values())):
            yield self.at(dict(zip(axes, picks, strict=True)), self.model)
        for turn in itertools.count():
            for name, each in marks.items():
                marked = {name: each[turn]} if turn < len(each) else {}
                yield self.at(self._workload(self.model) | marked, self.model)

    def _of_drawn_models(self, is_dropped: Callable[[str], bool]) -> Iterator[Point | None]:
        """Each family in turn, at a toy size and a real one in alternation."""
        yield self._drawn({_SIZE: 0}, lambda _, cases: 0, corner=0)
        yield self._drawn({_SIZE: 1}, lambda _, cases: sum(map(len, cases)) - 1, corner=1)
        for turn in itertools.count():
            left = [(i, name) for i, name in enumerate(self.families) if not is_dropped(name)]
            if not left:
                return
            for number, _ in left:
                yield self._drawn({"model_type": number, _SIZE: (number + turn) % 2}, self._any)

    def _drawn(
        self, fixed: dict[str, int], index: _Index, corner: int | None = None
    ) -> Point | None:
        fixed = {"model_type": 0} | fixed
        for _ in range(20):
            point = self._point(lambda n, cases: fixed.get(n, index(n, cases)), None, False)  # noqa: B023
            config = point and point.example["config"]
            if point and config and self._usage.fields <= fields_of(config).keys():
                workload = (
                    self._workload(config) if corner is None else self._corner(config, corner)
                )
                return self.moved(point, **{n: i for n, i in workload.items() if n in VARIABLES})
            index = self._any
        return None

    def _corner(self, config: Config, end: int) -> dict[str, int]:
        return {name: (min, max)[end](self.marks(name, config)) for name in self.searched}

    def _workload(self, config: Config) -> dict[str, int]:
        """Half are marks, and the rest spread evenly over the orders of magnitude."""

        def index(name: str) -> int:
            if self._random.random() < (0.8 if name in SPLITS else 0.5):
                return self._random.choice(self.marks(name, config))
            return int((len(self.domains[name]) + 1) ** self._random.random()) - 1

        return {name: index(name) for name in self.searched}

    def _any(self, _: str, cases: Sequence[Sequence[Any]]) -> int:
        case = self._random.randrange(len(cases))
        return sum(map(len, cases[:case])) + self._random.randrange(len(cases[case]))

    def _point(self, index: _Index, base: Config | None, is_toy: bool) -> Point | None:
        picks, sizes = dict[str, int](), dict[str, int]()

        def pick(name: str, cases: Sequence[Sequence[Any]]) -> Any:
            ends = [0, *itertools.accumulate(map(len, cases))]
            place = min(index(name, cases), ends[-1] - 1) if ends[-1] > 1 else 0
            if ends[-1] > 1:
                picks[name], sizes[name] = place, ends[-1]
            case = bisect_left(ends, place + 1) - 1
            return cases[case][place - ends[case]]

        config = base
        if base is None:
            family = pick("model_type", [self.families])
            is_toy = not (self._query.realistic or pick(_SIZE, [[False, True]]))
        given = {name: pick(name, [self.domains[name]]) for name in self._fields}
        if base is None:
            config = models.draw(pick, family, not is_toy, given, self._usage.fields, self._split)
        elif self.model is not None:
            renamed = dict(zip(["model_type"], self.domains.get("model_type", ()), strict=False))
            config = with_fields(base, given | renamed)
            config = None if given and is_invalid(config) and not is_invalid(base) else config
        workload = {n: pick(n, [values]) for n, values in self.domains.items() if n in VARIABLES}
        if config is None:
            return None
        return Point({"config": config, **workload}, picks, sizes, is_toy, base)


def _with_neighbours(numbers: Sequence[int] | set[int]) -> list[int]:
    return [number + step for number in numbers for step in (0, -1, 1)]
