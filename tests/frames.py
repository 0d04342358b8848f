"""Spares CPython from mapping and unmapping memory for Python's own call stack.

CPython keeps frames in chunks of 16 KiB, and frees a chunk as soon as its last frame returns. A hot
loop whose calls cross the edge of a chunk then makes two system calls and a page fault for each,
which can double the time of an interpreted kernel. A frame that is too large for a chunk gets one
of the next power of two, and the frames that it calls use the rest of that.
"""

from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_WORDS = 2**16  # the chunk has twice as many, which leaves room for some thousands of frames


def with_room_for_frames(function: Callable[..., _Result], *arguments: Any) -> _Result:
    return function(*arguments)


with_room_for_frames.__code__ = with_room_for_frames.__code__.replace(co_stacksize=_WORDS)
