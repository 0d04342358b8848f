"""The files that a run leaves: its Markdown summary, and the known failures that it found."""

from roofproof.document import Document, Lines, as_markdown
from roofproof.harness.known.accepted_gaps import read_accepted_gaps
from roofproof.harness.options import CheckOptions
from roofproof.harness.reporting.report import report, totals
from roofproof.harness.running.gate import Gate
from roofproof.harness.running.trials import Expectations
from roofproof.spec.files import read_text
from roofproof.spec.writing import locked, write_file


def write_summary(gate: Gate, options: CheckOptions) -> None:
    if options.summary:
        whole = report(gate, options, verbose=True)
        sections = [*whole.sections, Lines([totals(gate.outcomes)])]
        write_file(options.summary, as_markdown(Document(whole.title, sections)))


def write_known_failures(gate: Gate, expected: Expectations, options: CheckOptions) -> None:
    """Updates the file, and adds the notes on that to the gate."""
    file = options.write_known
    if file is None:
        return
    # It needs tomlkit, which a bare GPU image lacks.
    from roofproof.harness.reporting.write_gaps import with_accepted_gaps
    from roofproof.harness.reporting.write_known import updated_known_failures

    with locked(file):
        text = ""
        if earlier := options.known_failures_to_read():
            read_accepted_gaps(earlier)  # it may have been edited during the run
            text = read_text(earlier)
        updated = updated_known_failures(text, gate.outcomes, expected)
        written = with_accepted_gaps(updated.text, gate.accepted_gaps)
        write_file(file, written)
    if written.strip() != text.strip() and not expected.may_excuse_more:
        gate.problems.append(
            f"write_known has changed {file}. Read it, and then give it as known_failures."
        )
    advice = "now excuses these failures. Read each scope, and replace each TODO"
    gate.notes.append(f"{file} {advice if written.strip() else 'is empty, since nothing failed'}.")
    if updated.left_unscoped:
        gate.notes.append(
            f"The entry of {', '.join(updated.left_unscoped)} still has no scope, since this run "
            "did not try all that it may excuse. Delete it and run again, or run with no models, "
            "families or laws chosen."
        )
    if updated.left_unexcused:
        gate.notes.append(
            f"A stale entry was dropped, which also excused {', '.join(updated.left_unexcused)}. "
            "Run --write-known again for what still fails there."
        )
