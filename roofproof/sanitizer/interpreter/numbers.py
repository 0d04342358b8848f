"""Makes Triton's interpreter round, add and compare as a GPU does."""

import functools
from collections.abc import Callable, Iterator
from itertools import permutations
from typing import Any
from unittest import mock

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

from roofproof.compat.patch import patch

_FLOATS = {
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
}
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


def _converts_wrongly() -> bool:
    """Tries every pair of formats on ties, a carry, a subnormal, an overflow and NaN."""
    samples = torch.tensor([1.00390625, 1.0625, 1.1875, 1.999, 0.003, -500.0, torch.nan])
    right = _rounding_correctly(interpreter._convert_float)
    rounding = interpreter._ir.ROUNDING_MODE.RTNE
    for source, target in permutations(_FLOATS, 2):
        data = samples.to(_FLOATS[source]).view(_BITS[_FLOATS[source].itemsize]).numpy()
        given = data, tl.dtype(source), tl.dtype(target), rounding
        if interpreter._convert_float(*given).tobytes() != right(*given).tobytes():
            return True
    return False


@patch("triton", probe=_converts_wrongly)
def float_conversion() -> Iterator[Any]:
    """The interpreter rounds to bf16 and FP8 wrongly, and decodes E4M3's NaN as 480."""
    yield mock.patch.object(
        interpreter, "_convert_float", _rounding_correctly(interpreter._convert_float)
    )


def _rounding_correctly(convert: Callable[..., Any]) -> Callable[..., Any]:
    def converted(
        data: Any, source: Any, target: Any, rounding: Any, *rest: Any, **named: Any
    ) -> Any:
        toward_zero = rounding == interpreter._ir.ROUNDING_MODE.RTZ
        if toward_zero or not {source.name, target.name} <= _FLOATS.keys():
            return convert(data, source, target, rounding, *rest, **named)
        bits = np.array(data, order="C").view(f"i{data.itemsize}")
        values, dtype = torch.from_numpy(bits).view(_FLOATS[source.name]), _FLOATS[target.name]
        if dtype.itemsize == 1:
            values = values.float().clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
        return values.to(dtype).view(_BITS[dtype.itemsize]).numpy().view(f"u{dtype.itemsize}")

    return converted


def _overflows_in_a_cast() -> bool:
    builder = interpreter.interpreter_builder
    with np.errstate(invalid="ignore"):
        return bool(builder.create_fp_to_si(builder.get_fp32(np.inf), tl.int32).data.item() < 0)


@patch("triton", probe=_overflows_in_a_cast)
def saturating_casts() -> Iterator[Any]:
    """A float that no int32 or int64 holds becomes the least one. A GPU gives the nearest, and 0
    for NaN, unless either type has 64 bits."""
    usual = interpreter.InterpreterBuilder.create_fp_to_si

    def cast(builder: Any, source: Any, target: Any, *rest: Any, **named: Any) -> Any:
        with np.errstate(invalid="ignore"):
            result = usual(builder, source, target, *rest, **named)
        if result.data.itemsize >= 4:
            values, limits = _widened(source).astype(np.float64), np.iinfo(result.data.dtype)
            for_nan = 0 if max(source.data.itemsize, result.data.itemsize) < 8 else limits.min
            cases = [np.isnan(values), values >= limits.max, values <= limits.min]
            answers = np.array([for_nan, limits.max, limits.min], result.data.dtype)
            result.data = np.select(cases, list(answers), result.data)
        return result

    yield mock.patch.object(interpreter.InterpreterBuilder, "create_fp_to_si", cast)


def _computes_bf16_wrongly() -> bool:
    builder = interpreter.interpreter_builder
    x, three = builder.get_bf16(1.5), builder.cast_impl(builder.get_int32(3), tl.bfloat16)
    results = (
        builder.create_fmul(x, three),
        builder.create_fma(x, x, three),
        builder.create_floor(x),
    )
    return [_as_fp32(each).data.item() for each in results] != [4.5, 5.25, 1.0]


