"""What a check reports, and the line of the kernel that it points to."""

import sys
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Literal, NamedTuple

Program = tuple[int, ...]
FindingKind = Literal[
    "wild read",  # outside the allocation of the tensor that the pointer came from
    "wild write",
    "outside the view",  # inside that allocation, but no element of the tensor
    "unwritten read",
    "unwritten output",  # the host uses an element that a kernel's stores left out
    "race",
    "conflicting stores",  # a race between two stores, which may be harmless
    "equal stores",  # two programs store the same bits, with nothing to order them
    "missing barrier",  # see `barriers.py`
    "wrapped offset",
    "32-bit limit",  # an offset that will wrap once its tensor is large enough
    "oversized grid",
]
_BENEATH_A_KERNEL = (
    "triton.",
    "roofproof.compat.",
    "roofproof.sanitizer.",
    "roofproof.properties.",
    "roofproof.contracts.",
    "roofproof.harness.",
)
_BENEATH_THE_HOST = ("torch.", "roofproof.", "contextlib")


class SourceLine(NamedTuple):
    file: str
    line: int

    @classmethod
    def of(cls, frame: FrameType) -> "SourceLine":
        return cls(frame.f_code.co_filename, frame.f_lineno)

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.line}"


@dataclass(frozen=True)
class Finding:
    kind: FindingKind
    kernel: str  # the name of the function that was launched
    file: str
    line: int
    program: Program
    tensor: str | None  # the name of the kernel's argument, if the pointer came from one
    element: int | None  # the offset from that tensor's first element, where it is known
    message: str
    writes: bool = False  # the access that it points to
    wraps_past: int | None = None  # for a 32-bit limit, the most elements that the tensor may have
    autotune_config: str | None = None  # if it was found with another config than the one that ran

    def __str__(self) -> str:
        return f"{SourceLine(self.file, self.line)}: {self.message}"


def running_line() -> SourceLine:
    """The line of the kernel that is now running."""
    return SourceLine.of(running_frame())


def running_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_BENEATH_A_KERNEL):
        frame = frame.f_back
    return frame


def running_host_line() -> SourceLine:
    """The line of a subject's host code that is now running, even in a built-in subject."""
    frame = sys._getframe(1)
    beneath = (*_BENEATH_A_KERNEL, "torch.", "contextlib")
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(beneath):
        frame = frame.f_back
    return SourceLine.of(frame)


def users_frames() -> list[FrameType]:
    """Those that led here, innermost first."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not str(frame.f_globals.get("__name__")).startswith(_BENEATH_THE_HOST):
            frames.append(frame)
        frame = frame.f_back
    return frames


def launching_line() -> SourceLine:
    """The host's line that launches the kernel which is about to run."""
    frames = users_frames()
    outside = (
        each for each in frames if not str(each.f_globals.get("__name__")).startswith("triton.")
    )
    return SourceLine.of(next(outside, sys._getframe(1)))
