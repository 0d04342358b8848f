"""Marks each integer that overflowed 32 bits, and whatever is computed from it.

An overflow alone is no fault: hashes rely on it, and a masked element may hold anything. It
matters when it reaches an address, and there `Access.wrapped_at` gives its line.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from roofproof.compat.patch import patch
from roofproof.sanitizer.findings import SourceLine, running_line
from roofproof.sanitizer.watcher import Mask

_Handle = interpreter.TensorHandle
# How to redo each operation in 64 bits. None if it only passes on the marks of its operands.
_EXACTLY: dict[str, Callable[..., Any] | None] = {
    "create_add": np.add,
    "create_sub": np.subtract,
    "create_mul": np.multiply,
    "create_shl": np.left_shift,
    "create_int_cast": np.positive,
    "create_sdiv": None,
    "create_udiv": None,
    "create_addptr": None,
    "create_bitcast": None,
}
_RESHAPING = ("splat", "broadcast", "expand_dims", "reshape", "trans")


class Wrapped(NamedTuple):
    elements: Mask
    line: SourceLine


@patch("triton")
def tracked_overflow() -> Iterator[Any]:
    """An offset wraps in silence, as it does on a GPU."""
    builder = interpreter.InterpreterBuilder
    for name, exactly in _EXACTLY.items():
        yield mock.patch.object(builder, name, _arithmetic(getattr(builder, name), exactly))
    for name in (f"create_{each}" for each in _RESHAPING):
        yield mock.patch.object(builder, name, _reshaping(getattr(builder, name)))
    yield mock.patch.object(builder, "create_select", _selecting(builder.create_select))
    for name in ("BlockPointerHandle", "TensorDescHandle"):
        if block := getattr(interpreter, name, None):  # Triton 3.8 has only the second
            tracked = _from_a_base(block.materialize_pointers)
            yield mock.patch.object(block, "materialize_pointers", tracked)


def _from_a_base(materialize: Any) -> Callable[..., Any]:
    def tracked(block: Any, *arguments: Any, **named: Any) -> Any:
        pointers, mask = materialize(block, *arguments, **named)
        if mark := block.base.attr.get("wrapped"):
            pointers.attr["wrapped"] = mark
        return pointers, mask

    return tracked


def _arithmetic(operation: Any, exactly: Callable[..., Any] | None) -> Callable[..., Any]:
    def tracked(builder: Any, *arguments: Any, **named: Any) -> Any:
        result = operation(builder, *arguments, **named)
        operands = [each for each in arguments if isinstance(each, _Handle)]
        marks = [each.attr["wrapped"] for each in operands if "wrapped" in each.attr]
        if exactly and result.data.dtype in (np.int32, np.uint32):
            lost = exactly(*(each.data.astype(np.int64) for each in operands)) != result.data
            if lost.any():
                marks.append(Wrapped(lost, running_line()))
        if marks:
            elements = np.logical_or.reduce([each.elements for each in marks])
            result.attr["wrapped"] = Wrapped(elements, marks[0].line)
        return result

    return tracked


def _reshaping(operation: Any) -> Callable[..., Any]:
    def tracked(builder: Any, *arguments: Any, **named: Any) -> Any:
        result = operation(builder, *arguments, **named)
        place = next(n for n, each in enumerate(arguments) if isinstance(each, _Handle))
        if mark := arguments[place].attr.get("wrapped"):
            given = [*arguments]
            given[place] = _Handle(mark.elements, tl.int1)
            result.attr["wrapped"] = Wrapped(operation(builder, *given, **named).data, mark.line)
        return result

    return tracked


def _selecting(select: Any) -> Callable[..., Any]:
    def tracked(builder: Any, condition: Any, *choices: Any, **named: Any) -> Any:
        result = select(builder, condition, *choices, **named)
        marks = [each.attr.get("wrapped") for each in choices[:2]]
        if first := marks[0] or marks[1]:
            either = (mark.elements if mark else False for mark in marks)
            result.attr["wrapped"] = Wrapped(np.where(condition.data, *either), first.line)
        return result

    return tracked
