"""A report as data, so that a command builds it once for the terminal and for Markdown.

`as_markdown` renders it for `--summary`, and `commands.output.print_document` for the terminal.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from roofproof import markdown


@dataclass(frozen=True)
class Lines:
    """Text that is shown as it is, indentation included."""

    lines: Sequence[str]


@dataclass(frozen=True)
class Notes:
    """Remarks that do not change the verdict."""

    notes: Sequence[str]

    @property
    def lines(self) -> list[str]:
        return [f"Note: {note}" for note in self.notes]


@dataclass(frozen=True)
class Table:
    """A table with no rows is left out."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: bool = True  # the terminal aligns every column but the first to the right


Section = Lines | Notes | Table


@dataclass(frozen=True)
class Document:
    title: str  # the heading in Markdown, such as "roofproof cost: passed"; not printed
    sections: Sequence[Section]


def as_markdown(document: Document) -> str:
    """Neighbouring lines and notes share one code block."""
    parts = [f"## {document.title}"]
    for _, neighbours in itertools.groupby(document.sections, _is_a_table):
        lines: list[str] = []
        for section in neighbours:
            if isinstance(section, Table):
                parts.append(markdown.titled_table(section.title, section.header, section.rows))
            else:
                lines += section.lines
        parts.append(markdown.code_block(lines))
    return markdown.document(*parts)


def _is_a_table(section: Section) -> bool:
    return isinstance(section, Table)
