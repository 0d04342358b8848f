"""The map of where a claim holds, for `--html`.

One variable runs across the map. A second, if there is one, runs down, with a *strip* for each of
its values. A short strip is evaluated at every value. A long one is evaluated at its ends and its
powers of two, and wherever two neighbours differ, bisection finds the exact value at which they do.
"""

import dataclasses
import itertools
import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from roofproof.exploring.asking import Calculators
from roofproof.exploring.bisection import shrink_counterexample
from roofproof.exploring.conclusion import CaseResult, Conclusion, SearchResult
from roofproof.exploring.evaluating import Evaluator
from roofproof.exploring.query import Case, Query
from roofproof.exploring.space import SPLITS, Point, Space
from roofproof.exploring.workers import Workers
from roofproof.spec.errors import BadInputError
from roofproof.spec.schema import VARIABLES

MODEL = "model"  # the name of the axis of several given models
POWERS_OF_TWO = [2**exponent for exponent in range(64)]
_MAX_STRIPS = 16
_MAX_CELLS = 32
_MAX_CELLS_OF_SPLITS_OR_HEADS = 128  # few of these are valid, so bisection would find little


class Axis(NamedTuple):
    name: str
    values: Sequence[Any]

    @property
    def is_sampled(self) -> bool:
        """Whether it is too long for every value to be tried."""
        is_sparse = self.name in SPLITS or "heads" in self.name
        max_cells = _MAX_CELLS_OF_SPLITS_OR_HEADS if is_sparse else _MAX_CELLS
        return isinstance(self.values, range) and len(self.values) > max_cells


class Stretch(NamedTuple):
    """Consecutive indices of a strip at which the claim has the same truth."""

    first: int
    last: int
    holds: bool | None


class ClaimMap(NamedTuple):
    across: Axis
    down: Axis | None
    strips: list[list[Stretch]]  # one for each value of `down`
    model: str | None  # describes the model that is mapped, unless the models are an axis


def axes_of(query: Query) -> tuple[Axis, Axis | None]:
    """The axes across and down. The longest range goes across, and several models go down."""
    axes = [Axis(name, values) for name, values in query.domains.items() if len(values) > 1]
    axes.sort(key=lambda axis: (axis.name not in query.searched, -len(axis.values)))
    if len(query.models) > 1:
        axes.append(Axis(MODEL, list(query.models)))

    rule = "--html maps a claim over one or two variables"
    if query.claim is None or not axes:
        raise BadInputError(f"{rule}, and this has none")
    if len(axes) > 2:
        names = ", ".join(axis.name for axis in axes)
        raise BadInputError(f"{rule}, and this has {len(axes)}: {names}; fix some with --set")
    if len(axes) == 1:
        return axes[0], None
    return axes[0], _thinned(axes[1], query)


def _thinned(axis: Axis, query: Query) -> Axis:
    """Keeps only the ends and some powers of two of a range that would make too many strips."""
    if axis.name not in query.searched or len(axis.values) <= _MAX_STRIPS:
        return axis
    powers = [power for power in POWERS_OF_TWO if power in axis.values]
    step = max(1, math.ceil(len(powers) / _MAX_STRIPS))
    return Axis(axis.name, sorted({axis.values[0], *powers[::step], axis.values[-1]}))


def map_claim(conclusion: Conclusion, workers: Workers) -> tuple[Conclusion, ClaimMap]:
    """The conclusion, with any counterexample or gap that only the map has met, and the map."""
    across, down = axes_of(conclusion.query)
    query, model_indices, description = _model_to_map(conclusion)
    found = [each.result.inputs for each in conclusion.cases]
    known_values = [inputs[across.name] for inputs in found if across.name in inputs]

    rows = [{down.name: value} for value in down.values] if down else [{}]
    if across.name in query.searched:
        axis = across
        columns: list[dict[str, Any]] = [{}]
    else:  # each value of a list is its own case, so a row is made of strips of one cell
        axis = Axis("", [None])
        columns = [{across.name: value} for value in across.values]
    cases = [_case_with(row | column, query) for row in rows for column in columns]
    steps = [(query, case, model_indices, axis, known_values) for case in cases]
    replies = workers.each(_map_strip, steps, "rows of the map")

    strips: list[list[Stretch]] = [[] for _ in rows]
    for number, (case, reply) in enumerate(zip(cases, replies, strict=True)):
        if isinstance(reply, SearchResult):  # the calculator crashed
            reply = [Stretch(0, len(axis.values) - 1, None)], reply
        stretches, result = reply
        row, column = divmod(number, len(columns))
        for first, last, holds in stretches:
            strips[row].append(Stretch(column + first, column + last, holds))
        updated = [_with_strip(each, case, result, conclusion.query) for each in conclusion.cases]
        conclusion = Conclusion(conclusion.query, updated)
    return conclusion, ClaimMap(across, down, strips, description)


