"""Tables and JSON. rich is imported only for a table, since it would double a command's start."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from roofproof.spec.errors import BadInputError
from roofproof.text import printable


def print_json(document: Mapping[str, Any]) -> None:
    """A user's config may hold a bare Infinity, which JSON does not have. It becomes a string."""
    strict = json.loads(json.dumps(document, default=repr), parse_constant=str)
    click.echo(json.dumps(strict, indent=2))


def print_table(
    title: str, header: Sequence[str] | None, rows: Iterable[Sequence[str]], *, numeric: bool = True
) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(
        box=box.SIMPLE_HEAD if header else None, show_header=bool(header), show_edge=False
    )
    body = [[printable(cell) for cell in row] for row in rows]
    for index, name in enumerate(header or [""] * len(body[0])):
        table.add_column(name, justify="right" if index and numeric else "left", overflow="fold")
    for row in body:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, 140)  # a pipe has no edge to fold numbers at
    if title:
        console.print(printable(title), style="bold", soft_wrap=True)
    console.print(table)
    console.print()


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(printable(line))


def print_notes(notes: Iterable[str]) -> None:
    print_lines(f"Note: {note}" for note in notes)


def write_file(file: str, text: str) -> None:
    from pathlib import Path

    try:
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise BadInputError(f"cannot write {file}: {error.strerror}") from None
