"""Outcomes in words and as JSON."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from roofproof.properties.harness.outcome import STATUSES, Outcome


def explain_failure(outcome: Outcome, replay: str | None = None) -> Iterator[str]:
    yield f"FAILED {outcome.name}: {outcome.statement}"
    yield f"  {outcome.reason}"
    yield f"  subject: {_subject(outcome)}"
    if outcome.counterexample:
        # The config is the longest, so it goes last; a given model's is the user's own.
        shown = dict(outcome.counterexample)
        config = shown.pop("config", None)
        shown |= {"config": config} if config and not outcome.model else {}
        if shown:
            yield "  " + ", ".join(
                f"{name}={json.dumps(value, default=repr)}" for name, value in shown.items()
            )
    if outcome.saved:
        yield f"  saved:  {outcome.saved}"
    if replay:
        yield f"  replay: {replay}"


def explain_rest(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """Names every law that was skipped or is known to fail, under its reason."""
    for status in ("known", "skipped"):
        laws = defaultdict(list)
        for outcome in outcomes:
            if outcome.status == status:
                laws[_subject(outcome), outcome.reason].append(outcome.name)
        for (subject, reason), names in laws.items():
            yield f"{status.upper()} {', '.join(names)} [{subject}]"
            yield f"  {reason}"


def tally(outcomes: Sequence[Outcome]) -> dict[str, int]:
    counts = Counter(outcome.status for outcome in outcomes)
    return {status: counts[status] for status in STATUSES}


def summarize(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """A line for each subject."""
    by_subject = defaultdict(list)
    for outcome in outcomes:
        by_subject[_subject(outcome)].append(outcome)
    width = max(map(len, by_subject), default=0)
    for subject, own in sorted(by_subject.items()):
        counts = ", ".join(f"{number} {status}" for status, number in tally(own).items() if number)
        examples, declined = sum(o.examples for o in own), sum(o.declined for o in own)
        declines = f", {declined:,} declined" if declined else ""
        yield f"{subject:{width}}  {counts} ({examples:,} examples{declines})"


def as_json(outcome: Outcome) -> dict[str, Any]:
    fields = vars(outcome).items()
    return {key: value for key, value in fields if value is not None and key != "warnings"}


def notes(outcomes: Sequence[Outcome]) -> list[str]:
    warnings = dict.fromkeys(warning for outcome in outcomes for warning in outcome.warnings)
    is_empty = not is_green(outcomes) and not tally(outcomes)["failed"]
    return [*warnings, *["Nothing was exercised, so the check fails."] * is_empty]


def is_green(outcomes: Sequence[Outcome]) -> bool:
    return not tally(outcomes)["failed"] and any(outcome.examples for outcome in outcomes)


def _subject(outcome: Outcome) -> str:
    return f"{outcome.subject} on {outcome.model}" if outcome.model else outcome.subject
