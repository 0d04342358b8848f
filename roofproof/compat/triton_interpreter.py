"""Makes Triton's interpreter compute what a GPU would, so that a sound kernel passes on a CPU.

These patch the interpreter's private parts, and never a kernel.
"""

import contextlib
import operator
from collections.abc import Callable, Iterator
from itertools import permutations
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

from roofproof.compat import triton_speed
from roofproof.compat.patch import applied, patch

_FLOATS = {
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
}
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


def mended_interpreter() -> contextlib.AbstractContextManager[None]:
    return applied(float_conversion, bf16_arithmetic, run_time_loop_bounds, *triton_speed.ALL)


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
    def converted(data: Any, source: Any, target: Any, rounding: Any) -> Any:
        toward_zero = rounding == interpreter._ir.ROUNDING_MODE.RTZ
        if toward_zero or not {source.name, target.name} <= _FLOATS.keys():
            return convert(data, source, target, rounding)
        bits = np.array(data, order="C").view(f"i{data.itemsize}")
        values, dtype = torch.from_numpy(bits).view(_FLOATS[source.name]), _FLOATS[target.name]
        if dtype.itemsize == 1:
            values = values.float().clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
        return values.to(dtype).view(_BITS[dtype.itemsize]).numpy().view(f"u{dtype.itemsize}")

    return converted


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
    def computed(builder: Any, *operands: Any) -> Any:
        if not _is_bf16(operands[0]):
            return operation(builder, *operands)
        result = operation(builder, *(_as_fp32(x) if _is_bf16(x) else x for x in operands))
        keeps_its_type = result.data.dtype == bool or operation.__name__ == "create_dot"
        return result if keeps_its_type else _as_bf16(result)

    return computed


def _casting_bf16_through_fp32(cast: Callable[..., Any]) -> Callable[..., Any]:
    def casted(builder: Any, source: Any, target: Any) -> Any:
        source = _as_fp32(source) if _is_bf16(source) else source
        if target.scalar.name == "bf16":
            return _as_bf16(cast(builder, source, tl.float32))
        return cast(builder, source, target)

    return casted


def _is_bf16(operand: Any) -> bool:
    return isinstance(operand, interpreter.TensorHandle) and operand.dtype.scalar.name == "bf16"


def _as_fp32(handle: Any) -> Any:
    bits = interpreter._convert_float(handle.data, tl.bfloat16, tl.float32, None)
    return interpreter.TensorHandle(bits.view(np.float32), tl.float32)


def _as_bf16(handle: Any) -> Any:
    bits = interpreter._convert_float(handle.data, tl.float32, tl.bfloat16, None)
    return interpreter.TensorHandle(bits, tl.bfloat16)


def _refuses_loop_bounds() -> bool:
    scalar = type("Scalar", (), {"handle": SimpleNamespace(data=np.array([3]))})
    interpreter._patch_lang_tensor(scalar, interpreter._LangPatchScope())
    return operator.index(scalar()) != 3


@patch("triton", probe=_refuses_loop_bounds)
def run_time_loop_bounds() -> Iterator[Any]:
    """Triton 3.6 calls int() on an array of one element, which numpy 2.4 refuses."""
    usual = interpreter._patch_lang_tensor

    def patched(tensor: Any, scope: Any) -> None:
        usual(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    yield mock.patch.object(interpreter, "_patch_lang_tensor", patched)
