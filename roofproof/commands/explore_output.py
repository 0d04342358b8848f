"""What `explore` prints."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from roofproof.exploring.finding import Finding
from roofproof.exploring.notes import covered, short_name
from roofproof.exploring.verdict import Result, Verdict
from roofproof.spec.arguments import show
from roofproof.text import counted

_MOST_ROWS_THAT_HOLD = 12  # more would bury those that do not


def as_document(verdict: Verdict) -> dict[str, Any]:
    total, shown = verdict.total, verdict.shown.finding if verdict.shown else Finding()
    refuted_by = (each.case.model for each in verdict.refuted if each.case.model is not None)
    return {
        **_entries(shown),
        **{"holds": verdict.holds, "examples": total.examples, "passed_over": total.passed_over},
        "refuted_by": [*dict.fromkeys(refuted_by)],
        "doubts": verdict.doubts,
        "unreached": verdict.unreached,
        "covered": {
            "families": sorted(total.families),
            "declined": sorted(total.declined),
            "untried": sorted(total.untried),
            "ranges": total.ranges,
        },
        "cases": [
            {"model": case.model, "set": case.listed, **_entries(found)}
            | {"holds": verdict.holds_in(found), "doubt": None if found.example else found.doubt}
            for case, found in verdict.results
        ],
    }


def _entries(found: Finding) -> dict[str, Any]:
    keys = ("examples", "passed_over", "counterexample", "values", "reason", "boundary")
    extreme = found.extreme and found.extreme._asdict()
    return {"holds": None, **{key: getattr(found, key) for key in keys}, "extreme": extreme}


def lines(verdict: Verdict) -> Iterator[str]:
    yield _headline(verdict)
    details = [*verdict.doubts]
    if len(verdict.results) > 1:
        details += _rows(verdict)
    elif verdict.shown:
        details += _details(verdict, verdict.shown.finding)
    if not verdict.refuted:
        details += covered(verdict)
    yield from (f"  {line}" for line in details if line)


def _headline(verdict: Verdict) -> str:
    query, examples, cases = verdict.query, verdict.total.examples, len(verdict.results)
    claim = query.claim.text if query.claim else f"{query.worst} agrees with its oracle"
    judged = counted(examples, "example")
    if query.objective:
        claim = query.objective.text + f", where {claim}" * bool(query.claim)
    kind = "cases" if query.lists or not query.models else "models"
    if verdict.refuted:
        return f"REFUTED{f' for {len(verdict.refuted)} of {cases} {kind}' * (cases > 1)}: {claim}"
    if verdict.holds is None:
        return f"INCONCLUSIVE after {judged}: {claim}"
    if not query.objective:
        share = f", for {cases - len(verdict.undecided)} of {cases} {kind}"
        return f"HOLDS on {judged}{share * bool(verdict.undecided)}: {claim}"
    if not (verdict.shown and (extreme := verdict.shown.finding.extreme)):
        return f"NONE of {judged} has the claim true: {claim}"
    return f"{'LARGEST' if query.sign > 0 else 'SMALLEST'} is {_figure(extreme.value)}: {claim}"


def _details(verdict: Verdict, found: Finding) -> Iterator[str]:
    workload = dict(found.example or {})
    config = workload.pop("config")
    yield _listed(workload)
    yield found.reason or _listed(found.values)
    yield from (f"it holds at {_listed({name: value})}" for name, value in found.boundary.items())
    if not verdict.query.models:
        yield f"config={json.dumps(config)}"


def _rows(verdict: Verdict) -> Iterator[str]:
    """One per case. Where many hold, those are only counted."""
    results = [*verdict.results]
    holding = [r for r in results if verdict.holds_in(r.finding) and not r.finding.extreme]
    if len(holding) > _MOST_ROWS_THAT_HOLD:
        others = (r for r in results if r.finding.extreme or not verdict.holds_in(r.finding))
        results = sorted(others, key=lambda each: verdict.holds_in(each.finding) is None)
    width = max((len(_label(verdict, each)) for each in results), default=0)
    for each in results:
        yield f"{_label(verdict, each):{width}}  {_row(verdict, each)}"
        if each.finding.example and not verdict.query.models:
            yield f"  config={json.dumps(each.finding.example['config'])}"
    if len(holding) > _MOST_ROWS_THAT_HOLD:
        yield f"it holds for {'the other' if results else 'all'} {len(holding)}"


def _label(verdict: Verdict, result: Result) -> str:
    (model, listed), models = result.case, verdict.query.models
    name = short_name(model, models) if model is not None and len(models) > 1 else ""
    return ", ".join(filter(None, (name, _listed(listed))))


def _row(verdict: Verdict, result: Result) -> str:
    found, query = result.finding, verdict.query
    if not found.example:
        holds = verdict.holds_in(found)
        return "holds" if holds else f"not judged: {found.doubt}" if holds is None else "none"
    shown = {*query.searched, *(found.example.keys() - query.domains.keys() - {"config"})}
    place = _listed({k: v for k, v in found.place.items() if k in shown})
    values = {k: v for k, v in found.values.items() if k not in shown and _is_telling(v, found)}
    figure = _figure(found.extreme.value) if found.extreme else "false"
    parts = (
        figure + f" at {place}" * bool(place),
        f"holds at {_listed(found.boundary)}" * bool(found.boundary),
        found.reason or _listed(values),
    )
    return "; ".join(filter(None, parts))


def _is_telling(value: object, found: Finding) -> bool:
    """A lone true or false only repeats the verdict."""
    return not isinstance(value, bool) or len(found.values) > 1


def _listed(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_figure(value)}" for name, value in values.items())


def _figure(value: object) -> str:
    if type(value) is float and value.is_integer() and abs(value) < 1e18:
        return f"{value:,.0f}"
    if type(value) is float:
        return f"{value:,.1f}" if 1e5 <= abs(value) < 1e18 else f"{value:,.6g}"
    if isinstance(value, Mapping):
        return json.dumps(value)
    return f"{value:,}" if type(value) is int and abs(value) < 1e300 else show(value)
