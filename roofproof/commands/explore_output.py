"""What `explore` prints: a report for people, or JSON."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from roofproof.document import Document, Lines, Notes
from roofproof.exploring.conclusion import Conclusion, SearchResult
from roofproof.exploring.notes import short_name
from roofproof.exploring.query import Case, Query
from roofproof.spec.arguments import show
from roofproof.text import counted, listed

_MAX_ROWS_THAT_HOLD = 12  # more would bury the cases that do not
_MAX_FAMILIES_NAMED = 16


def json_answer(conclusion: Conclusion, notes: Sequence[str]) -> dict[str, Any]:
    total = conclusion.total
    refuting_models = [case.model for case, _ in conclusion.refuted if case.model is not None]
    return {
        "holds": conclusion.holds,
        "examples": total.examples,
        "passed_over": total.unanswered,
        **_json_of_what_was_found(conclusion.shown or SearchResult()),
        "refuted_by": list(dict.fromkeys(refuting_models)),
        "doubts": conclusion.doubts,
        "gaps": [gap._asdict() for gap in conclusion.gaps],
        "unreached": conclusion.untested_parts,
        "covered": {
            "families": sorted(total.families),
            "declined": sorted(total.declined_families),
            "untried": sorted(total.untried_families),
            "ranges": total.ranges,
        },
        "cases": [
            {
                "model": case.model,
                "set": case.list_values,
                "holds": conclusion.holds_in(result),
                "examples": result.examples,
                "passed_over": result.unanswered,
                **_json_of_what_was_found(result),
                "doubt": None if result.example else result.doubt,
            }
            for case, result in conclusion.cases
        ],
        "notes": notes,
    }


def _json_of_what_was_found(result: SearchResult) -> dict[str, Any]:
    return {
        "counterexample": result.counterexample,
        "values": result.values,
        "reason": result.reason,
        "calculator_notes": result.calculator_notes,
        "boundary": result.boundary,
        "extreme": result.extreme._asdict() if result.extreme else None,
    }


def report(conclusion: Conclusion, notes: Sequence[str]) -> Document:
    lines = [headline(conclusion), *(f"  {line}" for line in details(conclusion))]
    return Document("roofproof explore", [Lines(lines), Notes(notes)])


def headline(conclusion: Conclusion) -> str:
    query = conclusion.query
    question = _question(query)
    judged = counted(conclusion.total.examples, "example")
    cases = len(conclusion.cases)
    noun = "cases" if query.lists or not query.models else "models"

    if conclusion.refuted and cases > 1:
        return f"REFUTED for {len(conclusion.refuted)} of {cases} {noun}: {question}"
    if conclusion.refuted:
        return f"REFUTED: {question}"
    if conclusion.holds is None:
        return f"INCONCLUSIVE after {judged}: {question}"
    if conclusion.shown and conclusion.shown.extreme:
        word = "LARGEST" if query.sign > 0 else "SMALLEST"
        return f"{word} is {_figure(conclusion.shown.extreme.value)}: {question}"
    if query.objective:
        return f"NONE of {judged} has the claim true: {question}"
    return f"HOLDS on {judged}: {question}"


def _question(query: Query) -> str:
    if query.objective and query.claim:
        return f"{query.objective.text}, where {query.claim.text}"
    expression = query.objective or query.claim
    return expression.text if expression else f"{query.worst} agrees with its oracle"


def details(conclusion: Conclusion) -> list[str]:
    """The lines under the headline."""
    lines = list(conclusion.doubts)
    if len(conclusion.cases) > 1:
        lines += _case_rows(conclusion)
    elif conclusion.shown:
        lines += _example_lines(conclusion.shown, conclusion)
    if not conclusion.refuted:
        lines += _coverage_lines(conclusion)
    return [line for line in lines if line]


def _example_lines(result: SearchResult, conclusion: Conclusion) -> Iterator[str]:
    workload = dict(result.example or {})
    config = workload.pop("config")
    yield _assignments(workload)
    yield result.reason or _assignments(result.values)
    yield from (f"the calculator says: {note}" for note in conclusion.causes_in(result))
    for name, value in result.boundary.items():
        yield f"it holds at {name}={_figure(value)}"
    if not conclusion.query.models:
        yield f"config={json.dumps(config)}"


def _case_rows(conclusion: Conclusion) -> Iterator[str]:
    """One row per case. If many cases simply hold, they are counted instead."""
    query = conclusion.query

    def simply_holds(result: SearchResult) -> bool:
        return bool(conclusion.holds_in(result)) and not result.extreme

    shown = list(conclusion.cases)
    holding = [each for each in shown if simply_holds(each.result)]
    is_abridged = len(holding) > _MAX_ROWS_THAT_HOLD
    if is_abridged:
        shown = [each for each in shown if not simply_holds(each.result)]
        shown.sort(key=lambda each: conclusion.holds_in(each.result) is None)  # undecided last

    width = max((len(_case_label(case, query)) for case, _ in shown), default=0)
    for case, result in shown:
        yield f"{_case_label(case, query):{width}}  {_case_summary(result, conclusion)}"
        yield from (f"  the calculator says: {note}" for note in conclusion.causes_in(result))
        if result.extreme and result.doubt:
            yield f"  not judged in full: {result.doubt}"
        if result.example and not query.models:
            yield f"  config={json.dumps(result.example['config'])}"
    if is_abridged:
        yield f"it holds for {'the other' if shown else 'all'} {len(holding)}"


def _case_label(case: Case, query: Query) -> str:
    parts = []
    if case.model is not None and len(query.models) > 1:
        parts.append(short_name(case.model, query.models))
    if case.list_values:
        parts.append(_assignments(case.list_values))
    return ", ".join(parts)


def _case_summary(result: SearchResult, conclusion: Conclusion) -> str:
    if not result.example:
        holds = conclusion.holds_in(result)
        if holds is None:
            return f"not judged: {result.doubt}"
        return "holds" if holds else "none"

    # What varied: the searched names, and any arguments that --worst took from its law.
    query = conclusion.query
    varied = set(query.searched) | (result.example.keys() - query.domains.keys() - {"config"})
    inputs = {name: value for name, value in result.inputs.items() if name in varied}
    values = {name: value for name, value in result.values.items() if name not in varied}
    if len(result.values) == 1:  # a lone true or false would only repeat the first word
        values = {name: value for name, value in values.items() if not isinstance(value, bool)}

    summary = _figure(result.extreme.value) if result.extreme else "false"
    if inputs:
        summary += f" at {_assignments(inputs)}"
    if result.boundary:
        summary += f"; holds at {_assignments(result.boundary)}"
    if explanation := result.reason or _assignments(values):
        summary += f"; {explanation}"
    return summary


def _coverage_lines(conclusion: Conclusion) -> Iterator[str]:
    query, total = conclusion.query, conclusion.total
    if query.models:
        yield f"models: {listed([short_name(model, query.models) for model in query.models])}"
    elif len(total.families) <= _MAX_FAMILIES_NAMED:
        yield f"families: {', '.join(sorted(total.families))}"
    else:
        yield f"families: {len(total.families)}"
    ranges = [
        f"{name}={low:,}..{high:,}" if low < high else f"{name}={low:,}"
        for name, (low, high) in total.ranges.items()
        if not query.models or name in query.domains
    ]
    if ranges:
        yield f"ranges: {', '.join(ranges)}"


def _assignments(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_figure(value)}" for name, value in values.items())


def _figure(value: object) -> str:
    if type(value) is float and value.is_integer() and abs(value) < 1e18:
        return f"{value:,.0f}"
    if type(value) is float:
        return f"{value:,.1f}" if 1e5 <= abs(value) < 1e18 else f"{value:,.6g}"
    if type(value) is int and abs(value) < 1e300:
        return f"{value:,}"
    if isinstance(value, Mapping):
        return json.dumps(value)
    return show(value)
