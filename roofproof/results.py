"""The files that a run leaves: a Markdown summary, and the known failures that it found."""

from roofproof import markdown
from roofproof.properties.harness import report
from roofproof.properties.harness.gate import Gate
from roofproof.properties.harness.plan import Request
from roofproof.request import earlier_known_failures
from roofproof.spec.files import read_text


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


def known_failures_found(
    gate: Gate, request: Request, known_failures: str | None, file: str
) -> str:
    from roofproof.properties.harness.writing import known_failures_toml

    earlier = earlier_known_failures(known_failures, file)
    return known_failures_toml(gate.outcomes, request.laws, read_text(earlier) if earlier else "")
