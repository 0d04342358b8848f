"""Runs a query. Each case goes to the worker on its own, so a crash costs only that case."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from roofproof.exploring import mapping
from roofproof.exploring.asking import Calculators
from roofproof.exploring.extremes import extreme
from roofproof.exploring.finding import Finding
from roofproof.exploring.mapping import Axis, Map, Run
from roofproof.exploring.query import Case, Query
from roofproof.exploring.refuting import refute, with_counterexample
from roofproof.exploring.space import Space
from roofproof.exploring.trials import Trials
from roofproof.exploring.verdict import Result
from roofproof.exploring.vetting import vet
from roofproof.properties.harness.isolation import Runner
from roofproof.properties.harness.loading import load_calculator
from roofproof.properties.harness.plan import SubjectRef
from roofproof.properties.harness.worker import WorkerDiedError

_Result = TypeVar("_Result")


class Search(NamedTuple):
    runner: Runner
    subject: SubjectRef
    on_step: Callable[[str], None]  # is told what is being worked on

    def results(self, query: Query) -> list[Result]:
        self._call(vet, query)  # a crash there is met again below
        return [*self._results(query)]

    def _results(self, query: Query) -> Iterator[Result]:
        for number, case in enumerate(query.cases, 1):
            self.on_step(f"case {number} of {len(query.cases)}")
            yield Result(case, self._call(_finding, query, case))

    def map(self, query: Query, results: Sequence[Result]) -> tuple[Map, Result | None]:
        """It tries other inputs than the search did, so it also returns one that fails, if any."""
        (across, down), model = mapping.axes_of(query), None
        found = [each.finding.counterexample for each in results if each.finding.counterexample]
        known = [example[across.name] for example in found if across.name in example]
        if not query.models:
            model, query = _on_one_model(query, found)
        strips = []
        failure: Result | None = None
        for number, value in enumerate(down.values if down else [None], 1):
            self.on_step(f"row {number} of the map")
            values = {down.name: value} if down else {}
            is_searched = across.name in query.searched
            runs: list[Run] = []
            for place, each in enumerate([None] if is_searched else across.values):
                case = mapping.case_at(query, values | ({} if is_searched else {across.name: each}))
                axis = across if is_searched else Axis("", [each])
                reply = self._call(_strip, query, case, axis, known)
                part, finding = ([], reply) if isinstance(reply, Finding) else reply
                runs += [Run(place + run.first, place + run.last, run.holds) for run in part]
                failure = failure or (Result(case, finding) if finding else None)
            strips.append(runs)
        return Map(across, down, strips, model), failure

    def _call(self, function: Callable[..., _Result], *arguments: Any) -> _Result | Finding:
        try:
            job = functools.partial(_with_calculators, self.subject, function, arguments)
            result: _Result = self.runner.call(self.subject, job)
        except WorkerDiedError as death:
            if not death.call:
                raise
            return Finding(examples=1, counterexample=death.call.example, reason=str(death))
        return result


def _on_one_model(query: Query, found: Sequence[dict[str, Any]]) -> tuple[str, Query]:
    if found:
        name, config = "the counterexample's model", found[0]["config"]
    else:
        points = Space(query, query.cases[0]).samples()
        config = next(point for point in points if point and not point.is_toy).example["config"]
        name = f"a drawn {config['model_type']} model"
    return name, dataclasses.replace(query, models={name: config})


# These run in the worker.


def _with_calculators(
    subject: SubjectRef, function: Callable[..., _Result], arguments: tuple[Any, ...]
) -> _Result:
    return function(Calculators(load_calculator(subject)), *arguments)


def _finding(calculators: Calculators, query: Query, case: Case) -> Finding:
    trials = Trials(query, case, calculators)
    if query.worst:
        from roofproof.exploring.worst import worst  # the laws import torch

        return worst(trials)
    return extreme(trials) if query.objective else refute(trials)


def _strip(
    calculators: Calculators, query: Query, case: Case, axis: Axis, known: Sequence[int]
) -> tuple[list[Run], Finding | None]:
    trials = Trials(query, case, calculators)
    runs, failing = mapping.strip(trials, axis, known)
    return runs, failing and with_counterexample(trials.finding(), trials, failing)
