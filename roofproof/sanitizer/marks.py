"""What is known of a value in a kernel, besides its bits.

Under the patch `followed_marks`, the result of each operation takes the marks of its operands. So a
check can mark what a load gives, and learn later whether that value reached an address or a store.
"""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roofproof.sanitizer.findings import Finding, SourceLine


class Unwritten(NamedTuple):
    """These elements were computed from memory that nothing had written."""

    elements: NDArray[np.bool_]
    read: Finding  # the load that it came from
    # Where that load's allocation starts, for as long as the value has only been moved or chosen.
    copied_from: int | None = None


class Term(NamedTuple):
    """A part of an offset that was computed in 32 bits."""

    values: NDArray[Any]
    # What it has since been multiplied by in 64 bits, or divided by. In a pointer, it is in bytes.
    scale: int | Fraction
    step: int  # as in `Marks`, and before any scaling
    product: int  # the largest value of the product that it began as
    line: SourceLine  # of that product


class Marks(NamedTuple):
    is_void: bool = False  # it depends on work that sampling left out
    unwritten: Unwritten | None = None
    # The most that it changes by when a program id, a loop's variable or a loaded index grows by 1.
    step: int = 0
    terms: tuple[Term, ...] = ()


NO_MARKS = Marks()
VOID = Marks(is_void=True)
INDEX = Marks(step=1)


def marks_of(handle: Any) -> Marks:
    """Of one of the interpreter's handles. Anything else has none."""
    attributes = getattr(handle, "attr", None)
    marks: Marks = attributes.get("marks", NO_MARKS) if attributes else NO_MARKS
    return marks


def mark(handle: Any, marks: Marks) -> None:
    vars(handle).setdefault("attr", {})["marks"] = marks
