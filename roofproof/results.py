"""The files that a run leaves: a Markdown summary, and the known failures that it found."""

from roofproof import markdown
from roofproof.harness.reporting import report
from roofproof.harness.running.gate import Gate
from roofproof.harness.running.plan import Request
from roofproof.request import all_laws, earlier_known_failures
from roofproof.spec.files import read_text, read_toml
from roofproof.spec.writing import locked, write_file


def summary_markdown(gate: Gate, replay: report.Replay) -> str:
    """Everything that a subject wrote stands in a code block, so that it stays text."""
    verdict = "passed" if gate.is_green else "failed"
    parts = [f"## roofproof: {verdict}", f"{report.totals(gate.outcomes)}."]
    sections = {
        "What was verified": report.coverage(gate.outcomes),
        "Failures": [*report.explain_failures(gate.outcomes, replay), *gate.problems],
        "Warnings": gate.warnings,
        "Notes": gate.notes,
        "Known failures": report.explain_known(gate.outcomes),
        "To replay": [replay(None)],
    }
    for title, lines in sections.items():
        if block := markdown.code_block(lines):
            parts += [f"### {title}", block]
    return markdown.document(*parts)


def write_known_failures(
    gate: Gate, request: Request, known_failures: str | None, file: str
) -> list[str]:
    """Updates the file, and returns the notes on that."""
    from roofproof.harness.known.writing import updated_known_failures

    with locked(file):
        earlier = earlier_known_failures(known_failures, file)
        if earlier:
            read_toml(earlier)  # it may have been edited during the run
        text = read_text(earlier) if earlier else ""
        updated = updated_known_failures(text, gate.outcomes, request, all_laws().values())
        write_file(file, updated.text)
    notes = [f"{file} now excuses these failures. Read each scope, and replace each TODO."]
    if updated.left_unscoped:
        notes.append(
            f"The entry of {', '.join(updated.left_unscoped)} still has no scope, since this run "
            "did not try all that it may excuse. Delete it and run again, or run with no models, "
            "families or laws chosen."
        )
    return notes
