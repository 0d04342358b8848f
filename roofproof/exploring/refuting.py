"""The search for the smallest example that refutes a claim."""

import itertools
import math
from collections.abc import Iterator

from hypothesis import strategies as st

from roofproof.exploring import space
from roofproof.exploring.finding import Finding, finding_of
from roofproof.exploring.names import Names
from roofproof.impl.search import largest
from roofproof.properties.harness.attack import Attack
from roofproof.properties.harness.calculator import CalculatorSubject
from roofproof.properties.harness.claims import Claim
from roofproof.properties.harness.settings import Example
from roofproof.properties.strategies.edges import EDGE_CONFIGS
from roofproof.spec.presets import PRESETS, preset
from roofproof.spec.questions import Config
from roofproof.spec.schema import VARIABLES

_SHRINKING_SECONDS = 10  # a slow calculator gets a larger counterexample, and not a long wait
_SCANNED = 128  # a variable with no more values is not bisected, since many degrees cannot run


def refute(
    claim: Claim, calculator: CalculatorSubject, fixed: Example, model: Config | None, count: int
) -> Finding:
    """`fixed` holds variables and config fields."""
    names = Names(claim, calculator, model)
    workload = {name: fixed[name] for name in VARIABLES if name in fixed.keys() & names.may_be_set}
    fields = {name: value for name, value in fixed.items() if name not in VARIABLES}
    free = [name for name in names.variables if name not in fixed]
    # Boundaries tend to lie at the claim's own numbers, and at the model's.
    of_the_model = [value for value in space.fields_of(model or {}).values() if type(value) is int]
    numbers = {number for number in (*claim.numbers, *of_the_model) if number < 2**32}
    degree = workload.get("degree", 1)
    domains = {"config": st.just(model) if model else space.models(fields, names.fields, degree)}
    domains |= {name: space.workloads(name, numbers) for name in free}

    attack, boundary = Attack(calculator, names.judge, workload), dict[str, int]()
    with attack.running():
        shrinks = 0 if model else math.inf  # bisecting a workload takes far fewer calls
        examples = st.fixed_dictionaries(domains)
        attack.search(examples, count, shrinks=shrinks, shrink_seconds=_SHRINKING_SECONDS)
        if not attack.failure and not fields:
            attack.none_fails(_edges(model, free, numbers))
        while attack.failure and any(_lower(attack, name, boundary) for name in free):
            boundary.clear()
    found = finding_of(attack)
    found.boundary = boundary
    found.unused = [name for name in fixed if name not in {*workload, *fields}]
    return found


def _edges(model: Config | None, free: list[str], numbers: set[int]) -> Iterator[Example]:
    """A random search misses any one of these now and then."""
    for config in [model] if model else [*EDGE_CONFIGS, *map(preset, PRESETS)]:
        for values in itertools.product(*(VARIABLES[name].edges for name in free)):
            yield {"config": config, **dict(zip(free, values, strict=True))}
    others = {name: VARIABLES[name].edges[1] for name in free}
    for name in free if model else ():
        for value in space.marks(name, numbers):
            yield {"config": model, **others, name: value}


def _lower(attack: Attack, name: str, boundary: dict[str, int]) -> bool:
    """Takes one variable down to the least value that still refutes the claim. Did it move?"""
    assert attack.failure
    start, values = attack.failure.example, VARIABLES[name].values

    def holds_at(value: int) -> bool | None:
        return attack.holds(start | {name: value})

    is_a_range = isinstance(values, range)  # which a claim's own numbers may have extended
    below = range(1, start[name]) if is_a_range else [n for n in values if n < start[name]]
    scanned = _SCANNED if len(values) <= _SCANNED else 4
    if any(holds_at(value) is False for value in below[:scanned]):
        return True
    if len(below) > scanned:
        largest(lambda value: holds_at(value) is not False, below[-1])
    if attack.failure.example != start:
        return True
    if below and holds_at(below[-1]):
        boundary[name] = below[-1]
    return False
