"""Ulysses and Ring against the degree."""

from collections.abc import Mapping
from typing import Any

from roofproof.pages import plots
from roofproof.pages.rendering import render


def page(title: str, answer: Mapping[str, Any], tables: Mapping[str, list[list[str]]]) -> str:
    """Traffic is linear in length, so the longest sequence shows the shape of them all."""
    longest = max(row["seq_len"] for row in answer["rows"])
    sent = {r["degree"]: r["sent_per_layer"] for r in answer["rows"] if r["seq_len"] == longest}
    degrees = sorted(sent)
    with plots.drawing() as axes:
        for scheme, colour, style in (("ulysses", "c1", "o-"), ("ring", "c2", "s--")):
            points = [(p, sent[p][scheme] / 1e9) for p in degrees if sent[p][scheme] is not None]
            if points:
                x, y = zip(*points, strict=True)
                axes.plot(x, y, style, color=plots.COLOURS[colour], label=scheme.title())
        axes.set_xscale("log", base=2)
        axes.set(xlabel="degree", ylabel="GB sent", xticks=degrees[:: 1 + len(degrees) // 12])
        axes.set_ylim(bottom=0)
        axes.legend()
        plots.plain_numbers(axes.xaxis)
        plot = plots.as_svg(axes)
    limits = answer["max_ulysses_degree"]
    return render(
        "context", title, answer["notes"], plot=plot, longest=longest, tables=tables, limits=limits
    )
