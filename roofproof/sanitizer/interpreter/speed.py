"""Spares Triton's interpreter work that changes no result."""

import ctypes
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import triton.language as tl
from triton.language import core
from triton.runtime import interpreter

from roofproof.compat.patch import patch

_FEWEST_TO_GATHER = 1024  # a smaller block is quicker element by element
_Memory = ctypes.c_char * 2**62  # one type for any span, since ctypes keeps each that it makes


def _looks_for_overflow() -> bool:
    options = interpreter.interpreter_builder.options
    return bool(options.sanitize_overflow and not options.debug)


@patch("triton", probe=_looks_for_overflow)
def no_unreported_overflow_checks() -> Iterator[Any]:
    """Integer overflow is reported only in debug mode, but is always looked for, and slowly."""
    builder = interpreter.interpreter_builder
    options = dataclasses.replace(builder.options, sanitize_overflow=False)
    yield mock.patch.object(builder, "options", options)


def _patches_the_language_again() -> bool:
    """This function stands in for a kernel: only its module's imports are looked at."""
    scopes = [interpreter._patch_lang(_patches_the_language_again) for _ in range(2)]
    repeated = bool(scopes[1]._changes)
    for scope in reversed(scopes):
        scope.restore()
    return repeated


@patch("triton", probe=_patches_the_language_again)
def language_patched_once_per_launch() -> Iterator[Any]:
    """Every call of a jit function patches the language again, which is most of the run time."""
    usual = interpreter._patch_lang

    def patched(function: Any) -> Any:
        if not core.is_builtin(tl.load) and not core.is_builtin(core.load):
            return interpreter._LangPatchScope()
        return usual(function)

    yield mock.patch.object(interpreter, "_patch_lang", patched)


def _unchecked(handle: Any) -> None:
    pass


@patch("triton")
def remembered_types() -> Iterator[Any]:
    """Each operation builds a table of numpy's types, and each cast decodes bit by bit."""
    numpy_type, convert = interpreter._get_np_dtype, interpreter._convert_float
    known: dict[str, Any] = {}

    def remembered(dtype: Any) -> Any:
        if dtype.name not in known:
            known[dtype.name] = numpy_type(dtype)
        return known[dtype.name]

    @functools.cache
    def every_value(source: str, target: str) -> Any:
        bits = tl.dtype(source).primitive_bitwidth
        codes = np.arange(2**bits, dtype=f"u{bits // 8}")
        return convert(codes, tl.dtype(source), tl.dtype(target), None)

    def looked_up(data: Any, source: Any, target: Any, *rest: Any, **named: Any) -> Any:
        if data.itemsize > 2 or source.primitive_bitwidth >= target.primitive_bitwidth:
            return convert(data, source, target, *rest, **named)
        return every_value(source.name, target.name).take(data.view(f"u{data.itemsize}"))

    yield mock.patch.object(interpreter, "_get_np_dtype", remembered)
    yield mock.patch.object(interpreter, "_convert_float", looked_up)
    yield mock.patch.object(interpreter.TensorHandle, "__post_init__", _unchecked)


@patch("triton")
def direct_reshapes() -> Iterator[Any]:
    """numpy's `expand_dims`, `broadcast_to` and `full` cost more than the arithmetic does."""
    builder, handle = interpreter.InterpreterBuilder, interpreter.TensorHandle

    def expanded(_: Any, block: Any, axis: int) -> Any:
        return handle(block.data[(*[slice(None)] * axis, None)], block.dtype.scalar)

    def filled(shape: Any, source: Any, dtype: Any) -> Any:
        data = np.empty(shape, dtype)
        data[...] = source.data
        return handle(data, source.dtype.scalar)

    def splat(_: Any, block_type: Any, value: Any) -> Any:
        return filled(block_type.shape, value, interpreter._get_np_dtype(value.dtype))

    def broadcast(_: Any, block: Any, shape: Any) -> Any:
        return filled(shape, block, block.data.dtype)

    yield mock.patch.object(builder, "create_expand_dims", expanded)
    yield mock.patch.object(builder, "create_splat", splat)
    yield mock.patch.object(builder, "create_broadcast", broadcast)


@patch("triton")
def gathered_loads() -> Iterator[Any]:
    """A load copies one element at a time. For a large tile, numpy is ten times as fast."""
    usual = interpreter._interpreter.load

    def load(pointers: Any, mask: Any, other: Any, dtype: Any) -> Any:
        is_a_large_tile = (
            pointers.size >= _FEWEST_TO_GATHER
            and pointers.shape == mask.shape == other.shape
            and (mask.dtype, other.dtype) == (bool, dtype)
        )
        if not is_a_large_tile:
            return usual(pointers, mask, other, dtype)
        is_whole = mask.all()
        addresses = (pointers if is_whole else pointers[mask]).view(np.int64)
        if not addresses.size or np.bitwise_or.reduce(addresses, axis=None) % other.itemsize:
            return usual(pointers, mask, other, dtype)
        if is_whole:
            return _gather(addresses, other.dtype)
        result = other.copy()
        result[mask] = _gather(addresses, other.dtype)
        return result

    yield mock.patch.object(interpreter._interpreter, "load", load)


@patch("triton")
def scattered_stores() -> Iterator[Any]:
    """A store copies one element at a time too."""
    usual = interpreter._interpreter.store

    def store(pointers: Any, values: Any, mask: Any) -> Any:
        is_alike = pointers.shape == mask.shape == values.shape and mask.dtype == bool
        if pointers.size < _FEWEST_TO_GATHER or not is_alike:
            return usual(pointers, values, mask)
        addresses = pointers[mask].view(np.int64)
        if not addresses.size or np.bitwise_or.reduce(addresses) % values.itemsize:
            return usual(pointers, values, mask)
        memory, indices = _as_indices(addresses, values.dtype)
        memory[indices] = values[mask]
        return None

    yield mock.patch.object(interpreter._interpreter, "store", store)


def _gather(addresses: Any, dtype: Any) -> Any:
    memory, indices = _as_indices(addresses, dtype)
    return memory.take(indices)


def _as_indices(addresses: Any, dtype: Any) -> tuple[Any, Any]:
    """The addresses must be aligned, or numpy would copy their whole span, mapped or not."""
    lowest = int(addresses.min())
    indices = (addresses - lowest) >> (dtype.itemsize.bit_length() - 1)
    length = int(indices.max()) + 1
    memory: Any = _Memory.from_address(lowest)
    return np.frombuffer(memory, dtype, length), indices


ALL = (
    no_unreported_overflow_checks,
    language_patched_once_per_launch,
    remembered_types,
    direct_reshapes,
    gathered_loads,
    scattered_stores,
)
