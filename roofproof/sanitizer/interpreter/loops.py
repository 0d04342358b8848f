"""Runs a kernel's `for` loops, of which a watcher may leave out some turns.

A loop often carries a pointer that it advances on each turn. If turns were simply skipped, the last
one would use an early address, and an overrun at the end would be missed. So the variables that the
body assigns are compared between the first turns. One that has grown by the same amount on each is
moved to where it would have been. Any other is marked as void.
"""

import copy
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from roofproof.sanitizer import watcher
from roofproof.sanitizer.interpreter.launch import scalar
from roofproof.sanitizer.marks import INDEX, VOID, mark, marks_of

_SEMANTIC, _Handle = interpreter.interpreter_semantic, interpreter.TensorHandle

after_a_skip: dict[str, Any] = {}
"""New values for a kernel's variables. The rewritten body of a loop takes them as it starts."""


def loop(
    arg1: Any,
    arg2: Any = None,
    step: Any = None,
    *_: Any,
    assigned: str = "",
    **_hints: Any,
) -> Iterator[Any]:
    """A loop's variable is a tensor of its bounds' type, and so it can be cast and can overflow.

    `assigned` names the variables that its body assigns, with spaces between them.
    """
    bounds = [*((0, arg1) if arg2 is None else (arg1, arg2)), 1 if step is None else step]
    dtype = functools.reduce(
        _SEMANTIC.integer_promote_impl, (_SEMANTIC.to_tensor(each).dtype for each in bounds)
    )
    values = range(*bounds)
    early: list[dict[str, Any]] = []  # the variables after one turn, and after two
    turn = 0
    for value in watcher.current.get().iterations(values):
        skipped = values.index(value) - turn
        if skipped and len(early) == 2:
            now = sys._getframe(1).f_locals
            for name in filter(now.__contains__, assigned.split()):
                history = [early[0].get(name), early[1].get(name), now[name]]
                after_a_skip[name] = _moved_on(history, turn, skipped)
        elif turn in (1, 2) and len(values) > turn + 2:
            early.append(dict(sys._getframe(1).f_locals))
        turn += skipped + 1
        variable = scalar(value, dtype)
        mark(variable.handle, INDEX)
        yield variable


def _moved_on(history: Sequence[Any], turns: int, skipped: int) -> Any:
    """`history` holds a value after one turn, after two, and now, after `turns`."""
    now = history[-1]
    if now is None or isinstance(now, tl.constexpr | int | float | str | tl.dtype):
        return now
    if all(type(each) is tl.tensor for each in history):
        handle = _moved_handle([each.handle for each in history], turns, skipped)
        return tl.tensor(handle, now.type)
    if isinstance(now, tuple | list) and all(len(each or ()) == len(now) for each in history):
        moved = [_moved_on(each, turns, skipped) for each in zip(*history, strict=True)]
        return type(now)(*moved) if hasattr(now, "_fields") else type(now)(moved)
    if hasattr(now, "__dict__") and all(type(each) is type(now) for each in history):
        if all(each is now for each in history):
            return now
        aggregate = copy.copy(now)  # such as a block pointer, from Triton 3.8 on
        for name, part in vars(now).items():
            parts = [vars(each).get(name) for each in history]
            if any(each is not part for each in parts):
                vars(aggregate)[name] = _moved_on(parts, turns, skipped)
        return aggregate
    watcher.current.get().branches_on(VOID)
    return now


def _moved_handle(history: Sequence[Any], turns: int, skipped: int) -> Any:
    now = history[-1]
    moved = copy.copy(now)
    moved.attr = dict(getattr(now, "attr", {}))
    is_known = False
    if isinstance(now, _Handle):
        data = _extrapolated([each.data for each in history], turns, skipped)
        if is_known := data is not None and not np.array_equal(data, now.data):
            moved.data = data
    elif hasattr(now, "offsets") and np.array_equal(history[0].base.data, now.base.data):
        arrays = [np.concatenate([each.data for each in block.offsets]) for block in history]
        data = _extrapolated(arrays, turns, skipped)
        if data is not None:
            is_known = True
            moved.offsets = [_Handle(each, now.offsets[0].dtype) for each in data[:, None]]
    if not is_known:
        mark(moved, marks_of(now)._replace(is_void=True))
    return moved


def _extrapolated(history: Sequence[Any], turns: int, skipped: int) -> Any:
    """None unless they are integers or pointers, and have grown by the same amount on each turn."""
    first, second, now = history
    is_whole = now.dtype.kind in "iu" and now.dtype.itemsize >= 4
    if not is_whole or turns < 3 or not first.shape == second.shape == now.shape:
        return None
    growth = second - first
    if not np.array_equal(first + growth * now.dtype.type(turns - 1), now):
        return None
    return now + growth * now.dtype.type(skipped)
