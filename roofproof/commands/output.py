"""Tables and JSON. rich is imported only for a table, since it would double a command's start."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from roofproof.document import Document, Table
from roofproof.text import printable

_MOST_ROWS_FOR_RICH = 200  # it takes about a millisecond per row


def print_json(document: Mapping[str, Any]) -> None:
    """A user's config may hold a bare Infinity, which JSON does not have. It becomes a string."""
    strict = json.loads(json.dumps(document, default=repr), parse_constant=str)
    click.echo(json.dumps(strict, indent=2))


def print_table(
    title: str, header: Sequence[str] | None, rows: Iterable[Sequence[str]], *, numeric: bool = True
) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table as RichTable

    table = RichTable(
        box=box.SIMPLE_HEAD if header else None, show_header=bool(header), show_edge=False
    )
    body = [[printable(cell) for cell in row] for row in rows]
    for index, name in enumerate(header or [""] * len(body[0])):
        table.add_column(name, justify="right" if index and numeric else "left", overflow="fold")
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, 140)  # a pipe has no edge to fold numbers at
    if title:
        console.print(printable(title), style="bold", soft_wrap=True)
    if header and numeric and len(body) > _MOST_ROWS_FOR_RICH:
        lines = _padded(header, body)
        for column, cell in zip(table.columns, lines[0], strict=True):
            column.width = len(cell)
        text = [f" {'   '.join(cells)} " for cells in lines]
        console.width = max(console.width, len(text[0]))
        console.print(table)  # the header alone
        click.echo("\n".join(text), sys.stdout)
    else:
        for row in body:
            table.add_row(*row)
        console.print(table)
    console.print()


def _padded(header: Sequence[str], body: list[list[str]]) -> list[list[str]]:
    """Each cell at its column's width: the first to the left, and the figures to the right."""
    columns = zip(header, *body, strict=True)
    first, *rest = (max(map(len, [*name.split("\n"), *cells])) for name, *cells in columns)
    return [[name.ljust(first), *map(str.rjust, figures, rest)] for name, *figures in body]


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(printable(line), sys.stdout)  # click's default would write UTF-8 for ASCII


def print_notes(notes: Iterable[str]) -> None:
    print_lines(f"Note: {note}" for note in notes)


def print_document(document: Document) -> None:
    for section in document.sections:
        if not isinstance(section, Table):
            print_lines(section.lines)
        elif section.rows:
            print_table(section.title, section.header, section.rows, numeric=section.numeric)
