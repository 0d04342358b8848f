"""The inputs of one case, as points that a search can sample and move.

Each thing that can vary is an *axis*: a variable such as `tokens`, a field that was set to a range,
or a choice made in generating a model. An axis lists its values from the simplest up, and a point
is one index on each. So "a smaller input" means "a lower index", whatever the values are, and one
bisection serves lengths, GPUs and config keys alike. A point's example is built again from its
indices at each move, since a config key's values depend on earlier keys. An index past the end of
its axis then counts as the last.
"""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from roofproof.exploring.fields import fields_of, is_invalid, with_fields
from roofproof.exploring.generating import Groups, families_with, generate_config, pinned_configs
from roofproof.exploring.query import Case, Query
from roofproof.harness.claims.claim import constant
from roofproof.harness.settings import Example
from roofproof.spec.questions import Config
from roofproof.spec.schema import VARIABLES

SPLITS = [name for name, variable in VARIABLES.items() if variable.is_split]
_MAX_SPLIT = 1024  # larger splits are not matched with a model's heads
_SCALE = "size of the model"  # a generated model's axis: 0 for a toy, 1 for production size
_ATTEMPTS_AT_A_VALID_MODEL = 20

_IndexRule = Callable[[str, Groups], int]
"""Gives the index on a named axis, whose values are the groups laid end to end."""


class Point(NamedTuple):
    example: Example
    indices: dict[str, int]  # on each axis that has more than one value here
    axis_lengths: dict[str, int]
    is_toy: bool
    base: Config | None  # the given or pinned config, or None if the model is generated


