"""Markdown in which users' words stay text."""

import re
from collections.abc import Iterable, Sequence

from roofproof.text import printable


def code_block(lines: Iterable[str]) -> str:
    text = "\n".join(map(printable, lines)).strip("\n")
    fence = "`" * (1 + max(2, *map(len, re.findall("`*", text))))
    return text and f"{fence}text\n{text}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Empty if there are no rows."""
    lines = [f"| {' | '.join(map(_escaped, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if lines[1:] else ""


def document(*parts: str) -> str:
    return "\n\n".join(filter(None, parts)) + "\n"


def _escaped(cell: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$@#:]", r"\\\g<0>", printable(cell))
