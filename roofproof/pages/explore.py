"""The page of `explore --html`: a map of where a claim holds."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from roofproof.exploring.mapping import MODEL, POWERS_OF_TWO, Axis, ClaimMap, Stretch
from roofproof.exploring.notes import short_name
from roofproof.pages.rendering import render

_TRUTH_WORDS = {True: "holds", False: "false", None: "no answer"}
# So many fit across a phone.
_MAX_NUMBER_TICKS = 7
_MAX_WORD_TICKS = 4


class Segment(NamedTuple):
    """One coloured part of a strip."""

    truth: str
    span: str  # its values, in words
    start: float  # as fractions of the strip's width
    end: float


def page(headline: str, details: list[str], claim_map: ClaimMap, notes: list[str]) -> str:
    across, down = claim_map.across, claim_map.down
    if across.name == MODEL:  # names are too long for ticks, so each model gets a row of one cell
        cells = claim_map.strips[0]
        labels = [_label(across, cell.first) for cell in cells]
        strips = [[Stretch(0, 0, cell.holds)] for cell in cells]
        across, down = Axis("", [""]), across
    else:
        labels = [_label(down, index) for index in range(len(down.values))] if down else [""]
        strips = claim_map.strips
    segments = [list(_segments(across, strip)) for strip in strips]
    return render(
        "explore",
        headline,
        notes,
        details="\n".join(details),
        across=across.name,
        down=down.name if down else None,
        strips=list(zip(labels, segments, strict=True)),
        ticks=list(_ticks(across)),
        is_sampled=claim_map.across.is_sampled,
        model=claim_map.model,
    )


def _segments(axis: Axis, strip: list[Stretch]) -> Iterator[Segment]:
    """Joins neighbouring stretches that have the same truth."""
    for holds, group in itertools.groupby(strip, lambda stretch: stretch.holds):
        stretches = list(group)
        first, last = stretches[0].first, stretches[-1].last
        if isinstance(axis.values, range) and last > first:
            span = f"{_label(axis, first)} to {_label(axis, last)}"
        else:
            span = ", ".join(_label(axis, index) for index in range(first, last + 1))
        yield Segment(_TRUTH_WORDS[holds], span, _position(axis, first), _position(axis, last + 1))


def _is_logarithmic(axis: Axis) -> bool:
    values = axis.values
    return isinstance(values, range) and len(values) > 16 and 0 < 8 * values[0] <= values[-1]


def _position(axis: Axis, index: int) -> float:
    """Where a cell starts, as a fraction of the strip's width."""
    if not _is_logarithmic(axis):
        return index / len(axis.values)
    lowest = axis.values[0]
    return math.log(1 + index / lowest) / math.log(1 + len(axis.values) / lowest)


def _ticks(axis: Axis) -> Iterator[tuple[float, str]]:
    indices: Sequence[int] = range(len(axis.values))
    if _is_logarithmic(axis):
        indices = [axis.values.index(power) for power in POWERS_OF_TWO if power in axis.values]
    max_ticks = _MAX_NUMBER_TICKS if isinstance(axis.values[0], int) else _MAX_WORD_TICKS
    for index in indices[:: math.ceil(len(indices) / max_ticks)]:
        middle = (_position(axis, index) + _position(axis, index + 1)) / 2
        yield middle, _abbreviated(axis.values[index]) or _label(axis, index)


def _abbreviated(value: object) -> str | None:
    """8192 as 8k, or None for a value that has no such form."""
    for suffix, unit in (("M", 2**20), ("k", 2**10)):
        if type(value) is int and value and value % unit == 0:
            return f"{value // unit:,}{suffix}"
    return None


def _label(axis: Axis, index: int) -> str:
    value = axis.values[index]
    if axis.name == MODEL:
        return short_name(value, axis.values)
    return f"{value:,}" if type(value) is int else str(value)