class Space:
    """A method gives None in place of a point whose indices make no valid config."""

    def __init__(self, query: Query, case: Case) -> None:
        self._query = query
        self._usage = query.usage
        self._random = random.Random(query.seed)
        self.searched = [name for name in query.searched if name not in case.list_values]
        self.domains = query.domains | {name: [value] for name, value in case.list_values.items()}
        self.model = query.models[case.model] if case.model is not None else None
        self._set_fields = [n for n in self.domains if n not in VARIABLES and n != "model_type"]
        self._split = self._fixed_split()
        self.families = self._families_to_generate() if self.model is None else []

    def _fixed_split(self) -> int:
        """The least common multiple of the GPU counts that the claim or a `--set` fixes."""
        splits = [self.domains[name][0] for name in SPLITS if len(self.domains.get(name, ())) == 1]
        for call in self._usage.calls:
            splits += [constant(call.arguments[name]) for name in SPLITS if name in call.arguments]
        return math.lcm(*(n for n in splits if type(n) is int and 0 < n <= _MAX_SPLIT))

    def _families_to_generate(self) -> list[str]:
        # Serving counts a multimodal model's encoders, which a generated config does not show.
        serves = any(call.question.name == "serving_memory" for call in self._usage.calls)
        (family,) = self.domains.get("model_type", [None])
        fields = [*self._set_fields, *self._usage.fields]
        return families_with(family, fields, multimodal=not serves)

    @property
    def size(self) -> float:
        """The number of points."""
        return math.inf if self.families else math.prod(map(len, self.domains.values()))

    # Building points

    def at(
        self, indices: dict[str, int], base: Config | None, is_toy: bool = False
    ) -> Point | None:
        """The point with these indices. An axis that they leave out is at 0."""
        return self._build(lambda name, _: indices.get(name, 0), base, is_toy)

    def moved(self, point: Point, changes: dict[str, int]) -> Point | None:
        return self.at(point.indices | changes, point.base, point.is_toy)

    def _build(self, index_rule: _IndexRule, base: Config | None, is_toy: bool) -> Point | None:
        indices: dict[str, int] = {}
        axis_lengths: dict[str, int] = {}

        def pick(name: str, groups: Groups) -> Any:
            length = sum(map(len, groups))
            if length <= 1:
                return _value_at(groups, 0)
            axis_lengths[name] = length
            indices[name] = min(index_rule(name, groups), length - 1)
            return _value_at(groups, indices[name])

        def pick_set_fields() -> dict[str, Any]:
            return {name: pick(name, [self.domains[name]]) for name in self._set_fields}

        if base is None:
            family = pick("model_type", [self.families])
            is_toy = False if self._query.realistic else pick(_SCALE, [[True, False]])
            config = generate_config(
                pick,
                family,
                is_toy=is_toy,
                given=pick_set_fields(),
                named=self._usage.fields,
                split=self._split,
            )
        elif self.model is not None:
            config = self._changed_model(base, pick_set_fields())
        else:  # a pinned config, which is tried only if no field is set
            config = base
        variables = [name for name in self.domains if name in VARIABLES]
        workload = {name: pick(name, [self.domains[name]]) for name in variables}
        if config is None:
            return None
        return Point({"config": config, **workload}, indices, axis_lengths, is_toy, base)

    def _changed_model(self, model: Config, fields: dict[str, Any]) -> Config | None:
        """The given model with the fields that were set, or None if those make it invalid."""
        changes = dict(fields)
        if "model_type" in self.domains:
            changes["model_type"] = self.domains["model_type"][0]
        changed = with_fields(model, changes)
        if fields and is_invalid(changed) and not is_invalid(model):
            return None
        return changed

    # Sampling

    def samples(
        self, is_dropped: Callable[[str], bool] = lambda family: False
    ) -> Iterator[Point | None]:
        """Points to try, the extremes first. Endless, unless a small space has been exhausted.

        A family is no longer generated once `is_dropped` is true of it.
        """
        if self.model is None:
            return self._samples_of_generated_models(is_dropped)
        return self._samples_of_one_model(self.model)

    def pinned(self) -> Iterator[Point | None]:
        """Each preset and edge-case config, with the smallest and the largest workload."""
        if self._set_fields:
            return
        for config, is_toy in pinned_configs(self.families, presets_only=self._query.realistic):
            yield self.at(self._smallest_workload(config), config, is_toy)
            yield self.at(self._largest_workload(config), config, is_toy)

    def _samples_of_one_model(self, model: Config) -> Iterator[Point | None]:
        """Every point, if they are few. Otherwise the corners, and then each axis's landmarks."""

        def every_combination(choices: Iterable[Iterable[int]]) -> Iterator[Point | None]:
            for indices in itertools.product(*choices):
                yield self.at(dict(zip(self.searched, indices, strict=True)), model)

        if self.size <= self._query.examples_per_case:
            yield from every_combination(range(len(self.domains[name])) for name in self.searched)
            return
        landmarks = {name: self._landmarks(name, model) for name in self.searched}
        yield from every_combination((min(each), max(each)) for each in landmarks.values())
        for position in itertools.count():
            for name, its_landmarks in landmarks.items():
                indices = self._random_workload(model)
                if position < len(its_landmarks):
                    indices[name] = its_landmarks[position]
                yield self.at(indices, model)

    def _samples_of_generated_models(
        self, is_dropped: Callable[[str], bool]
    ) -> Iterator[Point | None]:
        """The smallest input and the largest, and then each family, alternately toy and real."""
        yield self._generate(0, 0, _first_index, self._smallest_workload)
        yield self._generate(0, 1, _last_index, self._largest_workload)
        for lap in itertools.count():
            remaining = [index for index, name in enumerate(self.families) if not is_dropped(name)]
            if not remaining:
                return
            for family in remaining:
                scale = (family + lap) % 2
                yield self._generate(family, scale, self._random_index, self._random_workload)

    def _generate(
        self,
        family: int,
        scale: int,
        index_rule: _IndexRule,
        workload_for: Callable[[Config], dict[str, int]],
    ) -> Point | None:
        """A point whose model has every field that the claim reads. Retries choose at random."""
        fixed = {"model_type": family, _SCALE: scale}

        def index_of(name: str, groups: Groups) -> int:
            return fixed.get(name, index_rule(name, groups))

        for _ in range(_ATTEMPTS_AT_A_VALID_MODEL):
            point = self._build(index_of, None, is_toy=False)
            if point and self._usage.fields <= fields_of(point.example["config"]).keys():
                workload = workload_for(point.example["config"])
                return self.moved(point, {n: i for n, i in workload.items() if n in VARIABLES})
            index_rule = self._random_index
        return None

    def _random_index(self, name: str, groups: Groups) -> int:
        """Each group is equally likely, so that a few small values are not lost among the large."""
        group = self._random.randrange(len(groups))
        return sum(map(len, groups[:group])) + self._random.randrange(len(groups[group]))

    def _smallest_workload(self, config: Config) -> dict[str, int]:
        return {name: min(self._landmarks(name, config)) for name in self.searched}

    def _largest_workload(self, config: Config) -> dict[str, int]:
        return {name: max(self._landmarks(name, config)) for name in self.searched}

    def _random_workload(self, config: Config) -> dict[str, int]:
        """Each index is a landmark, or else log-uniform, so that every magnitude is as likely."""
        indices = {}
        for name in self.searched:
            landmark_share = 0.8 if name in SPLITS else 0.5  # few other splits can run
            if self._random.random() < landmark_share:
                indices[name] = self._random.choice(self._landmarks(name, config))
            else:
                indices[name] = int((len(self.domains[name]) + 1) ** self._random.random()) - 1
        return indices

    def _landmarks(self, name: str, config: Config) -> list[int]:
        """The indices at which a claim is most likely to change, the likeliest first."""
        values = self.domains[name]
        if name in SPLITS:  # those that divide the heads
            heads = fields_of(config).get("num_attention_heads")
            if type(heads) is not int:
                return [0]
            return [i for i, split in enumerate(values[:_MAX_SPLIT]) if heads % split == 0] or [0]
        if not isinstance(values, range):
            return list(range(len(values)))

        powers = [2**exponent for exponent in range(values[-1].bit_length())]
        numbers = [values[0], values[-1], *_with_neighbours(self._usage.thresholds(name))]
        for stride in self._usage.strides(name):
            numbers += [power + -power % stride for power in powers]  # rounded up to a multiple
        numbers += powers[::4] + powers[2::4] + powers[1::2]  # a short run still spans the range
        if name == "tokens":  # any of the config's numbers may be a window or a position limit
            numbers += _with_neighbours(n for n in fields_of(config).values() if type(n) is int)
        numbers += _with_neighbours(powers)
        return [values.index(n) for n in dict.fromkeys(numbers) if n in values]


def _value_at(groups: Groups, index: int) -> Any:
    for group in groups:
        if index < len(group):
            return group[index]
        index -= len(group)
    raise IndexError("an axis has no values")


def _first_index(name: str, groups: Groups) -> int:
    return 0


def _last_index(name: str, groups: Groups) -> int:
    return sum(map(len, groups)) - 1


def _with_neighbours(numbers: Iterable[int]) -> list[int]:
    return [number + step for number in numbers for step in (0, -1, 1)]
