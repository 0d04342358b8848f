"""The search for a function's largest error. It takes its examples and its oracle from a law."""

import itertools
import math
from collections.abc import Iterator, Sequence

from roofproof.exploring.asking import Calculators
from roofproof.exploring.finding import Finding
from roofproof.exploring.query import Query
from roofproof.exploring.space import Point
from roofproof.exploring.trials import Trials
from roofproof.harness.declaring.law import Law
from roofproof.harness.errors import (
    DeclinedError,
    DisagreementError,
    NotApplicableError,
    ViolationError,
)
from roofproof.harness.running.sweep import Sweep
from roofproof.harness.settings import Example, Settings
from roofproof.request import all_laws
from roofproof.spec.arguments import choice
from roofproof.spec.cards import CARDS
from roofproof.spec.errors import BadInputError
from roofproof.spec.schema import VARIABLES

_IN_A_RECIPE = {"tokens": "seq_len", "batch": "batch", "rank": "rank"}
_LARGEST_GPU = max(card.memory_bytes for card in CARDS.values())


def law_for(query: Query) -> Law:
    laws = {law.needs[0]: law for law in all_laws().values() if law.measures_error}
    law = laws[choice("function", query.worst, laws)]
    usable = _IN_A_RECIPE if "recipe" in law.domains else law.domains
    for unused in sorted(query.settings.keys() & VARIABLES - usable.keys()):
        raise BadInputError(f"--set {unused} changes nothing for {query.worst}; leave it out")
    return law


def worst(trials: Trials) -> Finding:
    query, space, calculators = trials.query, trials.space, trials.calculators
    law, calculator = law_for(query), calculators.own
    assert law.models
    if "model_type" not in query.settings:
        space.families = [name for name in space.families if name in law.models.families(())]
    uses_the_laws_configs = not (
        query.models or query.realistic or query.settings.keys() - VARIABLES
    )
    points = [*_points(law, trials, uses_the_laws_configs)]
    is_screened = "recipe" in law.domains and not uses_the_laws_configs
    if is_screened:  # a real model's step takes up to a minute to trace
        points.sort(key=lambda p: _rank(calculators, p.example, query.realistic), reverse=True)
    disagreements: list[tuple[DisagreementError, Point]] = []

    def judge(point: Point) -> bool:
        """A wrong figure is noted. Any other violation ends the search: no error is worse."""
        calculator.example = point.example
        try:
            law.judge(calculator, point.example)
        except DisagreementError as error:
            disagreements.append((error, point))
        return True

    for point in points:
        was_judged = trials.read(point, lambda _: judge(point))  # noqa: B023 - it is called at once
        if trials.broken or (was_judged and is_screened):
            break
    found = trials.finding()
    found.screened, found.is_exhaustive = len(points) * is_screened, False
    if trials.broken:
        found.point, found.reason = trials.broken.point, str(trials.broken.broke)
        found.counterexample = found.point.example
    elif disagreements:
        error, point = max(disagreements, key=lambda each: _distance(each[0].got, each[0].want))
        share = (error.got - error.want) / error.want if error.want else None
        found.counterexample, found.point, found.reason = point.example, point, str(error)
        found.values = {law.needs[0]: error.got, "oracle": error.want, "error": share}
    return found


def _points(law: Law, trials: Trials, uses_the_laws_configs: bool) -> Iterator[Point]:
    """The law's own arguments, but for those that the user set or asked to be realistic."""
    query, space, count = trials.query, trials.space, trials.query.examples_per_case
    pinned = law.pinned if uses_the_laws_configs else ()
    total = len(pinned) + count
    samples = filter(None, itertools.islice(space.samples(), 4 * total))
    points = list(itertools.islice(samples, total))
    chosen = [_chosen(point, query) for point in points]
    fixed = [{name: each[name] for name in each if name in law.domains} for each in chosen]
    if not uses_the_laws_configs:
        fixed = [{"config": p.example["config"]} | f for p, f in zip(points, fixed, strict=True)]
    examples = [example | own for example, own in zip(pinned, fixed, strict=False)]
    settings = trials.calculators.own.settings
    examples += draw_law_examples(law, settings, query.seed, space.families, fixed[len(pinned) :])
    for point, values, example in zip(points, chosen, examples, strict=True):
        if "recipe" in example:
            own = {key: values[name] for name, key in _IN_A_RECIPE.items() if name in values}
            example["recipe"] = example["recipe"] | own
        yield point._replace(example=example, is_toy=point.is_toy or uses_the_laws_configs)


def draw_law_examples(
    law: Law, settings: Settings, seed: int, families: Sequence[str], fixed: Sequence[Example]
) -> list[Example]:
    """Completes each partial example in `fixed` from the law's own strategies, in order.

    One that has no config gets a config of the next of the `families`. This is the only place
    where `explore` uses the harness's sampler.
    """
    sweep = Sweep(law, settings, seed)
    configs = sweep.endless_configs(families)
    examples = []
    for number, partial in enumerate(fixed):
        config = partial["config"] if "config" in partial else next(configs)
        examples.append(sweep.example({"config": config, **partial}, number, number))
    return examples


def _chosen(point: Point, query: Query) -> Example:
    names = point.example.keys() & (VARIABLES if query.realistic else query.settings)
    chosen = {name: point.example[name] for name in names}
    if "degree" in chosen and "tokens" in chosen and "tokens" in query.searched:
        chosen["tokens"] += -chosen["tokens"] % chosen["degree"]  # the oracle does not pad
    return chosen


def _rank(calculators: Calculators, example: Example, realistic: bool) -> tuple[bool, float]:
    """Whether a step is worth tracing, and how far the calculator is from the exact one there."""
    recipe = calculators.own.options_taken("training_memory", example["recipe"])
    peaks = []
    try:
        for calculator in (calculators.own, calculators.of("exact.")):
            calculator.example = example
            sizes = calculator.training_memory(example["config"], **recipe)["bytes"]
            peaks.append(sizes["total"] - sizes["overhead"])
    except (DeclinedError, NotApplicableError):
        return False, -1
    except ViolationError:  # the law will report it, if it is the calculator's
        return (False, -1) if peaks else (True, math.inf)
    return not realistic or peaks[1] <= _LARGEST_GPU, _distance(*peaks)


def _distance(got: float, want: float) -> float:
    """As a factor, so that half counts as much as double."""
    return abs(math.log(max(got, 1e-9) / max(want, 1e-9)))
