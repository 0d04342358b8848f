"""The search for a function's largest error. It takes its domain and its oracle from a law."""

import contextlib
import math
from typing import Any

import hypothesis

from roofproof.checking.request import all_laws
from roofproof.exploring import space
from roofproof.exploring.refuting import Finding
from roofproof.properties.harness.calculator import Calculator, DisagreementError
from roofproof.properties.harness.declaration import NotAskedError, examples_of
from roofproof.properties.harness.guard import DeclinedError
from roofproof.properties.harness.search import StopSearch, search
from roofproof.properties.harness.settings import Example
from roofproof.spec.arguments import choice
from roofproof.spec.errors import BadInputError
from roofproof.spec.questions import Config

LAWS = {
    "parameters": "parameters_match_transformers",
    "weight_bytes": "weight_bytes_match_transformers",
    "kv_cache_bytes": "cache_matches_transformers",
    "lora_parameters": "adapters_match_peft",
    "prefill_flops": "prefill_flops_match_torch",
    "ulysses_bytes": "ulysses_sends_what_real_ulysses_sends",
    "ring_bytes": "ring_sends_what_a_real_ring_sends",
    "training_memory": "the_training_peak_is_the_traced_one",
}


def worst(
    function: str,
    name: str,
    target: Any,
    fixed: Example,
    model: Config | None,
    count: int,
    seed: int,
) -> Finding:
    """The worst is the one furthest off as a factor, so that half counts as much as double."""
    function = choice("function", function, LAWS)
    law, calculator = all_laws()[LAWS[function]], Calculator(name, target)
    if missing := calculator.lacks(function):
        raise BadInputError(missing)
    fields = {key: value for key, value in fixed.items() if key not in space.VARIABLES}
    for unused in fixed.keys() - fields.keys() - law.domains.keys():
        raise BadInputError(f"--set {unused} changes nothing for {function}; leave it out")
    given = {key: fixed[key] for key in fixed.keys() & law.domains.keys()}
    given |= {"config": model} if model else {}
    domains = {**law.domains, **({"config": space.models(fields, ())} if fields else {})}
    found, furthest = Finding(), 0.0

    def distance(example: Example) -> float:
        nonlocal furthest
        try:
            law.check(calculator, **example)
        except (DeclinedError, NotAskedError) as error:
            found.passed_over, found.excuse = found.passed_over + 1, str(error)
            return 0.0
        except AssertionError as error:
            found.examples += 1
            if not isinstance(error, DisagreementError):  # no error is worse than no answer
                found.counterexample, found.values, found.reason = example, {}, str(error)
                raise StopSearch from None
            off = abs(math.log(max(error.got, 1e-9) / max(error.want, 1e-9)))
            if off > furthest:
                furthest, found.counterexample, found.reason = off, example, str(error)
                share = (error.got - error.want) / error.want if error.want else None
                found.values = {function: error.got, "oracle": error.want, "error": share}
            return off
        found.examples += 1
        return 0.0

    def attack(example: Example) -> None:
        hypothesis.target(distance(example))

    with contextlib.suppress(StopSearch, NotAskedError, hypothesis.errors.Unsatisfiable):
        for pinned in () if fields else law.pinned[: 1 if model else None]:
            distance(pinned | given)
        phases = (hypothesis.Phase.generate, hypothesis.Phase.target)
        search(attack, examples_of(domains, calculator.settings, given), count, seed, phases)
    return found
