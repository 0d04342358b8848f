"""The map of where a claim holds."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from roofproof.exploring.mapping import MODEL, Axis, Map, Run
from roofproof.exploring.notes import short_name
from roofproof.pages.rendering import render

_VERDICTS = {True: "holds", False: "false", None: "no answer"}
_MOST_TICKS = 7  # that fit across a phone


class Segment(NamedTuple):
    verdict: str
    span: str  # its values, in words
    start: float  # as fractions of the strip
    end: float


def page(lines: list[str], drawn: Map, notes: list[str]) -> str:
    """`lines` are those of the terminal, the verdict first."""
    across, down = drawn.across, drawn.down
    if across.name == MODEL:  # names are too long for ticks
        strips = [
            (_shown(across, run.first), [run._replace(first=0, last=0)]) for run in drawn.strips[0]
        ]
        across, down = Axis("", [""]), across
    else:
        labels = [_shown(down, place) for place in range(len(down.values))] if down else [""]
        strips = [*zip(labels, drawn.strips, strict=True)]
    return render(
        "explore",
        lines[0],
        notes,
        details="\n".join(line.removeprefix("  ") for line in lines[1:]),
        across=across.name,
        down=down and down.name,
        strips=[(label, [*_segments(across, runs)]) for label, runs in strips],
        ticks=[*_ticks(across)],
        is_sampled=drawn.is_sampled,
        model=drawn.model,
    )


def _segments(axis: Axis, runs: list[Run]) -> Iterator[Segment]:
    for holds, alike in itertools.groupby(runs, lambda run: run.holds):
        first, last = (neighbours := [*alike])[0].first, neighbours[-1].last
        span = _shown(axis, first) + f" to {_shown(axis, last)}" * (last > first)
        if not isinstance(axis.values, range):
            span = ", ".join(_shown(axis, place) for place in range(first, last + 1))
        yield Segment(_VERDICTS[holds], span, _position(axis, first), _position(axis, last + 1))


def _is_logarithmic(axis: Axis) -> bool:
    values = axis.values
    return isinstance(values, range) and len(values) > 16 and 0 < 8 * values[0] <= values[-1]


def _position(axis: Axis, place: float) -> float:
    if not _is_logarithmic(axis):
        return place / len(axis.values)
    lowest = axis.values[0]
    return math.log(1 + place / lowest) / math.log(1 + len(axis.values) / lowest)


def _ticks(axis: Axis) -> Iterator[tuple[float, str]]:
    places: Any = range(len(axis.values))
    if _is_logarithmic(axis):
        places = [axis.values.index(2**power) for power in range(64) if 2**power in axis.values]
    most = _MOST_TICKS if isinstance(axis.values[0], int) else 4
    for place in places[:: math.ceil(len(places) / most)]:
        middle = (_position(axis, place) + _position(axis, place + 1)) / 2
        yield middle, _brief(axis.values[place]) or _shown(axis, place)


def _brief(value: object) -> str | None:
    for suffix, unit in (("M", 2**20), ("k", 2**10)):
        if type(value) is int and value and value % unit == 0:
            return f"{value // unit:,}{suffix}"
    return None


def _shown(axis: Axis, place: int) -> str:
    value = axis.values[place]
    if axis.name == MODEL:
        return short_name(value, axis.values)
    return f"{value:,}" if type(value) is int else str(value)