def _model_to_map(conclusion: Conclusion) -> tuple[Query, dict[str, int], str | None]:
    """The query to map, the indices of its generated model if it has one, and words for the model.

    A map of generated models shows one of them: the one that the search found, if any, and else
    preferably one of production size from a family that was judged.
    """
    query = conclusion.query
    if query.models:
        only_model = next(iter(query.models)) if len(query.models) == 1 else None
        return query, {}, only_model

    space = Space(query, conclusion.cases[0].case)
    samples = [point for point in itertools.islice(space.samples(), 200) if point]
    judged = [p for p in samples if p.example["config"]["model_type"] in conclusion.total.families]
    found = [each.result.point for each in conclusion.cases if each.result.point]
    point = (found or sorted(judged, key=lambda each: each.is_toy) or samples)[0]
    config = point.example["config"]

    if any(len(values) > 1 for name, values in query.domains.items() if name not in VARIABLES):
        # A field varies, so each cell generates the model again, and dependent sizes follow.
        return query, point.indices, f"models like {json.dumps(config)}"
    variables = {name: each for name, each in query.overrides.items() if name in VARIABLES}
    on_one_model = dataclasses.replace(query, models={"": config}, overrides=variables)
    return on_one_model, {}, json.dumps(config)


def _case_with(values: dict[str, Any], query: Query) -> Case:
    model = values.get(MODEL, next(iter(query.models), None))
    return Case(model, {name: value for name, value in values.items() if name != MODEL})


def _with_strip(searched: CaseResult, strip: Case, found: SearchResult, query: Query) -> CaseResult:
    """A case with no counterexample takes that of a strip within it, or else the strip's gap."""
    case, result = searched
    contains_strip = case.model in (None, strip.model) and all(
        strip.list_values[name] == value for name, value in case.list_values.items()
    )
    if result.counterexample or not contains_strip:
        return searched
    if found.counterexample and not query.objective:
        examples = result.examples + found.examples
        return CaseResult(case, dataclasses.replace(found, examples=examples))
    if found.unjudged_part and query.models and not result.unjudged_part:
        return CaseResult(case, dataclasses.replace(result, unjudged_part=found.unjudged_part))
    return searched


def _map_strip(
    calculators: Calculators,
    query: Query,
    case: Case,
    model_indices: dict[str, int],
    axis: Axis,
    known_values: Sequence[int],
) -> tuple[list[Stretch], SearchResult]:
    """A strip's stretches, and its result, with a counterexample if it has one.

    The `known_values` are where the search found something, and are always tried.
    """
    evaluator = Evaluator(query, case, calculators)
    truths: dict[int, bool | None] = {}

    def point_at(index: int) -> Point | None:
        return evaluator.space.at(model_indices | {axis.name: index}, evaluator.space.model)

    def holds(index: int) -> bool | None:
        if index not in truths:
            fails = evaluator.fails(point_at(index))
            truths[index] = None if fails is None else not fails
        return truths[index]

    indices: Sequence[int] = range(len(axis.values))
    if axis.is_sampled:
        values = {axis.values[0], axis.values[-1], *known_values, *POWERS_OF_TWO}
        indices = sorted(axis.values.index(value) for value in values if value in axis.values)
    holds(indices[0])  # a strip of one cell has no pair
    for low, end in itertools.pairwise(indices):
        while holds(low) != holds(end):  # with three possible values, it can change twice
            high = end
            while high - low > 1:
                middle = (low + high) // 2
                if holds(middle) == holds(low):
                    low = middle
                else:
                    high = middle
            low = high

    stretches = []
    for truth, group in itertools.groupby(sorted(truths), truths.get):
        same = list(group)
        stretches.append(Stretch(same[0], same[-1], truth))
    for stretch in stretches:
        if stretch.holds is False and (point := point_at(stretch.first)):
            return stretches, shrink_counterexample(evaluator.fails, point, evaluator)
    return stretches, evaluator.tally()
