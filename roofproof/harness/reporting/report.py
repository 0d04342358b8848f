"""The report of a run: its failures first, and then what was verified and against what."""

import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from roofproof.document import Document, Lines, Notes
from roofproof.harness.options import CheckOptions
from roofproof.harness.running.gate import Gate
from roofproof.harness.running.outcome import STATUSES, Outcome
from roofproof.text import counted, listed

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)

_MOST_REASONS_IN_A_GROUP = 10
_OWN_ORACLE, _NO_AUTHORITY = "own oracle", None
_SOURCES_OF_TRUTH = {
    "framework": "the real frameworks",
    "published": "published figures",
    _OWN_ORACLE: "roofproof's own reference",
    "mathematics": "mathematics",
    "convention": "roofproof's conventions",
    _NO_AUTHORITY: "your own laws",
}


def report(gate: Gate, options: CheckOptions, *, verbose: bool) -> Document:
    """It holds no time, so the same verdict gives the same report."""
    paragraphs = [list(_explain_group(group, options)) for group in _by_cause(gate.outcomes)]
    paragraphs.append(overview(gate, verbose=verbose))
    sections = [Lines([*lines, ""]) for lines in paragraphs]
    sections.append(Lines([_last_word(gate, options)]))
    return Document(f"roofproof: {'passed' if gate.is_green else 'failed'}", sections)


def overview(gate: Gate, *, verbose: bool) -> list[str]:
    """The report without the failed laws, which pytest shows in its own way."""
    paragraphs = [
        [f"FAILED: {problem}" for problem in gate.problems],
        list(_coverage(gate.outcomes, verbose)),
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
        "problems": gate.problems,
        "warnings": gate.warnings,
        "notes": gate.notes + gate.warnings + gate.problems,
        "seed": options.seed,
    }


def _last_word(gate: Gate, options: CheckOptions) -> str:
    if options.write_known and gate.is_green:  # a replay would warn of each placeholder
        file = options.write_known
        return f"Next, edit {file}, and check with --known-failures {shlex.quote(file)}."
    verdict = "passes" if gate.is_green else "fails"
    return f"The check {verdict}. To replay: {options.replay_command()}"


def _replay(outcome: Outcome, options: CheckOptions) -> str:
    return options.for_one_trial(outcome.name, outcome.model).replay_command()


# Failures.


def _by_cause(outcomes: Sequence[Outcome]) -> list[list[Outcome]]:
    """Groups the failures that raised the same error, or else that met the same config."""

    def cause(outcome: Outcome) -> tuple[str, str | None]:
        if outcome.remarks.raised:
            return outcome.subject, outcome.remarks.raised
        if config := (outcome.counterexample or {}).get("config"):
            return outcome.subject, json.dumps(config, sort_keys=True, default=repr)
        return outcome.subject, outcome.reason

    return list(_grouped(_with_status(outcomes, "failed"), cause).values())


def _explain_group(group: list[Outcome], options: CheckOptions) -> Iterator[str]:
    first, *others = group
    yield from explain_failure(first)
    yield f"  replay: {_replay(first, options)}"
    if first.remarks.raised:  # the cause has been given, whichever function met it
        by_reason = [others] if others else []
    else:
        by_reason = list(_grouped(others, lambda each: each.reason).values())
    for alike in by_reason[:_MOST_REASONS_IN_A_GROUP]:
        line = f"  also FAILED {_names(alike)}"
        if models := {str(each.model) for each in alike if each.model != first.model}:
            line += f" on {listed(sorted(models))}"
        if alike[0].reason != first.reason and not first.remarks.raised:
            line += f": {alike[0].reason}"
        yield line
    if rest := [each for alike in by_reason[_MOST_REASONS_IN_A_GROUP:] for each in alike]:
        yield f"  also FAILED {_names(rest)}"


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


# What was verified.


