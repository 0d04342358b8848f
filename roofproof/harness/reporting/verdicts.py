"""Each subject's verdict, in words and as JSON: what was verified, against what, and what not."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from roofproof.harness.ledger import ANY_OPTIONS, NO_MODEL, PLAIN_ANSWER, Cell, Ledger
from roofproof.harness.reporting.grouping import count_of_laws, grouped, law_names, with_status
from roofproof.harness.running.coverage import Coverage, Hole
from roofproof.harness.running.gate import Gate, SubjectVerdict, explain_gap
from roofproof.harness.running.outcome import Outcome
from roofproof.spec.figures import WITHOUT_AN_ORACLE, Size
from roofproof.text import counted, listed

_MOST_HOLES = 6  # lines, without -v
_MOST_NAMED_MODELS, _MOST_NAMED_PARTS = 3, 4


def verdict_lines(gate: Gate, tolerance: float, *, verbose: bool) -> Iterator[str]:
    for subject in gate.subjects:
        yield _heading(subject, tolerance)
        details = [explain_gap(gap) for gap in gate.gaps if gap.subject == subject.name]
        accepted = [gap for gap in gate.accepted_gaps if gap.subject == subject.name]
        if verbose:
            details += [f"accepted gap {gap.name}: {gap.reason}" for gap in accepted]
        elif accepted:
            details.append(f"accepted gaps: {listed([gap.name for gap in accepted])}")
        in_gaps = {gap.name for gap in gate.gaps + accepted}
        details += _details(subject, in_gaps, verbose)
        yield from (f"  {line}" for line in details)
    if not verbose and any(each.status in ("known", "skipped") for each in gate.outcomes):
        yield "-v lists the ledger, the known failures and the skips."


def _heading(subject: SubjectVerdict, tolerance: float) -> str:
    held = [each for each in subject.outcomes if each.status != "failed" and each.held]
    text = _what_held(held) if held else "no law held"
    if failed := with_status(subject.outcomes, "failed"):
        text = f"{count_of_laws(failed)} failed, and {text}"
    if tolerance and subject.coverage and held:
        text += f", to within {tolerance * 100:g}%"
    if subject.word == "CONSISTENT":
        text += ", but nothing was compared with outside truth"
    return f"{subject.word} {subject.name}: {text}"


def _what_held(outcomes: Sequence[Outcome]) -> str:
    examples = sum(each.held for each in outcomes)
    text = f"{count_of_laws(outcomes)} held on {counted(examples, 'example')}"
    if models := {each.model for each in outcomes if each.model}:
        return f"{text} of {counted(len(models), 'model')}"
    if families := {family for each in outcomes for family in each.families}:
        return f"{text} of {counted(len(families), 'model type')}"
    return text


def _details(subject: SubjectVerdict, in_gaps: set[str], verbose: bool) -> Iterator[str]:
    coverage, outcomes = subject.coverage, subject.outcomes
    if others := _outside_the_contract(outcomes):
        yield f"not judged, as the contract lacks them: {'; '.join(others)}"
    if coverage:
        yield from _calculators_details(coverage, in_gaps, verbose)
    elif sources := _sources_of_truth(outcomes):
        yield f"against: {sources}"
    if largest := _largest_sizes(outcomes):
        sizes = ", ".join(f"{name} {size:,}" for name, size in largest.items())
        is_an_operators = len(largest) > 1 and any(each.remarks.oracle for each in outcomes)
        yield f"largest judged: {sizes}{', each by itself' if is_an_operators else ''}"
    if left_out := list(_left_out(subject)):
        yield f"not verified: {'; '.join(left_out)}"
    if verbose:
        for function, models in _declined_models(coverage).items():
            yield f"DECLINED by {function}: {', '.join(models)}"
        for reason, alike in grouped(_skipped_laws(outcomes), lambda each: each.reason).items():
            yield f"SKIPPED {law_names(alike)}: {reason}"


def _calculators_details(coverage: Coverage, in_gaps: set[str], verbose: bool) -> Iterator[str]:
    ledger = coverage.ledger
    unsaid = [each for each in coverage.holes if not (each.cell.model in in_gaps and each.is_a_gap)]
    holes = [f"{what}: {why}" for what, why in _described_holes(unsaid, verbose)]
    if not verbose and len(holes) > _MOST_HOLES:
        holes[_MOST_HOLES:] = [f"{len(holes) - _MOST_HOLES} more, which -v lists"]
    yield from (f"not judged: {each}" for each in holes)
    if coverage.not_chosen and coverage.verified:
        yield f"not judged: {', '.join(coverage.not_chosen)}: no law that was chosen has an oracle"

    if verbose:
        for function, cells in grouped(coverage.verified, lambda cell: cell.function).items():
            options = [name for name in ledger.signatures[function] if _has_option(cells, name)]
            under = f", under {', '.join(options)}" if options else ""
            yield f"{function}{under}{_on(cells)}: against {_truth(ledger, cells)}"
    elif coverage.verified:
        yield f"against: {_truth(ledger, coverage.verified)}"
    for function, own in grouped(sorted(ledger.conventions), lambda each: each[0]).items():
        yield f"convention of {function}: {'; '.join(convention for _, convention in own)}"

    if verbose:
        yield from (f"no oracle for {what}: {why}" for what, why in _without_an_oracle(coverage))
    elif without := [what for what, _ in _without_an_oracle(coverage, by_reason=False)]:
        yield f"no oracle: {'; '.join(without[:_MOST_NAMED_PARTS])}{_more(without)}"


def _more(parts: Sequence[str]) -> str:
    return f"; and {len(parts) - _MOST_NAMED_PARTS} more" if len(parts) > _MOST_NAMED_PARTS else ""


def _described_holes(holes: Sequence[Hole], verbose: bool) -> Iterator[tuple[str, str]]:
    """Figures and options that lack the same models, for the same reason, share a line."""
    lines = defaultdict[tuple[str, tuple[str, ...], str, bool], list[Cell]](list)
    for own in grouped(holes, lambda each: (each.cell[:3], each.reason)).values():
        cell, models = own[0].cell, tuple(each.cell.model for each in own)
        lines[cell.function, models, own[0].reason, bool(cell.option)].append(cell)
    for (function, models, reason, _), cells in lines.items():
        what = _part(function, [each.figure for each in cells], [each.option for each in cells])
        if models != (NO_MODEL,):
            what += f" on {listed(models, len(models) if verbose else _MOST_NAMED_MODELS)}"
        yield what, reason


def _without_an_oracle(coverage: Coverage, by_reason: bool = True) -> Iterator[tuple[str, str]]:
    ledger = coverage.ledger
    answered = {topic.function for topic, each in ledger.answers.items() if each.answered_configs}
    for function, figures in WITHOUT_AN_ORACLE.items():
        if function in answered:
            yield _part(function, figures, ()), "only a GPU shows it"
    exemptions = grouped(
        sorted(ledger.exemptions),
        lambda each: (
            _part(each.topic.function, each.figures, each.options),
            each.reason if by_reason else "",
        ),
    )
    for (what, reason), own in exemptions.items():
        models = [each.topic.model for each in own if not ledger.answers[each.topic].is_declined]
        if models:
            yield f"{what} on {_some(sorted(set(models)))}", reason


def _part(function: str, figures: Iterable[str], options: Iterable[str]) -> str:
    """Such as "serving_memory's kv_cache under tp and pp"."""
    text = function
    if names := [name.removeprefix("bytes.") for name in dict.fromkeys(figures) if name]:
        text += f"'s {_joined(names)}"
    if names := [name for name in dict.fromkeys(options) if name]:
        text += f" under {_joined(names)}"
    return text


def _joined(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def _some(models: Sequence[str]) -> str:
    return _joined(models) if len(models) <= _MOST_NAMED_MODELS else f"{len(models)} models"


def _on(cells: Sequence[Cell]) -> str:
    models = sorted({cell.model for cell in cells} - {NO_MODEL})
    return f", on {_some(models)}" if models else ""


def _has_option(cells: Sequence[Cell], option: str) -> bool:
    return any(cell.option == option for cell in cells)


def _truth(ledger: Ledger, cells: Sequence[Cell]) -> str:
    oracles, sizes = _oracles_and_sizes(ledger, cells)
    text = ", ".join(name for name in oracles if name != PLAIN_ANSWER)
    hidden, layers, tokens = _largest(sizes)
    reach = [f"width {hidden:,}", counted(layers, "layer")] if hidden else []
    if tokens:
        reach.append(counted(tokens, "token"))
    return f"{text}, up to {_joined(reach)}" if reach else text


def _oracles_and_sizes(ledger: Ledger, cells: Iterable[Cell]) -> tuple[list[str], set[Size]]:
    oracles, sizes = set[str](), set[Size]()
    for cell in cells:
        for oracle, own in ledger.oracles_of(cell).items():
            oracles.add(oracle)
            sizes |= own
    return sorted(oracles, key=str.lower), sizes


def _largest(sizes: set[Size]) -> Size:
    """In each dimension by itself."""
    lengths = [size.tokens for size in sizes if size.tokens]
    return Size(
        max(size.hidden for size in sizes),
        max(size.layers for size in sizes),
        max(lengths, default=None),
    )


def _sources_of_truth(outcomes: Sequence[Outcome]) -> str:
    def source(outcome: Outcome) -> str:
        if outcome.remarks.oracle:
            return outcome.remarks.oracle
        if outcome.remarks.own_oracle:
            return "roofproof's own reference"
        return "the real frameworks" if outcome.authority == "framework" else "published figures"

    held = [e for e in outcomes if e.status != "failed" and e.held and e.has_outside_truth]
    return ", ".join(
        f"{name} ({count_of_laws(own)})" for name, own in grouped(held, source).items()
    )


def _largest_sizes(outcomes: Sequence[Outcome]) -> dict[str, int]:
    """Of a kernel's examples that held against the reference, in each dimension by itself."""
    largest: dict[str, int] = {}
    for each in outcomes:
        for name, size in each.remarks.largest.items():
            largest[name] = max(size, largest.get(name, 0))
    return largest


