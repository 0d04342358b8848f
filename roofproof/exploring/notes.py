"""What a reader needs in order to trust a verdict: what was covered, assumed and left out."""

from collections.abc import Iterable, Iterator
from pathlib import PurePath

from roofproof.exploring.fields import fields_of, model_of, with_fields
from roofproof.exploring.verdict import Result, Verdict
from roofproof.spec.arguments import show
from roofproof.spec.questions import Config
from roofproof.spec.schema import VARIABLES
from roofproof.text import listed

_MOST_FAMILIES_NAMED = 16
_READ_THE_WEIGHTS_FORMAT = ("serving_memory", "pass_times")


def short_name(model: str, models: Iterable[str]) -> str:
    """Without the folder that all the models are in."""
    paths = [PurePath(each) for each in models]
    folders = {(p.parent.parent if p.name == "config.json" else p.parent) for p in paths}
    if len(paths) == 1 or len(folders) > 1:
        return model
    name = PurePath(model).relative_to(folders.pop())
    return name.parts[0].removesuffix(".json") if name.parts else model


def covered(verdict: Verdict) -> Iterator[str]:
    total, given = verdict.total, verdict.query.models
    ranges = {
        k: ends for k, ends in total.ranges.items() if not given or k in verdict.query.domains
    }
    if given:
        yield f"models: {listed([short_name(name, given) for name in given])}"
    else:
        names = sorted(total.families)
        yield f"families: {', '.join(names) if len(names) <= _MOST_FAMILIES_NAMED else len(names)}"
    spans = (f"{k}={low:,}" + f"..{high:,}" * (low < high) for k, (low, high) in ranges.items())
    if ranges:
        yield f"ranges: {', '.join(spans)}"


def notes(verdict: Verdict) -> Iterator[str]:
    query, total = verdict.query, verdict.total
    if not query.worst and (assumed := query.usage.assumed(query.domains)):
        taken = ", ".join(f"{name}={show(value)}" for name, value in assumed.items())
        yield f"The claim leaves these at their defaults: {taken}."
    if total.passed_over and not verdict.doubts and not verdict.undecided:
        yield f"{total.passed_over:,} more had no answer, such as where {total.why_passed_over}."
    if total.impossible_splits:
        yield f"{total.impossible_splits:,} splits that cannot run were left out."
    if not verdict.refuted:
        if total.declined:
            yield f"The calculator declines these families: {listed(sorted(total.declined))}."
        if total.untried:
            yield f"More --examples would reach these families: {listed(sorted(total.untried))}."
    if screened := sum(each.finding.screened for each in verdict.results):
        yield (
            f"{screened:,} steps were compared with the exact calculator, and only the furthest "
            "from it was traced."
        )
    if any(found.counterexample and not found.point for _, found in verdict.results):
        yield "After a crash or a hang, the input is not shrunk, so a smaller one may fail too."
    if any(found.point and found.point.is_toy for _, found in verdict.results):
        yield "That model is a toy. --realistic keeps to production sizes."
    yield from _on_fields_without_effect(verdict)
    yield from _on_given_models(verdict)
    yield from _on_an_extreme(verdict)
    if not verdict.refuted and not total.is_exhaustive:
        better = ": a better input may exist, such as in a narrow region" * bool(verdict.shown)
        yield f"A search is no proof{better}."


def _on_fields_without_effect(verdict: Verdict) -> Iterator[str]:
    query = verdict.query

    def changes_nothing(config: Config, name: str) -> bool:
        values = {repr(v): v for v in (fields_of(config).get(name), *query.domains[name][:2])}
        read = [
            model_of(with_fields(config, {} if v is None else {name: v})) for v in values.values()
        ]
        bare = [model and model._replace(config={}) for model in read]
        return len(bare) > 1 and all(each and each == bare[0] for each in bare)

    for name in (each for each in query.domains if each not in (*VARIABLES, "model_type")):
        same = [model for model, config in query.models.items() if changes_nothing(config, name)]
        if names := [short_name(model, query.models) for model in same]:
            yield f"--set {name} does not change the shape of {listed(names)}."


def _on_given_models(verdict: Verdict) -> Iterator[str]:
    models, usage = verdict.query.models, verdict.query.usage
    fields = {name: fields_of(config) for name, config in models.items()}

    def is_too_long(result: Result) -> bool:
        found, limit = result.finding, fields[str(result.case.model)].get("max_position_embeddings")
        tokens = (found.example or {}).get("tokens") or found.ranges.get("tokens", (0, 0))[0]
        return isinstance(limit, int) and tokens > limit

    if not models or verdict.query.worst:
        return
    too_long = {str(each.case.model): None for each in verdict.results if is_too_long(each)}
    if too_long and "max_position_embeddings" not in {*usage.fields, *verdict.query.settings}:
        limits = (
            f"{short_name(name, models)} ({fields[name]['max_position_embeddings']:,})"
            for name in too_long
        )
        yield f"That many tokens are past the max_position_embeddings of {listed([*limits])}."
    quantized = [short_name(n, models) for n in models if fields[n].get("quantization_config")]
    if quantized and any(use.question.name in _READ_THE_WEIGHTS_FORMAT for use in usage.uses):
        yield (
            "Unless the claim gives bits or quant, the weights follow the quantization_config of "
            f"{listed(quantized)}."
        )


def _on_an_extreme(verdict: Verdict) -> Iterator[str]:
    query = verdict.query
    examples = [each.finding.extreme.example for each in verdict.results if each.finding.extreme]
    for name in query.searched:
        values = query.domains[name]
        if isinstance(values, range) and any(each.get(name) == values[-1] for each in examples):
            yield f"{name}={values[-1]:,} is the top of its range, which --set can raise."
