"""The map of where a claim holds: one strip per value of one variable, along the other."""

import dataclasses
import itertools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from roofproof.exploring.asking import Calculators
from roofproof.exploring.finding import Finding
from roofproof.exploring.query import Case, Query
from roofproof.exploring.refuting import with_counterexample
from roofproof.exploring.space import SPLITS, Point, Space
from roofproof.exploring.trials import Trials
from roofproof.exploring.verdict import Result, Verdict
from roofproof.exploring.workers import Workers
from roofproof.spec.errors import BadInputError
from roofproof.spec.schema import VARIABLES

MODEL = "model"
_MOST_STRIPS, _MOST_CELLS, _MOST_CELLS_OF_A_SPLIT = 16, 32, 128


class Run(NamedTuple):
    """Neighbouring values with one verdict, by their places on the axis."""

    first: int
    last: int
    holds: bool | None


class Axis(NamedTuple):
    name: str
    values: Sequence[Any]


class Map(NamedTuple):
    across: Axis
    down: Axis | None
    strips: list[list[Run]]  # one per value of `down`
    model: str | None  # what it is drawn for, unless several models are an axis

    @property
    def is_sampled(self) -> bool:
        return is_sampled(self.across)


def is_sampled(axis: Axis) -> bool:
    """Whether it is too long for every value to be tried."""
    most = _MOST_CELLS_OF_A_SPLIT if axis.name in SPLITS or "heads" in axis.name else _MOST_CELLS
    return isinstance(axis.values, range) and len(axis.values) > most


def axes_of(query: Query) -> tuple[Axis, Axis | None]:
    """The longest range goes across. Several models count as a variable, and go down."""
    axes = [Axis(name, values) for name, values in query.domains.items() if len(values) > 1]
    axes.sort(key=lambda axis: (axis.name not in query.searched, -len(axis.values)))
    axes += [Axis(MODEL, [*query.models])] * (len(query.models) > 1)
    if query.claim is None or not 1 <= len(axes) <= 2:
        names = ", ".join(axis.name for axis in axes) if query.claim else ""
        advice = f"this has {len(axes)}: {names}; fix some with --set" if names else "this has none"
        raise BadInputError(f"--html maps a claim over one or two variables, and {advice}")
    across, *others = axes
    return across, _thinned(others[0], query) if others else None


def _thinned(axis: Axis, query: Query) -> Axis:
    """To its ends and its powers of two."""
    if axis.name not in query.searched or len(axis.values) <= _MOST_STRIPS:
        return axis
    powers = [2**power for power in range(64) if 2**power in axis.values]
    stride = -(-len(powers) // _MOST_STRIPS) or 1
    return Axis(axis.name, sorted({axis.values[0], *powers[::stride], axis.values[-1]}))


def draw(verdict: Verdict, workers: Workers) -> tuple[Map, Verdict]:
    """The map tries other inputs than the search did, so it may refute a case too."""
    across, down = axes_of(verdict.query)
    query, picks, model = _models_to_map(verdict)
    known = [f.place[across.name] for _, f in verdict.results if across.name in f.place]
    rows = [{down.name: value} for value in down.values] if down else [{}]
    # Each value of a list is a case of its own, and so a strip of one cell.
    is_searched = across.name in query.searched
    columns = [{}] if is_searched else [{across.name: value} for value in across.values]
    axis = across if is_searched else Axis("", [None])
    cases = [_case_at(query, row | column) for row in rows for column in columns]
    replies = workers.each(
        _strip, [(query, case, picks, axis, known) for case in cases], "rows of the map"
    )
    strips: list[list[Run]] = [[] for _ in rows]
    unanswered = [Run(0, len(axis.values) - 1, None)]
    for number, (case, reply) in enumerate(zip(cases, replies, strict=True)):
        runs, failure = (unanswered, reply) if isinstance(reply, Finding) else reply
        row, start = divmod(number, len(columns))
        strips[row] += [Run(start + run.first, start + run.last, run.holds) for run in runs]
        if failure and not query.objective:
            verdict = Verdict(
                verdict.query, [_with(each, case, failure) for each in verdict.results]
            )
    return Map(across, down, strips, model), verdict


def _with(result: Result, strip: Case, failure: Finding) -> Result:
    (model, listed), found = result
    is_in_it = model in (None, strip.model) and all(strip.listed[k] == v for k, v in listed.items())
    if found.counterexample or not is_in_it:
        return result
    return Result(
        result.case, dataclasses.replace(failure, examples=found.examples + failure.examples)
    )


def _models_to_map(verdict: Verdict) -> tuple[Query, dict[str, int], str | None]:
    """Of drawn models, the map shows one. Where a field varies, so do the sizes that follow it."""
    query = verdict.query
    if query.models:
        return query, {}, next(iter(query.models)) if len(query.models) == 1 else None
    samples = Space(query, verdict.results[0].case).samples()
    drawn = [*filter(None, itertools.islice(samples, 200))]
    judged = [p for p in drawn if p.example["config"]["model_type"] in verdict.total.families]
    found = [each.finding.point for each in verdict.results if each.finding.point]
    point = [*found, *sorted(judged, key=lambda each: each.is_toy), *drawn][0]
    config = point.example["config"]
    if any(len(values) > 1 for name, values in query.domains.items() if name not in VARIABLES):
        return query, point.picks, f"models like {json.dumps(config)}"
    settings = {name: each for name, each in query.settings.items() if name in VARIABLES}
    return (
        dataclasses.replace(query, models={"": config}, settings=settings),
        {},
        json.dumps(config),
    )


def _case_at(query: Query, values: dict[str, Any]) -> Case:
    model = values.get(MODEL, next(iter(query.models), None))
    return Case(model, {name: value for name, value in values.items() if name != MODEL})


def _strip(
    calculators: Calculators,
    query: Query,
    case: Case,
    picks: dict[str, int],
    axis: Axis,
    known: Sequence[int],
) -> tuple[list[Run], Finding | None]:
    """Its runs, and a counterexample if it has one. The `known` values are tried too."""
    trials = Trials(query, case, calculators)
    space, verdicts = trials.space, dict[int, bool | None]()

    def point(index: int) -> Point | None:
        return space.at(picks | {axis.name: index}, space.model)

    def holds(index: int) -> bool | None:
        fails = trials.fails(point(index))
        return verdicts.setdefault(index, None if fails is None else not fails)

    tried: Sequence[int] = range(len(axis.values))
    if is_sampled(axis):
        marks = {axis.values[0], axis.values[-1], *known, *(2**power for power in range(64))}
        tried = sorted(axis.values.index(value) for value in marks if value in axis.values)
    holds(tried[0])
    for low, end in itertools.pairwise(tried):
        while holds(low) != holds(high := end):
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if holds(middle) == holds(low) else (low, middle)
            low = high
    groups = itertools.groupby(sorted(verdicts), verdicts.get)
    runs = [Run((places := [*group])[0], places[-1], verdict) for verdict, group in groups]
    failing = next((point(run.first) for run in runs if run.holds is False), None)
    if failing is None:
        return runs, None
    return runs, with_counterexample(trials.finding(), trials, failing, trials.fails)
