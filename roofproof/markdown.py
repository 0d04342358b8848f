"""Markdown in which users' words stay text."""

import re
from collections.abc import Iterable, Sequence

from roofproof.text import printable


def code_block(lines: Iterable[str]) -> str:
    text = "\n".join(map(printable, lines)).strip("\n")
    fence = "`" * (1 + max(2, *map(len, re.findall("`*", text))))
    return text and f"{fence}text\n{text}\n{fence}"


def titled_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Empty if there are no rows."""
    top, *body = (f"| {' | '.join(map(_escaped, row))} |" for row in (header, *rows))
    lines = [_escaped(title), "", top, "|---" * len(header) + "|", *body]
    return "\n".join(lines).lstrip() if body else ""


def document(*parts: str) -> str:
    return "\n\n".join(filter(None, parts)) + "\n"


def _escaped(cell: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$@#:]", r"\\\g<0>", printable(cell))
