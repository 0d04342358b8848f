"""Finds the loads that Triton's compiler drops, such as those whose result is never used."""

import ast
import functools
import linecache
import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from roofproof.sanitizer.findings import SourceLine

_LOAD = re.compile(r"= tt\.(?:descriptor_)?load .* loc\((#loc\d*)\)$", re.MULTILINE)
_ACCESS = re.compile(r"tt\.(?:descriptor_)?(?:load|store) .* loc\((#loc\d*)\)$", re.MULTILINE)
_START_OF_A_BLOCK = re.compile(r"^ *(?:\^bb|tt\.func)", re.MULTILINE)
_LOCATION = re.compile(r"^(#loc\d*) = loc\((.*)\)$", re.MULTILINE)
_PLACE_IN_A_FILE = re.compile(r'"(.*)":(\d+):(\d+)')
_ESCAPE = re.compile(rb"\\([0-9A-F]{2}|\\)")
_REFERENCE = re.compile(r"#loc\d*")


class _Place(NamedTuple):
    file: str
    line: int
    column: int


def dropped_loads(stages: Mapping[str, str]) -> tuple[SourceLine, ...]:
    """The lines of each statement that has loads as it is written, and none once it is optimized.

    `stages` is a compiled kernel's `asm`.
    """
    if "ttir" not in stages:  # it is written in Gluon
        return ()
    source, optimized = stages["source"], stages["ttir"]
    written, kept = _places(_LOAD, source), _places(_LOAD, optimized)
    if not kept <= written:  # a load was folded into another statement, and it is unknown which
        return ()
    may_run = kept | _loads_that_may_have_merged(source, optimized)
    return tuple(sorted(_lines_of(written) - _lines_of(may_run)))


def _loads_that_may_have_merged(source: str, optimized: str) -> set[_Place | None]:
    """An early `return` cuts a function into blocks, and the compiler merges those that are alike.
    The one that is left does the loads of both, under the lines of one."""
    if "cf.cond_br" not in source:
        return set()
    kept, loads = _places(_ACCESS, optimized), set[_Place | None]()
    for block in _START_OF_A_BLOCK.split(source):
        if kept.isdisjoint(_places(_ACCESS, source, within=block)):
            loads |= _places(_LOAD, source, within=block)
    return loads


def _places(operation: re.Pattern[str], ir: str, within: str | None = None) -> set[_Place | None]:
    names = operation.findall(ir if within is None else within)
    return {_place_of(name, _locations_in(ir)) for name in names}


@functools.lru_cache(maxsize=2)
def _locations_in(ir: str) -> Mapping[str, str]:
    return dict(_LOCATION.findall(ir))


def _place_of(name: str, locations: Mapping[str, str]) -> _Place | None:
    """A location may wrap another in a variable's name, or in the call that it was inlined at."""
    if place := _PLACE_IN_A_FILE.fullmatch(locations[name]):
        return _Place(_unescaped(place[1]), int(place[2]), int(place[3]))
    wrapped = _REFERENCE.search(locations[name])
    return _place_of(wrapped[0], locations) if wrapped else None


def _unescaped(path: str) -> str:
    """MLIR doubles a backslash, and writes a quote or a byte that is not ASCII in hexadecimal."""

    def byte(escape: re.Match[bytes]) -> bytes:
        return escape[1] if escape[1] == b"\\" else bytes.fromhex(escape[1].decode())

    return os.fsdecode(_ESCAPE.sub(byte, os.fsencode(path)))


def _lines_of(places: set[_Place | None]) -> set[SourceLine]:
    """The compiler puts a load on its last argument's line, and Python on the call's first."""
    return {
        SourceLine(place.file, line)
        for place in filter(None, places)
        for statement in _simple_statements("".join(linecache.getlines(place.file)))
        if place.line in statement
        for line in statement
    }


@functools.cache
def _simple_statements(source: str) -> list[range]:
    nodes = ast.walk(ast.parse(source))
    simple = [each for each in nodes if isinstance(each, ast.stmt) and not hasattr(each, "body")]
    return [range(each.lineno, (each.end_lineno or each.lineno) + 1) for each in simple]
