"""One report, rendered for the terminal and as Markdown."""

from roofproof.commands.output import print_document
from roofproof.document import Document, Lines, Notes, Table, as_markdown

REPORT = Document(
    "roofproof cost: failed",
    [
        Table("Counts", ["shape", "MB"], [["a|b", "1.5"]]),
        Table("Nothing", ["step"], []),
        Lines(["FAILED a|b", "  it is wrong"]),
        Notes(["Counts are not times."]),
    ],
)


def test_markdown_escapes_cells_and_joins_neighbouring_text():
    assert as_markdown(REPORT) == (
        "## roofproof cost: failed\n\n"
        "Counts\n\n| shape | MB |\n|---|---|\n| a\\|b | 1.5 |\n\n"
        "```text\nFAILED a|b\n  it is wrong\nNote: Counts are not times.\n```\n"
    )


def test_the_terminal_shows_the_same_sections_with_no_heading(capsys):
    print_document(REPORT)
    lines = capsys.readouterr().out.splitlines()
    assert [lines[0], lines[1].split(), lines[3].split()] == [
        "Counts",
        ["shape", "MB"],
        ["a|b", "1.5"],
    ]
    assert lines[4:] == ["", "FAILED a|b", "  it is wrong", "Note: Counts are not times."]