@patch("triton", probe=_computes_bf16_wrongly)
def bf16_arithmetic() -> Iterator[Any]:
    """The interpreter does bf16 arithmetic on the bit patterns, and has no bf16 constants."""
    builder = interpreter.InterpreterBuilder
    for name in ("binary_op", "unary_op", "create_fma", "create_dot", "create_rsqrt"):
        yield mock.patch.object(builder, name, _computing_bf16_in_fp32(getattr(builder, name)))
    yield mock.patch.object(builder, "cast_impl", _casting_bf16_through_fp32(builder.cast_impl))
    yield mock.patch.object(
        builder, "get_bf16", lambda self, value: _as_bf16(self.get_fp32(value)), create=True
    )


def _computing_bf16_in_fp32(operation: Callable[..., Any]) -> Callable[..., Any]:
    def computed(builder: Any, *operands: Any, **named: Any) -> Any:
        if operands[0].dtype.name != "bf16":
            return operation(builder, *operands, **named)
        widened = [_as_fp32(each) if _is_bf16(each) else each for each in operands]
        result = operation(builder, *widened, **named)
        keeps_its_type = result.data.dtype == bool or operation.__name__ == "create_dot"
        return result if keeps_its_type else _as_bf16(result)

    return computed


def _casting_bf16_through_fp32(cast: Callable[..., Any]) -> Callable[..., Any]:
    def casted(builder: Any, source: Any, target: Any, *rest: Any, **named: Any) -> Any:
        source = _as_fp32(source) if _is_bf16(source) else source
        if target.scalar.name == "bf16":
            return _as_bf16(cast(builder, source, tl.float32, *rest, **named))
        return cast(builder, source, target, *rest, **named)

    return casted


def _is_bf16(operand: Any) -> bool:
    return isinstance(operand, interpreter.TensorHandle) and operand.dtype.scalar.name == "bf16"


def _as_fp32(handle: Any) -> Any:
    bits = interpreter._convert_float(handle.data, tl.bfloat16, tl.float32, None)
    return interpreter.TensorHandle(bits.view(np.float32), tl.float32)


def _as_bf16(handle: Any) -> Any:
    bits = interpreter._convert_float(handle.data, tl.float32, tl.bfloat16, None)
    return interpreter.TensorHandle(bits, tl.bfloat16)


def _reduces_narrow_floats_wrongly() -> bool:
    values = _as_bf16(interpreter.TensorHandle(np.array([1, 2, 3, 4], np.float32), tl.float32))
    block = tl.tensor(values, tl.block_type(tl.bfloat16, [4]))
    total = interpreter.ReduceOps(0, tl.standard._sum_combine, False).apply(block)
    return bool(_as_fp32(total.handle).data.item() != 10)


@patch("triton", probe=_reduces_narrow_floats_wrongly)
def narrow_reductions() -> Iterator[Any]:
    """Reductions and scans work on bf16's bit patterns, and add fp16 in the worst order.

    Here they run in fp32 and round once. A GPU's tree of additions rounds no less.
    """
    for operations in (interpreter.ReduceOps, interpreter.ScanOps):
        yield mock.patch.object(operations, "apply_impl", _reducing_in_fp32(operations.apply_impl))


def _reducing_in_fp32(reduce: Callable[..., Any]) -> Callable[..., Any]:
    cast = interpreter.interpreter_semantic.cast

    def reduced(operation: Any, blocks: Any, *rest: Any, **named: Any) -> Any:
        narrow = blocks[0].dtype
        is_tritons_own = operation.combine_fn.fn.__module__ == tl.standard.__name__
        if narrow.name not in _FLOATS or narrow.name == "fp32" or not is_tritons_own:
            return reduce(operation, blocks, *rest, **named)
        results = reduce(operation, (cast(blocks[0], tl.float32), *blocks[1:]), *rest, **named)
        first, *indices = results if isinstance(results, list | tuple) else [results]
        return cast(first, narrow), *indices

    return reduced


