"""Each count by the line of source that it came from, and the lines that account for a change.

A saved line is known by its text, and not by its place. So lines may move, even to another file,
and a saved file changes only where the counts do.
"""

import difflib
import linecache
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from roofproof.sanitizer.findings import SourceLine
from roofproof.tracking.counting.rule import Change

_MOST_LINES = 5
_LEAST_SHARE_OF_THE_LARGEST = 0.05


class LineCount(NamedTuple):
    figure: str
    file: str
    line: int
    text: str
    amount: int


class GrownLine(NamedTuple):
    file: str
    line: int
    text: str
    before: int
    after: int


def line_count(figure: str, source: SourceLine, amount: int) -> LineCount:
    linecache.checkcache(source.file)
    return LineCount(figure, *source, linecache.getline(*source).strip(), amount)


def by_text(lines: Iterable[LineCount]) -> dict[str, dict[str, int]]:
    """By figure, and then by text: what is saved."""
    totals = defaultdict[str, Counter[str]](Counter)
    for each in lines:
        totals[each.figure][each.text] += each.amount
    return {figure: dict(counts) for figure, counts in totals.items()}


def lines_behind(
    change: Change, saved: Mapping[str, Mapping[str, int]], lines: Iterable[LineCount]
) -> list[GrownLine]:
    """Those that moved most in the way that the figure did. Lines of equal text are counted as one,
    and each of their places is given."""
    lines = [each for each in lines if each.figure == change.figure]
    after = by_text(lines).get(change.figure, {})
    before = _under_their_new_texts(saved.get(change.figure, {}), after)
    direction = 1 if change.after > change.before else -1
    moved = {text: direction * (after[text] - before.get(text, 0)) for text in after}
    least = max(1, _LEAST_SHARE_OF_THE_LARGEST * max(moved.values(), default=0))
    grown = {
        GrownLine(each.file, each.line, each.text, before.get(each.text, 0), after[each.text])
        for each in lines
        if moved[each.text] >= least
    }
    return sorted(grown, key=lambda each: (-moved[each.text], each))[:_MOST_LINES]


def _under_their_new_texts(before: Mapping[str, int], after: Mapping[str, int]) -> dict[str, int]:
    """A line that is gone was edited into the new line that is most like it, if any is."""
    renamed = {text: count for text, count in before.items() if text in after}
    likenesses = [
        (difflib.SequenceMatcher(None, gone, new).ratio(), before[gone] == after[new], gone, new)
        for gone in before.keys() - after.keys()
        for new in after.keys() - before.keys()
    ]
    taken = set()
    for likeness, has_its_count, gone, new in sorted(likenesses, reverse=True):
        if (likeness >= 0.6 or has_its_count) and gone not in taken and new not in renamed:
            renamed[new] = before[gone]
            taken.add(gone)
    return renamed
