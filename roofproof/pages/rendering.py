"""Fills a template. Everything that goes in is escaped, so users' text stays text."""

import re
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
    if "states" in values:  # as JSON, their control characters would pass as escapes
        values["states"] = {
            setting: {key: _printable(shown) for key, shown in state.items()}
            for setting, state in values["states"].items()
        }
    return _printable(
        template.render(page=page, title=text.printable(title), notes=notes, **values)
    )


def _printable(markup: str) -> str:
    """Autoescaping lets control characters and lone surrogates by. Newlines and tabs may stay."""
    return re.sub(r"[^\n\t -~]+", lambda found: text.printable(found[0]), markup)


def width(part: float, whole: float) -> str:
    return f"width:{part / whole:.3%}"