def _outside_the_contract(outcomes: Sequence[Outcome]) -> list[str]:
    return list(dict.fromkeys(x for each in outcomes for x in each.remarks.outside_the_contract))


def _left_out(subject: SubjectVerdict) -> Iterator[str]:
    outcomes = subject.outcomes
    if known := with_status(outcomes, "known"):
        excused = sum(entry["examples"] for each in known for entry in each.excused)
        yield f"{counted(excused, 'example')} of {count_of_laws(known)} excused"
    by_count = grouped(_declined_models(subject.coverage).items(), lambda each: len(each[1]))
    for count, own in by_count.items():
        models = counted(count, "model" if any(e.model for e in outcomes) else "model type")
        if len(by_count) == 1 and subject.coverage and _are_all(own, subject.coverage):
            yield f"declines {models}"
        else:
            yield f"declines {models} in {listed([function for function, _ in own], 2)}"
    if declined := sum(each.declined for each in outcomes):
        yield f"{counted(declined, 'example')} declined"
    if skipped := _skipped_laws(outcomes):
        yield f"{count_of_laws(skipped)} skipped"


def _are_all(functions: Sequence[object], coverage: Coverage) -> bool:
    return len(functions) >= len(coverage.ledger.signatures.keys() - {"peak_flops"})


def _declined_models(coverage: Coverage | None) -> dict[str, list[str]]:
    """By function, those that it never answered."""
    declined = defaultdict(list)
    for each in coverage.declines if coverage else ():
        if each.share == 1:
            declined[each.topic.function].append(each.topic.model)
    return declined


