"""Runs a kernel's loops, of which a watcher may leave out some turns.

A loop often carries a pointer that it advances on each turn. If turns were simply skipped, the last
one would use an early address, and an overrun at the end would be missed. So a variable that is
steady, as `loop_shapes.py` tells from the source, is moved to where it would have been. Any other
that the body assigns is marked as void.
"""

import copy
import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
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
    is_steady: Mapping[str, bool],
    **_hints: Any,
) -> Iterator[Any]:
    """A loop's variable is a tensor of its bounds' type, and so it can be cast and can overflow.

    `is_steady` has each variable that its body assigns.
    """
    bounds = [*((0, arg1) if arg2 is None else (arg1, arg2)), 1 if step is None else step]
    dtype = functools.reduce(
        _SEMANTIC.integer_promote_impl, (_SEMANTIC.to_tensor(each).dtype for each in bounds)
    )
    for value in _turns(range(*bounds), is_steady, sys._getframe(1)):
        variable = scalar(value, dtype)
        mark(variable.handle, INDEX)
        yield variable


def counted_while(
    holds: Callable[[], Any],
    counter: Callable[[], Any],
    lower: Callable[[], list[Any]],
    upper: Callable[[], list[Any]],
    is_steady: Mapping[str, bool],
) -> Iterator[None]:
    """The turns of a `while` loop whose steady counter runs between bounds. Its first turn shows
    the step, and the rest are taken for a range. The condition is still asked on each."""
    if not holds():
        return
    first = _as_an_int(counter())
    yield
    rest = _the_rest(first, _as_an_int(counter()), lower(), upper())
    for _ in _turns(rest, is_steady, sys._getframe(1)):
        if not holds():
            break
        yield
    after_a_skip.clear()
    while holds():  # if no range could be made of it
        yield


def _as_an_int(value: Any) -> int | None:
    """None unless it is one integer, whose value can be trusted."""
    if type(value) is tl.tensor:
        is_whole = value.dtype.is_int() or value.dtype.is_ptr()
        is_usable = is_whole and value.handle.data.size == 1 and not marks_of(value.handle).is_void
        return int(value.handle.data.item()) if is_usable else None
    value = value.value if isinstance(value, tl.constexpr) else value
    return value if isinstance(value, int) else None


def _the_rest(first: int | None, second: int | None, lower: list[Any], upper: list[Any]) -> range:
    if first is None or second is None or first == second:
        return range(0)
    ends = map(_as_an_int, upper if second > first else lower)
    ranges = [range(0) if end is None else range(second, end, second - first) for end in ends]
    return min(ranges, key=len, default=range(0))


def _turns(values: range, is_steady: Mapping[str, bool], kernel: FrameType) -> Iterator[int]:
    """Those that the watcher wants. `kernel` is the frame whose loop it is."""
    early: list[dict[str, Any]] = []  # the variables after one turn, and after two
    turn = 0
    for value in watcher.current.get().iterations(values):
        skipped = values.index(value) - turn
        if skipped and len(early) == 2:
            now = kernel.f_locals
            for name in filter(now.__contains__, is_steady):
                history = [early[0].get(name), early[1].get(name), now[name]]
                after_a_skip[name] = _moved_on(history, turn, skipped, is_steady[name])
        elif turn in (1, 2) and len(values) > turn + 2:
            early.append(dict(kernel.f_locals))
        turn += skipped + 1
        yield value


def _moved_on(history: Sequence[Any], turns: int, skipped: int, is_steady: bool) -> Any:
    """`history` holds a value after one turn, after two, and now, after `turns`."""
    if all(type(each) is int for each in history) and len(set(history)) > 1:
        # `start, end = 0, n` leaves `start` as Python's own, where the compiler has a tensor.
        history = [_SEMANTIC.to_tensor(each) for each in history]
    now = history[-1]
    if now is None or isinstance(now, tl.constexpr | int | float | str | tl.dtype):
        return now
    if any(type(each) is not type(now) for each in history):
        if type(now) is tl.tensor:  # it was first assigned on a later turn
            return _moved_on([now] * len(history), turns, skipped, is_steady=False)
        watcher.current.get().branches_on(VOID)
        return now
    if type(now) is tl.tensor:
        if now.handle is None:  # it is what `tl.store` returns
            return now
        handle = _moved_handle([each.handle for each in history], turns, skipped, is_steady)
        return tl.tensor(handle, now.type)

    def part(versions: Sequence[Any]) -> Any:
        return _moved_on(versions, turns, skipped, is_steady)

    if isinstance(now, tuple | list):
        parts = [part(each) for each in zip(*history, strict=True)]
        return type(now)(*parts) if hasattr(now, "_fields") else type(now)(parts)
    if all(each is now for each in history) or not hasattr(now, "__dict__"):
        return now
    aggregate = object.__new__(type(now))  # such as a block pointer, in Triton 3.8
    for name in vars(now):
        vars(aggregate)[name] = part([vars(each).get(name) for each in history])
    return aggregate


def _moved_handle(history: Sequence[Any], turns: int, skipped: int, is_steady: bool) -> Any:
    now = history[-1]
    moved = copy.copy(now)
    moved.attr = dict(getattr(now, "attr", {}))
    if is_steady and isinstance(now, _Handle):
        data = _extrapolated([each.data for each in history], turns, skipped)
        if data is not None:
            moved.data = data
            return moved
    elif is_steady and hasattr(now, "offsets"):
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
