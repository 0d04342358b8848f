"""A verdict in words, for the terminal and for `--summary`, and as JSON."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from roofproof.document import Document, Lines, Notes, Section, Table
from roofproof.sanitizer.findings import Finding
from roofproof.sanitizing.records import Record
from roofproof.sanitizing.sources import place_of, source_of
from roofproof.sanitizing.verdict import Report, Verdict
from roofproof.text import counted, listed

_FEW = 12  # of each list, without -v


def explained(report: Report, *, verbose: bool = False) -> list[str]:
    """Its first line is a heading."""
    tests = list(report.tests)
    return [
        f"{report.kind} in {listed(report.kernels)}",
        f"  {place_of(report.first)}: {source_of(report.first)}",
        *dict.fromkeys(
            f"  {message_of(each)}" for each in report.findings[: None if verbose else 3]
        ),
        *([f"  reached by {listed(tests, len(tests) if verbose else 3)}"] if tests else []),
    ]


def message_of(finding: Finding) -> str:
    if finding.autotune_config:
        return f"{finding.message} (autotune config {finding.autotune_config})"
    return finding.message


def report(verdict: Verdict, *, verbose: bool) -> Document:
    """What matters most comes last, where a log ends."""
    most = None if verbose else _FEW
    kernels = [
        [name, f"{launches:,}", f"{verdict.sampled_launches[name]:,}"]
        for name, launches in sorted(verdict.launches.items())
    ]
    sections: list[Section] = []
    if verbose:
        sections.append(Table("Kernels watched", ["kernel", "launches", "sampled"], kernels))
        in_full = [test for test in verdict.with_status("passed", "xfailed") if test.launches]
        sections.append(_listing("Run in full", [test.name for test in in_full], most))
        sections.append(_tests("Skipped by the suite", verdict.with_status("skipped"), most))
    elif kernels:
        sections.append(Lines([f"Kernels watched: {listed(sorted(verdict.launches), _FEW)}", ""]))
    # Those with more to say, such as where they ended early, come first.
    sampled = sorted(verdict.with_status("sampled"), key=lambda test: ";" not in test.reason)
    accepted = [test for test in verdict.with_status("not run") if test not in verdict.gaps]
    sections += [
        _tests("Sampled, so their own assertions are void", sampled, most),
        _listing("Notes", [_in_one_line(each) for each in verdict.notes], most),
        _listing("Known failures", [_known(each) for each in verdict.known], most),
        _tests("Accepted gaps", accepted, most),
        _tests("Failed tests", verdict.with_status("failed"), most),
        _tests("GAPS: these could not be run", verdict.gaps, most),
    ]
    for fault in verdict.faults:
        heading, *details = explained(fault, verbose=verbose)
        sections.append(Lines([f"FOUND {heading}", *details, ""]))
    sections += [Notes(verdict.remarks), Lines([*verdict.problems, *_totals(verdict)])]
    return Document(f"roofproof sanitize: {verdict.word.lower()}", sections)


def _listing(title: str, items: Sequence[str], most: int | None) -> Lines:
    if not items:
        return Lines([])
    lines = [f"{title}:", *(f"  {item}" for item in items[:most])]
    if most and len(items) > most:
        lines.append(f"  and {len(items) - most:,} more, which -v lists")
    return Lines([*lines, ""])


def _tests(title: str, tests: Sequence[Record], most: int | None) -> Lines:
    return _listing(title, [f"{test.name}: {test.reason}" for test in tests], most)


def _in_one_line(note: Report) -> str:
    first = min(note.findings, key=lambda each: each.wraps_past or 0)
    others = sorted({f"`{each.tensor}`" for each in note.findings if each.tensor != first.tensor})
    likewise = f"; likewise {listed(others)}" if others else ""
    return f"{place_of(first)}: {note.kind} in {first.kernel}: {message_of(first)}{likewise}"


def _known(known: Report) -> str:
    return f"{place_of(known.first)}: {known.kind} in {listed(known.kernels)}: {known.excuse}"


def _totals(verdict: Verdict) -> list[str]:
    ended = verdict.with_status("passed", "failed", "xfailed")
    ran = [test for test in ended if not test.sampled_launches]
    tests = {
        "run in full": sum(bool(test.launches) for test in ran),
        "sampled": len(verdict.with_status("sampled")) + len(ended) - len(ran),
        "could not be run": len(verdict.with_status("not run")),
        "launched no kernel": sum(not test.launches for test in ran),
        "skipped by the suite": len(verdict.with_status("skipped")),
        "did not finish": len(verdict.with_status("unfinished")),
    }
    parts = [f"{number:,} {what}" for what, number in tests.items() if number]
    found = [counted(len(verdict.faults), "finding")]
    for number, noun in (
        (len(verdict.known), "known failure"),
        (len(verdict.gaps), "gap"),
        (len(verdict.notes), "note"),
    ):
        if number:
            found.append(counted(number, noun))
    launches = verdict.launches.total()
    watched = f"{launches:,} launch{'' if launches == 1 else 'es'}"
    return [
        f"{counted(len(verdict.tests), 'test')}: {', '.join(parts) or 'none ran'}",
        f"{verdict.word}: {', '.join(found)} in {watched} of "
        f"{counted(len(verdict.launches), 'kernel')}",
    ]


def verdict_as_json(verdict: Verdict) -> dict[str, Any]:
    return {
        "verdict": verdict.word,
        "findings": [_report_as_json(each) for each in verdict.faults],
        "known": [_report_as_json(each) | {"reason": each.excuse} for each in verdict.known],
        "notes": [_report_as_json(each) for each in verdict.notes],
        "gaps": [{"name": test.name, "reason": test.reason} for test in verdict.gaps],
        "problems": verdict.problems,
        "kernels": {
            name: {"launches": launches, "sampled": verdict.sampled_launches[name]}
            for name, launches in sorted(verdict.launches.items())
        },
        "tests": [
            {
                "name": test.name,
                "status": test.status,
                "reason": test.reason,
                "launches": sum(test.launches.values()),
                "cpu_seconds": test.cpu_seconds,
            }
            for test in verdict.tests
        ],
    }


def _report_as_json(report: Report) -> dict[str, Any]:
    fields = dataclasses.asdict(report.first)
    del fields["writes"]
    return fields | {
        "kind": report.kind,
        "kernels": report.kernels,
        "tensors": sorted({each.tensor for each in report.findings if each.tensor}),
        "tests": list(report.tests),
    }
