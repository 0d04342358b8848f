"""A run in words and as JSON."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from roofproof.harness.running.gate import Gate
from roofproof.harness.running.outcome import STATUSES, Outcome
from roofproof.text import counted, listed

Replay = Callable[[Outcome | None], str]
"""The command that runs one outcome's trial again, or with None the whole run."""
_MOST_IN_A_GROUP = 10


def explain_run(gate: Gate, replay: Replay) -> Iterator[str]:
    """What was verified and what was not, and then why."""
    yield from coverage(gate.outcomes)
    remarks = [
        *(f"Note: {note}" for note in gate.notes),
        *(f"Warning: {warning}" for warning in gate.warnings),
        *(f"FAILED: {problem}" for problem in gate.problems),
    ]
    for section in map(
        list, (explain_known(gate.outcomes), explain_failures(gate.outcomes, replay), remarks)
    ):
        yield from ["", *section] if section else ()


def explain_failures(outcomes: Sequence[Outcome], replay: Replay) -> Iterator[str]:
    for number, group in enumerate(_by_cause(outcomes)):
        yield from [""] * bool(number)
        yield from _explain_group(group, replay)


def coverage(outcomes: Sequence[Outcome]) -> Iterator[str]:
    for subject, own in _grouped(outcomes, lambda each: each.subject).items():
        sound = [each for each in own if each.status != "failed" and each.held]
        if sound:
            models = {each.model for each in sound if each.model}
            types = {family for each in sound for family in each.families}
            of = counted(len(models), "model") if models else counted(len(types), "model type")
            held = counted(sum(each.held for each in sound), "example")
            laws = counted(len({each.name for each in sound}), "law")
            partly = "PARTLY " * any(each.status == "failed" for each in own)
            yield f"{partly}VERIFIED {subject}: {laws} held on {held}" + f" of {of}" * bool(types)
        else:
            yield f"NOT VERIFIED {subject}: no law held"
        if gaps := [*_gaps(own)]:
            yield f"  not verified: {'; '.join(gaps)}"
        yield from _skips(own)


def _gaps(outcomes: Sequence[Outcome]) -> Iterator[str]:
    if failed := {each.name for each in outcomes if each.status == "failed"}:
        yield f"{counted(len(failed), 'law')} failed"
    if known := [each for each in outcomes if each.status == "known"]:
        excused = sum(entry["examples"] for each in known for entry in each.excused)
        laws = counted(len({each.name for each in known}), "law")
        yield f"{counted(excused, 'example')} of {laws} excused"
    if declined := sum(each.declined for each in outcomes):
        held = {family for each in outcomes for family in each.families}
        never = sorted({name for e in outcomes for name in e.remarks.declined_families} - held)
        yield f"{counted(declined, 'example')} declined" + (
            f", with all of {listed(never, 4)}" if never else ""
        )