def _maximum_keeps_nan() -> bool:
    builder = interpreter.interpreter_builder
    return bool(builder.create_maxnumf(builder.get_fp32(np.nan), builder.get_fp32(1)).data != 1)


@patch("triton", probe=_maximum_keeps_nan)
def maximum_drops_nan() -> Iterator[Any]:
    """On a GPU, `tl.maximum` and `tl.minimum` of NaN and a number give the number."""
    for name, pick in (("create_maxnumf", np.fmax), ("create_minnumf", np.fmin)):
        yield mock.patch.object(
            interpreter.InterpreterBuilder,
            name,
            lambda builder, left, right, pick=pick: builder.binary_op(left, right, pick),
        )


@patch("triton")
def position_independent_sums() -> Iterator[Any]:
    """BLAS and numpy may round a row differently by its place in the block, or by its padding.

    Two programs that store the same row would then seem to race. In fp64 the place does not show.
    It changes the last bits, so it is applied only where bits are compared.
    """
    usual, usual_sum = interpreter.InterpreterBuilder.create_dot, interpreter.ReduceOps.sum

    def sum_in_fp64(operation: Any, block: Any) -> Any:
        if block.dtype != tl.float32:
            return usual_sum(operation, block)
        data = block.handle.data.astype(np.float64)
        total = data.sum(axis=operation.axis, keepdims=operation.keep_dims)
        return operation.to_tensor(total.astype(np.float32), block.dtype)

    def dot_in_fp64(
        builder: Any, left: Any, right: Any, total: Any, *rest: Any, **named: Any
    ) -> Any:
        if left.dtype.name not in _FLOATS:
            return usual(builder, left, right, total, *rest, **named)
        a, b = (_widened(each).astype(np.float64) for each in (left, right))
        return interpreter.TensorHandle((a @ b + total.data).astype(total.data.dtype), total.dtype)

    yield mock.patch.object(interpreter.InterpreterBuilder, "create_dot", dot_in_fp64)
    yield mock.patch.object(interpreter.ReduceOps, "sum", sum_in_fp64)


def _widened(handle: Any) -> Any:
    if handle.data.dtype.kind == "f":
        return handle.data
    return interpreter._convert_float(handle.data, handle.dtype, tl.float32, None).view(np.float32)


def _compares_to_a_float() -> bool:
    builder = interpreter.interpreter_builder
    return bool(builder.create_fcmpOGT(builder.get_fp32(1), builder.get_fp32(0)).dtype != tl.int1)


@patch("triton", probe=_compares_to_a_float)
def boolean_comparisons() -> Iterator[Any]:
    """A comparison's result claims its operands' type, so `mask & (scalar > 0.0)` crashes."""
    usual = interpreter.InterpreterBuilder.binary_op

    def binary_op(builder: Any, *operands: Any) -> Any:
        result = usual(builder, *operands)
        if result.data.dtype == bool:
            result.dtype = tl.int1
        return result

    yield mock.patch.object(interpreter.InterpreterBuilder, "binary_op", binary_op)


@patch("triton")
def bf16_atomic_sums() -> Iterator[Any]:
    """The interpreter has no atomic add for bf16. Only one program runs at a time."""
    usual = interpreter.InterpreterBuilder.create_atomic_rmw

    @functools.wraps(usual)  # `access.py` finds the options by their names
    def update(
        builder: Any, how: Any, pointers: Any, value: Any, mask: Any, *rest: Any, **named: Any
    ) -> Any:
        if not (how.name == "FADD" and _is_bf16(value)):
            return usual(builder, how, pointers, value, mask, *rest, **named)
        old, pending = np.zeros(value.data.shape, np.uint16), mask.data.copy()
        while pending.any():  # elements with the same address take turns
            places = np.flatnonzero(pending)
            _, first = np.unique(pointers.data.ravel()[places], return_index=True)
            turn = np.zeros(pending.shape, bool)
            turn.flat[places[first]] = True
            old = interpreter._interpreter.load(pointers.data, turn, old, old.dtype)
            total = _as_fp32(interpreter.TensorHandle(old, tl.bfloat16)).data + _as_fp32(value).data
            rounded = _as_bf16(interpreter.TensorHandle(total, tl.float32))
            interpreter._interpreter.store(pointers.data, rounded.data, turn)
            pending &= ~turn
        return interpreter.TensorHandle(old, tl.bfloat16)

    yield mock.patch.object(interpreter.InterpreterBuilder, "create_atomic_rmw", update)


