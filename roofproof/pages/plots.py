"""Plots as inline SVG, in the page's own colours, so that they follow dark mode."""

import contextlib
import io
import re
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Stand-ins, which become the style sheet's variables of the same names.
COLOURS = {name: f"#0a0b0{i}" for i, name in enumerate(("muted", "line", "c1", "c2", "c3"))}
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "roofproof",
    "text.parse_math": False,
    "font.size": 11,
    "axes.grid": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    **dict.fromkeys(("grid.color", "axes.edgecolor"), COLOURS["line"]),
    **dict.fromkeys(
        ("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), COLOURS["muted"]
    ),
}


@contextlib.contextmanager
def drawing(height: float = 3.2) -> Iterator[Axes]:
    """Narrow, so that its text can still be read on a phone."""
    with (
        matplotlib.rc_context(matplotlib.rcParamsDefault | _STYLE),
        warnings.catch_warnings(action="ignore"),  # of glyphs that the browser will have
    ):
        yield Figure(figsize=(5.2, height), layout="constrained").add_subplot()


def plain_numbers(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_formatter(ticker.StrMethodFormatter("{x:,.10g}"))
        axis.set_minor_locator(ticker.NullLocator())


def as_svg(axes: Axes) -> Markup:
    """Call it inside `drawing`. matplotlib escapes the text."""
    drawn = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    axes.get_figure(root=True).savefig(drawn, format="svg", transparent=True, metadata=no_metadata)  # type: ignore[union-attr]
    svg = "<svg" + drawn.getvalue().partition("<svg")[2]
    svg = re.sub(r' xmlns(:xlink)?="[^"]*"|<style.*?</style>|(?<=<g) id="[^"]*"', "", svg)
    for name, colour in COLOURS.items():
        svg = svg.replace(colour, f"var(--{name})")
    return Markup(svg)


def position(axes: Axes, x: float, y: float) -> str:
    """The style that puts an element over that point of a plot that has been drawn."""
    across, up = (axes.transData + axes.figure.transFigure.inverted()).transform((x, y))
    return f"left:{across:.2%};bottom:{up:.2%}"