def _skips(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """One line for what the subject lacks, and one for the laws that had nothing to judge."""
    ran = {each.name for each in outcomes if each.status != "skipped"}
    skipped = {e.name: e for e in outcomes if e.status == "skipped" and e.name not in ran}.values()
    if lacking := [each for each in skipped if each.remarks.lacks]:
        prefix = f"{lacking[0].subject} has no "
        reasons = dict.fromkeys(each.reason or "" for each in lacking)
        missing = [reason.removeprefix(prefix) for reason in reasons if reason.startswith(prefix)]
        others = [reason for reason in reasons if not reason.startswith(prefix)]
        why = "; ".join([prefix + ", ".join(missing)] * bool(missing) + others)
        names = listed([e.name for e in lacking]) if len(lacking) < 4 else f"{len(lacking)} laws"
        yield f"  SKIPPED {names}: {why}"
    by_reason = _grouped((e for e in skipped if not e.remarks.lacks), lambda each: each.reason)
    if by_reason:
        parts = (f"{listed([e.name for e in own])} ({why})" for why, own in by_reason.items())
        yield f"  SKIPPED {'; '.join(parts)}"


def explain_known(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """What each entry excused."""
    known, shown = (each for each in outcomes if each.status == "known"), set[object]()
    for (name, subject), own in _grouped(known, lambda each: (each.name, each.subject)).items():
        held = counted(sum(each.held for each in own), "example")
        yield f"KNOWN {name} [{subject}], which held on {held}"
        entries = _grouped(
            (x for each in own for x in each.excused), lambda x: (x["reason"], x["scope"])
        )
        again = [key for key in entries if (subject, *key) in shown and key[1]]
        for (reason, scope), excused in entries.items():
            if (reason, scope) in again:
                continue
            shown.add((subject, reason, scope))
            examples = counted(sum(each["examples"] for each in excused), "example")
            yield f"  {reason}"
            yield f"    excused {examples}{scope and f' ({scope})'}, such as: {excused[0]['first']}"
        if again:
            more = sum(each["examples"] for key in again for each in entries[key])
            yield f"  Entries above excused {counted(more, 'example')}."
        if not entries:
            yield f"  {own[0].reason}"


def _by_cause(outcomes: Sequence[Outcome]) -> list[list[Outcome]]:
    """The failures that raised the same error, or else that met the same config."""

    def cause(outcome: Outcome) -> object:
        _, raised, error = (outcome.reason or "").partition(" raised ")
        config = (outcome.counterexample or {}).get("config")
        same = error if raised else json.dumps(config, sort_keys=True) if config else outcome.reason
        return outcome.subject, same

    return [*_grouped((each for each in outcomes if each.status == "failed"), cause).values()]


def _explain_group(group: list[Outcome], replay: Replay) -> Iterator[str]:
    first, *others = group
    yield from explain_failure(first, replay(first))
    alike = _grouped(others, lambda each: each.reason)
    for reason, own in [*alike.items()][:_MOST_IN_A_GROUP]:
        names = ", ".join(dict.fromkeys(each.name for each in own))
        on = {each.model for each in own} - {first.model}
        names += f" on {listed(sorted(map(str, on)))}" if on else ""
        yield f"  also FAILED {names}" + ("" if reason == first.reason else f": {reason}")
    if rest := [each.name for own in [*alike.values()][_MOST_IN_A_GROUP:] for each in own]:
        yield f"  also FAILED {', '.join(dict.fromkeys(rest))}"


def explain_failure(outcome: Outcome, replay: str | None = None) -> Iterator[str]:
    yield f"FAILED {outcome.name}: {outcome.statement}"
    yield f"  {outcome.reason}"
    yield f"  subject: {_subject(outcome)}"
    if outcome.counterexample:
        # The config is the longest, so it goes last; a given model's is the user's own.
        shown = dict(outcome.counterexample)
        config = shown.pop("config", None)
        shown.pop("row", None)  # `entry` names it
        shown |= {"config": config} if config and not outcome.model else {}
        if shown:
            yield "  " + ", ".join(
                f"{name}={json.dumps(value, default=repr)}" for name, value in shown.items()
            )
    if outcome.saved:
        yield f"  saved:  {outcome.saved}"
    if replay:
        yield f"  replay: {replay}"


def tally(outcomes: Sequence[Outcome]) -> dict[str, int]:
    counts = Counter(outcome.status for outcome in outcomes)
    return {status: counts[status] for status in STATUSES}


def totals(outcomes: Sequence[Outcome]) -> str:
    return ", ".join(f"{number} {status}" for status, number in tally(outcomes).items())


def as_json(gate: Gate, replay: Replay) -> dict[str, Any]:
    def entry(outcome: Outcome) -> dict[str, Any]:
        fields = {k: v for k, v in vars(outcome).items() if v is not None and k != "remarks"}
        return fields | ({"replay": replay(outcome)} if outcome.status == "failed" else {})

    return {
        "laws": [*map(entry, gate.outcomes)],
        "summary": tally(gate.outcomes),
        "green": gate.is_green,
        "problems": gate.problems,
        "warnings": gate.warnings,
        "notes": [*gate.notes, *gate.warnings, *gate.problems],
    }


def _grouped(items: Iterable[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _subject(outcome: Outcome) -> str:
    return f"{outcome.subject} on {outcome.model}" if outcome.model else outcome.subject
