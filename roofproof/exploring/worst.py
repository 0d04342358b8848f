"""`--worst`: finds where a function is furthest from its oracle.

Each function that it takes has one law that is marked `measures_error`. That law's strategies give
the examples, apart from what the user set, and the law's `DisagreementError` gives the two figures.
The result is the disagreement with the largest ratio.
"""

import dataclasses
import functools
import itertools
import math
import random
from collections.abc import Sequence

from roofproof.exploring.asking import Calculators, Namespace
from roofproof.exploring.conclusion import SearchResult
from roofproof.exploring.evaluating import Evaluator
from roofproof.exploring.query import Query
from roofproof.exploring.space import Point
from roofproof.harness.declaring.law import Law
from roofproof.harness.errors import (
    DeclinedError,
    DisagreementError,
    NotApplicableError,
    ViolationError,
)
from roofproof.harness.sampling import backend
from roofproof.harness.sampling.arguments import ExampleStrategy
from roofproof.harness.sampling.plan import SamplingPlan
from roofproof.harness.settings import Example, Settings
from roofproof.request import all_laws
from roofproof.spec.arguments import choice
from roofproof.spec.cards import CARDS
from roofproof.spec.errors import BadInputError
from roofproof.spec.schema import VARIABLES
from roofproof.subjects import EXACT

_RECIPE_KEYS = {"tokens": "seq_len", "batch": "batch", "rank": "rank"}  # by variable
_LARGEST_GPU_BYTES = max(card.memory_bytes for card in CARDS.values())


def law_for(query: Query) -> Law:
    """The law that measures the function's error. Refuses a variable that it does not take."""
    laws = {law.needs[0]: law for law in all_laws().values() if law.measures_error}
    law = laws[choice("function", query.worst, laws)]
    usable = _RECIPE_KEYS if "recipe" in law.domains else law.domains
    for name in sorted(query.overrides):
        if name in VARIABLES and name not in usable:
            raise BadInputError(f"--set {name} changes nothing for {query.worst}; leave it out")
    return law


def find_worst_error(evaluator: Evaluator) -> SearchResult:
    query, calculators = evaluator.query, evaluator.calculators
    law = law_for(query)
    assert law.configs
    if "model_type" not in query.overrides:
        covered = law.configs.families(())
        evaluator.space.families = [name for name in evaluator.space.families if name in covered]
    points = _points_to_judge(law, evaluator)

    # A real model's training step takes up to a minute to trace, so only the likeliest is traced.
    is_screened = "recipe" in law.domains and _user_chose_the_models(query)
    if is_screened:
        points.sort(
            key=lambda p: _tracing_priority(calculators, p.example, query.realistic), reverse=True
        )

    disagreements: list[tuple[DisagreementError, Point]] = []

    def judge(point: Point, _: Namespace) -> bool:
        """Records a wrong figure. Any other violation is worse, and ends the search."""
        calculators.own.example = point.example
        try:
            law.judge(calculators.own, point.example)
        except DisagreementError as error:
            disagreements.append((error, point))
        return True

    for point in points:
        was_judged = evaluator.evaluate(point, functools.partial(judge, point))
        if evaluator.last_violation or (was_judged and is_screened):
            break

    result = evaluator.tally()
    result.is_exhaustive = False
    result.screened = len(points) if is_screened else 0
    if evaluator.last_violation:
        result.point = evaluator.last_violation.point
        result.reason = str(evaluator.last_violation.violation)
    elif disagreements:
        error, point = max(disagreements, key=lambda pair: _distance(pair[0].got, pair[0].want))
        relative_error = (error.got - error.want) / error.want if error.want else None
        result.point = point
        result.reason = str(error)
        result.values = {law.needs[0]: error.got, "oracle": error.want, "error": relative_error}
    result.counterexample = result.point.example if result.point else None
    return result


def _user_chose_the_models(query: Query) -> bool:
    """If not, the configs are the law's own."""
    sets_a_field = any(name not in VARIABLES for name in query.overrides)
    return bool(query.models) or query.realistic or sets_a_field


