"""Finds a wrap that a sample cannot meet, because the index comes from work that was left out.

An MoE kernel loads its row numbers from a table that an earlier launch sorted. At production size
that launch is sampled, so the table is void. A small call shows instead whether one 32-bit product
alone reaches a tensor's last row. If it does, it must overflow once that tensor is large enough.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from roofproof.sanitizer.checks.base import Check, TracedAccess
from roofproof.sanitizer.findings import Finding
from roofproof.sanitizer.tags import Argument
from roofproof.sanitizer.watcher import running_kernel, running_launch

_FEWEST_ROWS = 4  # of a tensor, for its last one to tell an index from a constant
_LARGE_BYTES = 2**31


class Place(NamedTuple):
    kernel: str
    argument: str
    switches: str  # the launch's arguments that may choose other code, such as 64-bit offsets


def _place_of(argument: Argument) -> Place:
    request = running_launch.get()
    given = [*request.arguments, *request.options.values()] if request else []
    switches = [each for each in given if isinstance(each, bool | str) or hasattr(each, "is_int64")]
    has_a_long_integer = any(type(each) is int and each >= 2**31 for each in given)
    return Place(running_kernel(), argument.name, f"{switches} {has_a_long_integer}")


class UnseenArguments(Check):
    """Notes each large tensor that a launch is given, and is never seen to access."""

    def __init__(self) -> None:
        super().__init__()
        self.elements: dict[Place, int] = {}  # from its first to its last
        self._of_the_launch: dict[str, Argument] = {}

    @contextlib.contextmanager
    def around_launch(self) -> Iterator[None]:
        self._of_the_launch.clear()
        yield
        for argument in self._of_the_launch.values():
            self.elements[_place_of(argument)] = argument.element_at(argument.end)
        self._of_the_launch.clear()

    def on_argument(self, argument: Argument) -> None:
        if argument.end - argument.start > _LARGE_BYTES:
            self._of_the_launch[argument.name] = argument

    def on_access(self, traced: TracedAccess) -> None:
        if traced.argument and traced.addresses.size:
            self._of_the_launch.pop(traced.argument.name, None)


class SpanningOffsets(Check):
    """For a small call, under the patch `followed_marks`."""

    def __init__(self) -> None:
        super().__init__()
        self._spanning: dict[Place, Finding] = {}

    def on_access(self, traced: TracedAccess) -> None:
        argument = traced.argument
        if argument is None or not traced.addresses.size or not argument.tensor.dim():
            return
        stride, rows = max(zip(argument.tensor.stride(), argument.tensor.shape, strict=True))
        last_row = stride * (rows - 1) * argument.element_size
        for term in traced.access.pointer_marks.terms if rows >= _FEWEST_ROWS else ():
            live = np.broadcast_to(term.values, traced.mask.shape)[traced.mask]
            if term.step and 0 < last_row <= int(live.max()) * term.scale:
                most = (np.iinfo(term.values.dtype).max + 1) * term.scale / argument.element_size
                finding = traced.finding("wrapped offset", "", at=term.line)
                finding = dataclasses.replace(finding, wraps_past=int(most))
                self._spanning.setdefault(_place_of(argument), finding)

    def wraps_in(self, elements: dict[Place, int]) -> Iterator[Finding]:
        for place, finding in self._spanning.items():
            if finding.wraps_past and elements.get(place, 0) > finding.wraps_past:
                message = (
                    f"an offset to each row of `{place.argument}` is computed in 32 bits, so it "
                    f"wraps past {finding.wraps_past:,} of its {elements[place]:,} elements"
                )
                yield dataclasses.replace(finding, message=message)