def _coverage(outcomes: Sequence[Outcome], verbose: bool) -> Iterator[str]:
    has_more_to_say = False
    for subject, own in _grouped(outcomes, lambda each: each.subject).items():
        verified = [each for each in own if each.status != "failed" and each.held]
        if verified:
            word = "PARTLY VERIFIED" if _with_status(own, "failed") else "VERIFIED"
            yield f"{word} {subject}: {_what_held(verified)}"
            yield f"  against: {_sources_of_truth(verified)}"
        else:
            yield f"NOT VERIFIED {subject}: no law held"
        if gaps := list(_gaps(own)):
            yield f"  not verified: {'; '.join(gaps)}"
        if verbose:
            yield from _declined_and_skipped(own)
        elif _skipped_laws(own) or _with_status(own, "known"):
            has_more_to_say = True
    if has_more_to_say:
        yield "-v lists the known failures and the skips."


def _what_held(outcomes: Sequence[Outcome]) -> str:
    examples = sum(each.held for each in outcomes)
    text = f"{_count_of_laws(outcomes)} held on {counted(examples, 'example')}"
    if models := {each.model for each in outcomes if each.model}:
        return f"{text} of {counted(len(models), 'model')}"
    if families := {family for each in outcomes for family in each.families}:
        return f"{text} of {counted(len(families), 'model type')}"
    return text


def _sources_of_truth(outcomes: Sequence[Outcome]) -> str:
    by_source = _grouped(
        outcomes, lambda each: _OWN_ORACLE if each.remarks.own_oracle else each.authority
    )
    return ", ".join(
        f"{name} ({_count_of_laws(by_source[source])})"
        for source, name in _SOURCES_OF_TRUTH.items()
        if source in by_source
    )


def _gaps(outcomes: Sequence[Outcome]) -> Iterator[str]:
    if failed := _with_status(outcomes, "failed"):
        yield f"{_count_of_laws(failed)} failed"
    if known := _with_status(outcomes, "known"):
        excused = sum(entry["examples"] for each in known for entry in each.excused)
        yield f"{counted(excused, 'example')} of {_count_of_laws(known)} excused"
    if families := _declined_families(outcomes):
        yield f"declines {counted(len(families), 'model type')}"
    if declined := sum(each.declined for each in outcomes):
        yield f"{counted(declined, 'example')} declined"
    if skipped := _skipped_laws(outcomes):
        yield f"{_count_of_laws(skipped)} skipped"


def _declined_and_skipped(outcomes: Sequence[Outcome]) -> Iterator[str]:
    if families := _declined_families(outcomes):
        yield f"  DECLINED {', '.join(families)}"
    for reason, alike in _grouped(_skipped_laws(outcomes), lambda each: each.reason).items():
        yield f"  SKIPPED {_names(alike)}: {reason}"


def _declined_families(outcomes: Sequence[Outcome]) -> list[str]:
    """Those on which no law held."""
    held = {family for each in outcomes for family in each.families}
    return sorted({name for each in outcomes for name in each.remarks.declined_families} - held)


def _skipped_laws(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """One outcome for each law that was skipped on every model."""
    by_law = _grouped(outcomes, lambda each: each.name).values()
    return [own[0] for own in by_law if all(each.status == "skipped" for each in own)]


def _known_failures(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """What each entry excused. An entry that excuses several laws is explained once."""
    explained: set[tuple[str, str, str]] = set()
    by_law = _grouped(_with_status(outcomes, "known"), lambda each: (each.name, each.subject))
    for (name, subject), own in by_law.items():
        held = counted(sum(each.held for each in own), "example")
        yield f"KNOWN {name} [{subject}], which held on {held}"
        entries = [entry for each in own for entry in each.excused]
        if not entries:
            yield f"  {own[0].reason}"
        excused_above = 0
        for (reason, scope), uses in _grouped(entries, lambda e: (e["reason"], e["scope"])).items():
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


def _with_status(outcomes: Iterable[Outcome], status: str) -> list[Outcome]:
    return [each for each in outcomes if each.status == status]


def _count_of_laws(outcomes: Iterable[Outcome]) -> str:
    return counted(len({each.name for each in outcomes}), "law")


def _names(outcomes: Iterable[Outcome]) -> str:
    return ", ".join(dict.fromkeys(each.name for each in outcomes))


def _grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
