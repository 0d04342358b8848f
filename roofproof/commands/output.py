"""Tables and JSON. rich is imported only for a table, since it would double a command's start."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click


def print_json(document: Mapping[str, Any]) -> None:
    click.echo(json.dumps(document, indent=2, allow_nan=False))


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


def check_writable(file: str | None) -> None:
    """So that a mistake in a file's name is found before a long run, and not after."""
    if file is None:
        return
    from pathlib import Path

    path = Path(file).absolute()
    try:
        nearest = next(each for each in (path, *path.parents) if each.exists())
    except OSError as error:
        raise ValueError(f"cannot write {file}: {error.strerror}") from None
    if nearest.is_dir() == (nearest == path):
        kind = "a folder" if nearest == path else "no folder"
        raise ValueError(f"cannot write {file}: {nearest} is {kind}")
    if not os.access(nearest, os.W_OK):
        raise ValueError(f"cannot write {file}: {nearest} is read-only")


def write_file(file: str, text: str) -> None:
    from pathlib import Path

    try:
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise ValueError(f"cannot write {file}: {error.strerror}") from None


def printable(text: str) -> str:
    """Users' text stays text: a control character is shown, not obeyed."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def gb(size: float) -> str:
    return f"{size / 1e9:,.3f} GB"


def gib(size: float) -> str:
    return f"{size / 2**30:,.2f} GiB"


def label(key: str) -> str:
    return key.replace("kv_", "KV ").replace("mlp_", "MLP ").replace("_", " ")


def yes_or_no(answer: bool) -> str:
    return "yes" if answer else "no"