def _points_to_judge(law: Law, evaluator: Evaluator) -> list[Point]:
    """The law's examples, with the user's models and variables in place of the law's own."""
    query, space = evaluator.query, evaluator.space
    has_chosen_models = _user_chose_the_models(query)
    pinned = () if has_chosen_models else law.pinned
    count = len(pinned) + query.examples_per_case
    valid = filter(None, itertools.islice(space.samples(), 4 * count))
    samples = list(itertools.islice(valid, count))

    workloads = [_chosen_workload(sample, query) for sample in samples]
    fixed = []
    for sample, workload in zip(samples, workloads, strict=True):
        arguments = {name: value for name, value in workload.items() if name in law.domains}
        if has_chosen_models:
            arguments = {"config": sample.example["config"], **arguments}
        fixed.append(arguments)
    examples = [example | arguments for example, arguments in zip(pinned, fixed, strict=False)]
    settings = evaluator.calculators.own.settings
    examples += draw_law_examples(law, settings, query.seed, space.families, fixed[len(pinned) :])

    points = []
    for sample, workload, example in zip(samples, workloads, examples, strict=True):
        if "recipe" in example:
            chosen = {key: workload[name] for name, key in _RECIPE_KEYS.items() if name in workload}
            example["recipe"] = example["recipe"] | chosen
        points.append(
            sample._replace(example=example, is_toy=sample.is_toy or not has_chosen_models)
        )
    return points


def draw_law_examples(
    law: Law, settings: Settings, seed: int, families: Sequence[str], fixed: Sequence[Example]
) -> list[Example]:
    """Completes each partial example in `fixed` from the law's own strategies, in order.

    One that has no config gets a config of the next of the `families`. This is the only place
    where `explore` uses the harness's sampler.
    """
    order = random.Random(seed).sample(families, len(families))
    examples = []
    for number, partial in enumerate(fixed):
        family = () if "config" in partial else (order[number % len(order)],)
        strategy = ExampleStrategy(
            law.domains, dataclasses.replace(settings, families=family), partial
        )
        (drawn,) = backend.sample(
            strategy, SamplingPlan(seed, examples=1, salt=str(number), first_rank=number)
        )
        if drawn.error:
            raise drawn.error
        examples.append(drawn.arguments)
    return examples


def _chosen_workload(point: Point, query: Query) -> Example:
    """The variables that the user set, or all of them under `--realistic`."""
    names = VARIABLES if query.realistic else query.overrides
    workload = {name: value for name, value in point.example.items() if name in names}
    if "degree" in workload and "tokens" in workload and "tokens" in query.searched:
        # Round up to a multiple of the degree, since the oracle does not pad.
        workload["tokens"] += -workload["tokens"] % workload["degree"]
    return workload


def _tracing_priority(
    calculators: Calculators, example: Example, realistic: bool
) -> tuple[bool, float]:
    """Ranks a training step: whether it is worth tracing, and then its distance from `exact`."""
    recipe = calculators.own.options_taken("training_memory", example["recipe"])
    peaks = []
    try:
        for calculator in (calculators.own, calculators.named(EXACT)):
            calculator.example = example
            sizes = calculator.training_memory(example["config"], **recipe)["bytes"]
            peaks.append(sizes["total"] - sizes["overhead"])
    except (DeclinedError, NotApplicableError):
        return False, -1
    except ViolationError:
        if peaks:  # it was the exact calculator that refused
            return False, -1
        return True, math.inf  # the user's calculator broke, which the law will report
    own_peak, exact_peak = peaks
    is_worth_tracing = not realistic or exact_peak <= _LARGEST_GPU_BYTES
    return is_worth_tracing, _distance(own_peak, exact_peak)


def _distance(got: float, want: float) -> float:
    """The logarithm of their ratio, so that half counts as much as double."""
    return abs(math.log(max(got, 1e-9) / max(want, 1e-9)))
