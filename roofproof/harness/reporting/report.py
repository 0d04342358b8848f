"""The report of a run: its failures, if it has any, and then the verdict on each subject."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from roofproof.document import Document, Lines, Notes
from roofproof.harness.known.accepted_gaps import Gap
from roofproof.harness.options import CheckOptions
from roofproof.harness.reporting.grouping import grouped, law_names, with_status
from roofproof.harness.reporting.verdicts import verdict_as_json, verdict_lines
from roofproof.harness.running.gate import Gate
from roofproof.harness.running.outcome import STATUSES, Outcome
from roofproof.text import counted, listed

_MOST_REASONS_IN_A_GROUP = 10


def report(gate: Gate, options: CheckOptions, *, verbose: bool) -> Document:
    """It holds no time, so the same verdict gives the same report."""
    groups = _by_cause(gate.outcomes, verbose)
    paragraphs = [list(_explain_group(group, options)) for group in groups]
    paragraphs.append(overview(gate, options, verbose=verbose))
    sections = [Lines([*lines, ""]) for lines in paragraphs]
    sections.append(Lines([_last_word(gate, options)]))
    return Document(f"roofproof: {'passed' if gate.is_green else 'failed'}", sections)


def overview(gate: Gate, options: CheckOptions, *, verbose: bool) -> list[str]:
    """The report without the failed laws, which pytest shows in its own way."""
    paragraphs = [
        [f"FAILED: {problem}" for problem in gate.problems],
        list(verdict_lines(gate, options.tolerance, verbose=verbose)),
        list(_known_failures(gate.outcomes)) if verbose else [],
        Notes(gate.notes).lines + [f"Warning: {warning}" for warning in gate.warnings],
    ]
    lines: list[str] = []
    for paragraph in filter(None, paragraphs):
        lines += ["", *paragraph]
    return lines[1:]


def totals(outcomes: Sequence[Outcome]) -> str:
    return ", ".join(f"{number} {status}" for status, number in tally(outcomes).items())


def tally(outcomes: Sequence[Outcome]) -> dict[str, int]:
    counts = Counter(outcome.status for outcome in outcomes)
    return {status: counts[status] for status in STATUSES}


def as_json(gate: Gate, options: CheckOptions) -> dict[str, Any]:
    laws = []
    for outcome in gate.outcomes:
        entry = {key: value for key, value in vars(outcome).items() if value is not None}
        del entry["remarks"]
        if outcome.status == "failed":
            entry["replay"] = _replay(outcome, options)
        laws.append(entry)
    return {
        "laws": laws,
        "summary": tally(gate.outcomes),
        "green": gate.is_green,
        "subjects": list(map(verdict_as_json, gate.subjects)),
        "gaps": list(map(_gap_as_json, gate.gaps)),
        "accepted_gaps": list(map(_gap_as_json, gate.accepted_gaps)),
        "problems": gate.objections,
        "warnings": gate.warnings,
        "notes": gate.notes + gate.warnings + gate.objections,
        "seed": options.seed,
    }


def _gap_as_json(gap: Gap) -> dict[str, Any]:
    return {
        "name": gap.name,
        "reason": gap.reason,
        "subject": gap.subject,
        "functions": list(gap.functions),
    }


def _last_word(gate: Gate, options: CheckOptions) -> str:
    if options.write_known and gate.is_green:  # a replay would warn of each placeholder
        file = options.write_known
        return f"Next, edit {file}, and check with --known-failures {shlex.quote(file)}."
    verdict = "passes" if gate.is_green else "fails"
    return f"The check {verdict}. To replay: {options.replay_command()}"


def _replay(outcome: Outcome, options: CheckOptions) -> str:
    models = (outcome.model,) if outcome.model else ()
    if outcome.remarks.is_a_kernels and "attention" in options.subjects:
        return options.for_one_trial(outcome.name, options.models).replay_command()
    return options.for_one_trial(outcome.name, models).replay_command()


def _by_cause(outcomes: Sequence[Outcome], verbose: bool) -> list[list[Outcome]]:
    """Groups the failures that raised the same error, or else that met the same config.

    One bug in a kernel fails many laws, each on an input of its own, so those form one group.
    """

    def cause(outcome: Outcome) -> tuple[str, str | None]:
        if outcome.remarks.raised:
            return outcome.subject, outcome.remarks.raised
        if config := (outcome.counterexample or {}).get("config"):
            return outcome.subject, json.dumps(config, sort_keys=True, default=repr)
        if outcome.remarks.is_a_kernels and outcome.blame == "subject" and not verbose:
            return outcome.subject, None
        return outcome.subject, outcome.reason

    return list(grouped(with_status(outcomes, "failed"), cause).values())


def _explain_group(group: list[Outcome], options: CheckOptions) -> Iterator[str]:
    first, *others = group
    yield from explain_failure(first)
    yield f"  replay: {_replay(first, options)}"
    if first.remarks.raised:  # the cause has been given, whichever function met it
        by_reason = [others] if others else []
    else:
        by_reason = list(grouped(others, lambda each: each.reason).values())
    for alike in by_reason[:_MOST_REASONS_IN_A_GROUP]:
        line = f"  also FAILED {law_names(alike)}"
        if models := {str(each.model) for each in alike if each.model != first.model}:
            line += f" on {listed(sorted(models))}"
        if alike[0].reason != first.reason and not first.remarks.raised:
            line += f": {alike[0].reason}"
        yield line
    if rest := [each for alike in by_reason[_MOST_REASONS_IN_A_GROUP:] for each in alike]:
        yield f"  also FAILED {law_names(rest)}"
    if first.remarks.is_a_kernels and any(each.reason != first.reason for each in others):
        yield "  These may have other causes. -v gives each law's own input."


def explain_failure(outcome: Outcome) -> Iterator[str]:
    yield f"FAILED {outcome.name}: {outcome.statement}"
    yield f"  {outcome.reason}"
    if outcome.remarks.first_found:
        yield f"  before shrinking: {outcome.remarks.first_found}"
    if outcome.model:
        yield f"  subject: {outcome.subject} on {outcome.model}"
    else:
        yield f"  subject: {outcome.subject}"
    arguments = dict(outcome.counterexample or {})
    arguments.pop("row", None)  # its `entry` names it
    config = arguments.pop("config", None)
    if config and not outcome.model:
        arguments["config"] = config  # last, since it is the longest
    if arguments:
        shown = [f"{name}={json.dumps(value, default=repr)}" for name, value in arguments.items()]
        yield "  " + ", ".join(shown)
    if outcome.saved:
        yield f"  saved:  {outcome.saved}"


def _known_failures(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """What each entry excused. An entry that excuses several laws is explained once."""
    explained: set[tuple[str, str, str]] = set()
    by_law = grouped(with_status(outcomes, "known"), lambda each: (each.name, each.subject))
    for (name, subject), own in by_law.items():
        held = counted(sum(each.held for each in own), "example")
        yield f"KNOWN {name} [{subject}], which held on {held}"
        entries = [entry for each in own for entry in each.excused]
        if not entries:
            yield f"  {own[0].reason}"
        excused_above = 0
        for (reason, scope), uses in grouped(entries, lambda e: (e["reason"], e["scope"])).items():
            examples = sum(each["examples"] for each in uses)
            if scope and (subject, reason, scope) in explained:
                excused_above += examples
                continue
            explained.add((subject, reason, scope))
            where = f" ({scope})" if scope else ""
            yield f"  {reason}"
            yield f"    excused {counted(examples, 'example')}{where}, such as: {uses[0]['first']}"
        if excused_above:
            yield f"  Entries above excused {counted(excused_above, 'example')}."
