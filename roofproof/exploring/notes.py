"""The caveats that are printed with an answer: what was assumed, and what was left out."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import Any

from roofproof.exploring.conclusion import Conclusion
from roofproof.exploring.fields import fields_of, model_of, with_fields
from roofproof.exploring.query import Query
from roofproof.spec.arguments import show
from roofproof.spec.questions import Config
from roofproof.spec.schema import VARIABLES
from roofproof.text import listed

_FUNCTIONS_THAT_FOLLOW_QUANTIZATION = ("serving_memory", "pass_times")


def short_name(model: str, models: Iterable[str]) -> str:
    """A model's name without its folder and suffix, if all the models are in that folder."""
    paths = [PurePath(each) for each in models]
    folders = {path.parent.parent if path.name == "config.json" else path.parent for path in paths}
    if len(paths) == 1 or len(folders) > 1:
        return model
    relative = PurePath(model).relative_to(folders.pop())
    return relative.parts[0].removesuffix(".json") if relative.parts else model


def notes_on(conclusion: Conclusion) -> list[str]:
    query = conclusion.query
    notes = list(_what_the_calculator_always_says(conclusion))
    if not query.worst:
        notes += _defaults_taken(query)
    notes += _examples_left_out(conclusion)
    notes += _limits_of_the_examples_shown(conclusion)
    notes += _set_fields_without_effect(query)
    if query.models and not query.worst:
        notes += _lengths_past_the_limit(conclusion)
        notes += _quantized_models(query)
    notes += _extremes_at_the_top_of_a_range(conclusion)
    if not conclusion.refuted and not conclusion.total.is_exhaustive:
        if conclusion.shown:
            notes += ["A search is no proof: a better input may exist, such as in a narrow region."]
        else:
            notes += ["A search is no proof."]
    return notes


def _what_the_calculator_always_says(conclusion: Conclusion) -> Iterator[str]:
    """Its other notes stand beside the cases that they may explain."""
    notes = [each.result.calculator_notes for each in conclusion.refuted]
    for note in notes[0] if notes else ():
        if note in conclusion.usual_notes and all(note in own for own in notes):
            yield f"The calculator says: {note}"


def _defaults_taken(query: Query) -> Iterator[str]:
    if defaults := query.usage.defaults_taken(query.domains):
        values = ", ".join(f"{name}={show(value)}" for name, value in defaults.items())
        yield f"The claim leaves these at their defaults: {values}."


def _examples_left_out(conclusion: Conclusion) -> Iterator[str]:
    total = conclusion.total
    if total.unanswered and not conclusion.doubts and not conclusion.undecided:
        yield f"{total.unanswered:,} more had no answer, such as where {total.why_unanswered}."
    if total.impossible_splits:
        yield f"{total.impossible_splits:,} splits that cannot run were left out."
    if total.declined_families and not conclusion.refuted:
        yield f"The calculator declines these families: {listed(sorted(total.declined_families))}."
    if total.untried_families and not conclusion.refuted:
        untried = listed(sorted(total.untried_families))
        yield f"More --examples would reach these families: {untried}."
    if total.screened:
        yield (
            f"{total.screened:,} steps were compared with the exact calculator, and only the "
            "furthest from it was traced."
        )


def _limits_of_the_examples_shown(conclusion: Conclusion) -> Iterator[str]:
    results = [each.result for each in conclusion.cases]
    if any(result.counterexample and not result.point for result in results):
        yield "After a crash or a hang, the input is not shrunk, so a smaller one may fail too."
    if any(result.point and result.point.is_toy for result in results):
        yield "That model is a toy. --realistic keeps to production sizes."


def _set_fields_without_effect(query: Query) -> Iterator[str]:
    for field, values in query.domains.items():
        if field in VARIABLES or field == "model_type":
            continue
        unchanged = [
            short_name(model, query.models)
            for model, config in query.models.items()
            if _ignores_field(config, field, values[:2])
        ]
        if unchanged:
            yield f"--set {field} does not change the shape of {listed(unchanged)}."


def _ignores_field(config: Config, field: str, new_values: Sequence[Any]) -> bool:
    """Whether the model has the same shape with its own value and with each new one."""
    distinct = {repr(value): value for value in [fields_of(config).get(field), *new_values]}
    shapes = []
    for value in distinct.values():
        model = model_of(config if value is None else with_fields(config, {field: value}))
        if model is None:
            return False
        shapes.append(model._replace(config={}))
    return len(shapes) > 1 and all(shape == shapes[0] for shape in shapes)


def _lengths_past_the_limit(conclusion: Conclusion) -> Iterator[str]:
    query = conclusion.query
    field = "max_position_embeddings"
    if field in query.usage.fields or field in query.overrides:
        return
    limits = {model: fields_of(config).get(field) for model, config in query.models.items()}
    exceeded = {}
    for case, result in conclusion.cases:
        model = str(case.model)
        # The length of the example that is shown, or else the shortest that was judged.
        tokens = (result.example or {}).get("tokens") or result.ranges.get("tokens", (0, 0))[0]
        limit = limits[model]
        if isinstance(limit, int) and tokens > limit:
            exceeded[model] = f"{short_name(model, query.models)} ({limit:,})"
    if exceeded:
        yield f"That many tokens are past the {field} of {listed(list(exceeded.values()))}."


def _quantized_models(query: Query) -> Iterator[str]:
    questions = {call.question.name for call in query.usage.calls}
    if questions.isdisjoint(_FUNCTIONS_THAT_FOLLOW_QUANTIZATION):
        return
    quantized = [
        short_name(model, query.models)
        for model, config in query.models.items()
        if fields_of(config).get("quantization_config")
    ]
    if quantized:
        yield (
            "Unless the claim gives bits or quant, the weights follow the quantization_config of "
            f"{listed(quantized)}."
        )


def _extremes_at_the_top_of_a_range(conclusion: Conclusion) -> Iterator[str]:
    examples = [result.extreme.example for _, result in conclusion.cases if result.extreme]
    for name in conclusion.query.searched:
        values = conclusion.query.domains[name]
        if isinstance(values, range) and any(each.get(name) == values[-1] for each in examples):
            yield f"{name}={values[-1]:,} is the top of its range, which --set can raise."
