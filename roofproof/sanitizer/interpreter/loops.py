"""Runs a kernel's loops, of which a watcher may leave out some turns.

A loop often carries a pointer that it advances on each turn. If turns were simply skipped, the last
one would use an early address, and an overrun at the end would be missed. So the variables that the
body assigns are compared between the first turns. One that has grown by the same amount on each is
moved to where it would have been. Any other is marked as void.
"""

import copy
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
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
    for value in _turns(range(*bounds), assigned, sys._getframe(1)):
        variable = scalar(value, dtype)
        mark(variable.handle, INDEX)
        yield variable


def counted_while(
    holds: Callable[[], Any], counter: Callable[[], Any], end: Callable[[], Any], assigned: str
) -> Iterator[None]:
    """The turns of `while counter < end`. If the counter takes the same step twice, the rest are
    taken for a range. The condition is still asked on each turn, so a wrong guess does no harm."""
    counts = []
    while holds():
        counts.append(_as_an_int(counter()))
        if len(counts) == 3:
            break
        yield
    else:
        return
    for _ in _turns(_the_rest(counts, _as_an_int(end())), assigned, sys._getframe(1)):
        if not holds():
            break
        yield
    after_a_skip.clear()
    while holds():
        yield


def _as_an_int(value: Any) -> int | None:
    """None unless it is one integer, whose value can be trusted."""
    if type(value) is tl.tensor:
        is_whole = value.dtype.is_int() or value.dtype.is_ptr()
        is_usable = is_whole and value.handle.data.size == 1 and not marks_of(value.handle).is_void
        return int(value.handle.data.item()) if is_usable else None
    value = value.value if isinstance(value, tl.constexpr) else value
    return value if isinstance(value, int) else None


def _the_rest(counts: Sequence[int | None], end: int | None) -> range:
    first, second, third = counts
    if first is None or second is None or third is None or end is None:
        return range(0)
    step = second - first
    return range(third, end, step) if step and third - second == step else range(0)


def _turns(values: range, assigned: str, kernel: FrameType) -> Iterator[int]:
    """Those that the watcher wants. `kernel` is the frame whose loop it is."""
    early: list[dict[str, Any]] = []  # the variables after one turn, and after two
    turn = 0
    for value in watcher.current.get().iterations(values):
        skipped = values.index(value) - turn
        if skipped and len(early) == 2:
            now = kernel.f_locals
            for name in filter(now.__contains__, assigned.split()):
                history = [early[0].get(name), early[1].get(name), now[name]]
                after_a_skip[name] = _moved_on(history, turn, skipped)
        elif turn in (1, 2) and len(values) > turn + 2:
            early.append(dict(kernel.f_locals))
        turn += skipped + 1
        yield value


def _moved_on(history: Sequence[Any], turns: int, skipped: int, *, is_a_part: bool = False) -> Any:
    """`history` holds a value after one turn, after two, and now, after `turns`."""
    now = history[-1]
    if all(type(each) is int for each in history) and len(set(history)) > 1:
        # `start, end = 0, n` leaves `start` as Python's own, where the compiler has a tensor.
        history = [_SEMANTIC.to_tensor(each) for each in history]
        now = history[-1]
    if now is None or isinstance(now, tl.constexpr | int | float | str | tl.dtype):
        return now
    if any(type(each) is not type(now) for each in history):
        if type(now) is tl.tensor:  # it was first assigned on a later turn
            return _moved_on([now] * len(history), turns, skipped)
        watcher.current.get().branches_on(VOID)
        return now
    if type(now) is tl.tensor:
        handle = _moved_handle([each.handle for each in history], turns, skipped, is_a_part)
        return tl.tensor(handle, now.type)

    def part(versions: Sequence[Any]) -> Any:
        return _moved_on(versions, turns, skipped, is_a_part=True)

    if isinstance(now, tuple | list):
        parts = [part(each) for each in zip(*history, strict=True)]
        return type(now)(*parts) if hasattr(now, "_fields") else type(now)(parts)
    if all(each is now for each in history) or not hasattr(now, "__dict__"):
        return now
    aggregate = object.__new__(type(now))  # such as a block pointer, in Triton 3.8
    for name in vars(now):
        vars(aggregate)[name] = part([vars(each).get(name) for each in history])
    return aggregate


def _moved_handle(history: Sequence[Any], turns: int, skipped: int, is_a_part: bool) -> Any:
    now = history[-1]
    moved = copy.copy(now)
    moved.attr = dict(getattr(now, "attr", {}))
    if isinstance(now, _Handle):
        data = _extrapolated([each.data for each in history], turns, skipped)
        # A variable that has not changed yet may do so on a later turn, under an `if`.
        if data is not None and (is_a_part or not np.array_equal(data, now.data)):
            moved.data = data
            return moved
    elif hasattr(now, "offsets") and np.array_equal(history[0].base.data, now.base.data):
        arrays = [np.concatenate([each.data for each in block.offsets]) for block in history]
        data = _extrapolated(arrays, turns, skipped)
        if data is not None:
            moved.offsets = [_Handle(each, now.offsets[0].dtype) for each in data[:, None]]
            return moved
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