@patch("triton")
def float_exchanges() -> Iterator[Any]:
    """The interpreter's `atomic_xchg` takes only integers."""
    usual = interpreter.InterpreterBuilder.create_atomic_rmw

    @functools.wraps(usual)
    def update(builder: Any, how: Any, pointers: Any, value: Any, *rest: Any, **named: Any) -> Any:
        if not (how.name == "XCHG" and value.data.dtype.kind == "f"):
            return usual(builder, how, pointers, value, *rest, **named)
        bits = np.ascontiguousarray(value.data).view(f"i{value.data.itemsize}")
        whole = interpreter.TensorHandle(bits, tl.dtype(f"int{8 * bits.itemsize}"))
        old = usual(builder, how, pointers, whole, *rest, **named)
        return interpreter.TensorHandle(old.data.view(value.data.dtype), value.dtype)

    yield mock.patch.object(interpreter.InterpreterBuilder, "create_atomic_rmw", update)


def _lacks_descriptor_atomics() -> bool:
    return not hasattr(interpreter.InterpreterBuilder, "create_descriptor_reduce")


@patch("triton", probe=_lacks_descriptor_atomics)
def descriptor_atomics() -> Iterator[Any]:
    """The interpreter has no `atomic_add` and its kin for a tensor descriptor."""
    ir = interpreter._ir

    def reduce(builder: Any, kind: Any, descriptor: Any, value: Any, offsets: Any) -> None:
        name = kind.name
        if value.dtype.scalar.is_floating():
            if name != "ADD":
                raise NotImplementedError(f"a descriptor's atomic_{name.lower()} of floats")
            name = "FADD"
        elif value.dtype.scalar.is_int_unsigned() and name in ("MIN", "MAX"):
            name = f"U{name}"
        pointers, mask = descriptor.materialize_pointers(offsets)
        builder.create_atomic_rmw(
            getattr(ir.ATOMIC_OP, name),
            pointers,
            value,
            interpreter.TensorHandle(np.asarray(getattr(mask, "data", mask), bool), tl.int1),
            ir.MEM_SEMANTIC.RELAXED,
            ir.MEM_SYNC_SCOPE.GPU,
        )

    builder = interpreter.InterpreterBuilder
    yield mock.patch.object(builder, "create_descriptor_reduce", reduce, create=True)


def _miscounts() -> bool:
    values = interpreter.TensorHandle(np.array([1] * 255 + [2], np.int8), tl.int8)
    return bool(interpreter.interpreter_builder.create_histogram(values, 2, None).data[1] != 255)


@patch("triton", probe=_miscounts)
def exact_histograms() -> Iterator[Any]:
    """The interpreter counts in the values' own type, and puts `num_bins` in the last bin."""

    def histogram(_: Any, values: Any, bins: int, mask: Any) -> Any:
        counted = (values.data >= 0) & (values.data < bins) & (True if mask is None else mask.data)
        counts = np.bincount(values.data[counted].astype(np.int64), minlength=bins)
        return interpreter.TensorHandle(counts.astype(np.int32), tl.int32)

    yield mock.patch.object(interpreter.InterpreterBuilder, "create_histogram", histogram)


ALL = (
    float_conversion,
    bf16_arithmetic,
    saturating_casts,
    narrow_reductions,
    maximum_drops_nan,
    boolean_comparisons,
    bf16_atomic_sums,
    float_exchanges,
    descriptor_atomics,
    exact_histograms,
)
