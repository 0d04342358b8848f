"""Fills a template. Everything that goes in is escaped, so users' text stays text."""

from collections.abc import Mapping
from typing import Any

import jinja2

from roofproof import text

State = Mapping[str, str]
"""What a page shows for one setting of its controls: a text or a style for each live element."""


def render(page: str, title: str, notes: list[str], **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("roofproof.pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {f.__name__: f for f in (text.gb, text.gib, text.label, width)}
    environment.filters["count"] = "{:,}".format
    template = environment.get_template(f"{page}.html")
    return template.render(page=page, title=text.printable(title), notes=notes, **values)


def width(part: float, whole: float) -> str:
    return f"width:{part / whole:.3%}"
