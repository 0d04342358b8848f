"""The search for the smallest example that refutes a claim."""

import contextlib
import itertools
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from hypothesis import Phase, errors
from hypothesis import strategies as st

from roofproof.exploring import space
from roofproof.exploring.names import Names
from roofproof.impl.search import largest
from roofproof.properties.harness.guard import DeclinedError, HungError
from roofproof.properties.harness.search import StopSearch, search
from roofproof.properties.harness.settings import Example
from roofproof.properties.strategies.edges import EDGE_CONFIGS
from roofproof.spec.errors import BadInputError
from roofproof.spec.presets import PRESETS, preset
from roofproof.spec.questions import Config

_SHRINKING_SECONDS = 10  # a slow calculator gets a larger counterexample, and not a long wait
_SCANNED = 128  # degrees that are tried one by one, since many cannot run


class _OutOfTime(BaseException):
    """Leaves Hypothesis with the smallest counterexample so far."""


@dataclass
class Finding:
    examples: int = 0
    passed_over: int = 0  # the calculator refused them, or the claim had no value
    excuse: str = "no valid config has those fields"
    counterexample: Example | None = None
    values: dict[str, Any] = field(default_factory=dict)
    reason: str | None = None  # where the calculator broke, so that there are no values
    boundary: dict[str, int] = field(default_factory=dict)  # just below it, where the claim holds
    unused: list[str] = field(default_factory=list)  # variables that were set, to no effect


def refute(
    names: Names, fixed: Example, model: Config | None, numbers: set[int], count: int, seed: int
) -> Finding:
    """`fixed` holds variables and config fields. `numbers` are worth trying as workloads."""
    workload = {
        name: fixed[name] for name in space.VARIABLES if name in fixed.keys() & names.may_be_set
    }
    fields = {name: value for name, value in fixed.items() if name not in space.VARIABLES}
    free = [name for name in names.variables if name not in fixed]
    configs = space.models(fields, names.fields, workload.get("degree", 1)) if not model else None
    domains = {"config": st.just(model) if configs is None else configs}
    domains |= {name: space.workloads(name, numbers) for name in free}
    trial = _Trial(names, workload)
    trial.found.unused = [name for name in fixed if name not in {*workload, *fields}]
    with contextlib.suppress(StopSearch):
        with contextlib.suppress(errors.Unsatisfiable, errors.Flaky, AssertionError, _OutOfTime):
            # With no config to shrink, bisecting the workload takes far fewer calls.
            phases = [Phase.generate, *([] if model else [Phase.shrink])]
            search(trial.attack, st.fixed_dictionaries(domains), count, seed, phases)
        if not trial.found.counterexample and not fields:
            any(map(trial.refutes, _edges(model, free, numbers)))
        while trial.found.counterexample and any(_lower(trial, name) for name in free):
            trial.found.boundary.clear()
    if trial.bad_claim:
        raise trial.bad_claim
    return trial.found


class _Trial:
    def __init__(self, names: Names, workload: Example) -> None:
        self.found, self._names, self._workload = Finding(), names, workload
        self.bad_claim: ValueError | None = None
        self._seen: set[str] = set()
        self._give_up: float | None = None

    def attack(self, example: Example) -> None:
        refuted = self.refutes(example)
        if refuted and self._give_up is None:
            self._give_up = time.monotonic() + _SHRINKING_SECONDS
        if self._give_up and time.monotonic() > self._give_up:
            raise _OutOfTime
        if refuted:
            raise AssertionError

    def refutes(self, example: Example) -> bool | None:
        """None where the claim has no answer. Each counterexample replaces the one before."""
        example, found, reason = example | self._workload, self.found, None
        text = json.dumps(example, sort_keys=True)
        counts = found.counterexample is None and text not in self._seen
        self._seen.add(text)
        try:
            holds, values = self._names.judge(example)
        except DeclinedError as error:
            found.passed_over, found.excuse = found.passed_over + counts, str(error)
            return None
        except BadInputError as error:
            self.bad_claim = error
            raise StopSearch from None
        except AssertionError as error:
            holds, values, reason = False, {}, error
        found.examples += counts
        if not holds:
            found.counterexample, found.values = example, values
            found.reason = str(reason) if reason else None
        if isinstance(reason, HungError):
            raise StopSearch
        return not holds


def _edges(model: Config | None, free: list[str], numbers: set[int]) -> Iterator[Example]:
    """A random search misses any one of these now and then."""
    few = {"tokens": (1, 7, 2**24), "degree": (1, 2, 4), "bits": (4, 16), "rank": (1, 1024)}
    for config in [model] if model else [*EDGE_CONFIGS, *map(preset, PRESETS)]:
        for values in itertools.product(*(few[name] for name in free)):
            yield {"config": config, **dict(zip(free, values, strict=True))}
    for name in free if model else ():
        for value in space.marks(name, numbers):
            yield {"config": model, **{other: few[other][1] for other in free}, name: value}


def _lower(trial: _Trial, name: str) -> bool:
    """Takes one variable down to the least value that still refutes the claim. Did it move?"""
    start = dict(trial.found.counterexample or {})

    def refutes_at(value: int) -> bool | None:
        return trial.refutes(start | {name: value})

    below = [n for n in (4, 8) if n < start[name]] if name == "bits" else range(1, start[name])
    scanned = _SCANNED if name == "degree" else 4
    if any(map(refutes_at, below[:scanned])):
        return True
    if len(below) > scanned:
        largest(lambda value: not refutes_at(value), below[-1])
    if trial.found.counterexample != start:
        return True
    if below and refutes_at(below[-1]) is False:
        trial.found.boundary[name] = below[-1]
    return False