def _skipped_laws(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """One outcome for each law that was skipped on every model."""
    by_law = grouped(outcomes, lambda each: each.name).values()
    return [own[0] for own in by_law if all(each.status == "skipped" for each in own)]


def verdict_as_json(subject: SubjectVerdict) -> dict[str, Any]:
    entry: dict[str, Any] = {"subject": subject.name, "verdict": subject.word}
    if largest := _largest_sizes(subject.outcomes):
        entry["largest"] = largest
    if coverage := subject.coverage:
        holes = [*_described_holes(coverage.holes, verbose=True)]
        holes += [(name, "no law that was chosen has an oracle") for name in coverage.not_chosen]
        holes += [(x, "the contract lacks it") for x in _outside_the_contract(subject.outcomes)]
        entry |= {
            "ledger": list(_ledger_rows(coverage)),
            "not_judged": [{"name": what, "reason": why} for what, why in holes],
            "no_oracle": [{"name": x, "reason": why} for x, why in _without_an_oracle(coverage)],
            "declined": _declined_models(coverage),
            "conventions": [
                {"function": function, "convention": convention}
                for function, convention in sorted(coverage.ledger.conventions)
            ],
        }
    return entry


def _ledger_rows(coverage: Coverage) -> Iterator[dict[str, Any]]:
    """One for each function, option and model."""
    rows = grouped(sorted(coverage.verified), lambda cell: (cell.function, cell.option, cell.model))
    for (function, option, model), cells in sorted(rows.items()):
        oracles, sizes = _oracles_and_sizes(coverage.ledger, cells)
        yield {
            "function": function,
            "option": None if option == ANY_OPTIONS else option,
            "model": None if model == NO_MODEL else model,
            "figures": [cell.figure for cell in cells if cell.figure],
            "oracles": oracles,
            "largest": _largest(sizes)._asdict(),
            "at_production_size": any(size.is_production for size in sizes),
        }
