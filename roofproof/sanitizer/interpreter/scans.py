"""Runs reductions and scans with a kernel's own combine function, on many elements at once.

A combine function is written for scalars, but works as well on blocks unless it branches on a
value. It is associative and need not be commutative, so only neighbouring runs are combined, with
the earlier on the left. A block's length is a power of two, so it can be halved down to one.

A reduction combines the even places with the odd ones until one is left. A scan has runs of 1, 2,
4, ... places that are already scanned. It merges them in pairs, by combining the last place of
the earlier run with every place of the later one.
"""

import copy
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from roofproof.compat.patch import patch
from roofproof.sanitizer.interpreter.launch import changing_tensor_methods
from roofproof.sanitizer.limits import unwrapped

_SEMANTIC = interpreter.interpreter_semantic
_is_combining = ContextVar("is_combining", default=False)


class _NeedsAScalarError(Exception):
    pass


@patch("triton")
def combining_whole_slices() -> Iterator[Any]:
    """A combine function is called once for each element, and without being rewritten."""

    def change(tensor: Any, scope: Any) -> None:
        for name in ("__bool__", "__index__"):
            scope.set_attr(tensor, name, _refusing_slices(getattr(tensor, name)))

    yield changing_tensor_methods(change)
    for owner, name, by_slices in (
        (interpreter.ReduceOps, "generic_reduce", _reduced),
        (interpreter.ScanOps, "generic_scan", _scanned),
    ):
        yield mock.patch.object(owner, name, _falling_back(by_slices, getattr(owner, name)))


def _refusing_slices(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The interpreter takes any block for true, so a branch on a slice would go unnoticed."""

    def converted(tensor: Any) -> Any:
        if _is_combining.get() and tensor.type.is_block():
            raise _NeedsAScalarError
        return convert(tensor)

    return converted


def _falling_back(
    by_slices: Callable[..., Any], by_elements: Callable[..., Any]
) -> Callable[..., Any]:
    def applied(operation: Any, blocks: Any) -> Any:
        token = _is_combining.set(True)
        try:
            return by_slices(operation, blocks)
        except interpreter.InterpreterError as error:
            if not isinstance(unwrapped(error)[-1], _NeedsAScalarError):
                raise
        finally:
            _is_combining.reset(token)
        mended = copy.copy(operation)
        mended.combine_fn = SimpleNamespace(fn=operation.combine_fn)  # which rewrites it
        if operation.axis is not None:
            mended.axis %= len(blocks[0].shape)  # the interpreter mistakes a negative axis
        return by_elements(mended, blocks)

    return applied


def _reduced(operation: Any, blocks: Any) -> list[Any]:
    axis, arrays = operation.axis, [each.handle.data for each in blocks]
    rows = [each.ravel() if axis is None else np.moveaxis(each, axis, -1) for each in arrays]
    while rows[0].shape[-1] > 1:
        even, odd = [each[..., ::2] for each in rows], [each[..., 1::2] for each in rows]
        rows = _combined(operation, blocks, even, odd)
    results = [each[..., 0] for each in rows]
    if operation.keep_dims:
        kept = tuple(range(arrays[0].ndim)) if axis is None else axis
        results = [np.expand_dims(each, kept) for each in results]
    return _as_tensors(operation, results, blocks)


def _scanned(operation: Any, blocks: Any) -> list[Any]:
    rows = [np.moveaxis(each.handle.data, operation.axis, -1).copy() for each in blocks]
    for level in range(rows[0].shape[-1].bit_length() - 1):
        pairs = [each.reshape(-1, 2, 2**level) for each in rows]
        later = [each[:, 1] for each in pairs]
        totals = [np.broadcast_to(each[:, 0, -1:], later[0].shape) for each in pairs]
        for view, merged in zip(later, _combined(operation, blocks, totals, later), strict=True):
            view[...] = merged
    return _as_tensors(operation, [np.moveaxis(each, -1, operation.axis) for each in rows], blocks)


def _combined(operation: Any, blocks: Any, left: list[Any], right: list[Any]) -> list[Any]:
    """The function may give a constant, in place of a slice."""
    results = operation.combine_fn(
        *_as_tensors(operation, left, blocks), *_as_tensors(operation, right, blocks)
    )
    results = results if isinstance(results, tuple | list | tl.tuple) else [results]
    tensors = [
        _SEMANTIC.cast(_SEMANTIC.to_tensor(result), block.dtype)
        for result, block in zip(results, blocks, strict=True)
    ]
    return [np.broadcast_to(each.handle.data, left[0].shape) for each in tensors]


def _as_tensors(operation: Any, arrays: list[Any], blocks: Any) -> list[Any]:
    return [
        operation.to_tensor(array, block.dtype) for array, block in zip(arrays, blocks, strict=True)
    ]
