"""Makes Triton's interpreter compute what a GPU would, so that a sound kernel passes on a CPU.

As shipped (3.6 and 3.7), it rounds to bf16 and FP8 wrongly, decodes E4M3's NaN as 480, and does
bf16 arithmetic on the bit patterns. This patches its private parts, never a kernel.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

from roofproof.spec.attention.step import E4M3

_FLOATS = {
    "fp8e4nv": E4M3,
    "fp8e5": torch.float8_e5m2,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
}
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


@functools.cache
def mend_interpreter() -> None:
    builder = interpreter.InterpreterBuilder
    interpreter._convert_float = _rounding_correctly(interpreter._convert_float)
    for name in ("binary_op", "unary_op", "create_fma", "create_dot", "create_rsqrt"):
        setattr(builder, name, _computing_bf16_in_fp32(getattr(builder, name)))
    builder.cast_impl = _casting_bf16_through_fp32(builder.cast_impl)
    builder.get_bf16 = lambda self, value: _as_bf16(self.get_fp32(value))
    interpreter._patch_lang_tensor = _with_run_time_loop_bounds(interpreter._patch_lang_tensor)
    # Integer overflow is reported only in debug mode, but is looked for in any case, and slowly.
    running = interpreter.interpreter_builder
    running.options = dataclasses.replace(running.options, sanitize_overflow=running.options.debug)
    interpreter._patch_lang = _once_a_launch(interpreter._patch_lang)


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


def _with_run_time_loop_bounds(patch: Callable[..., None]) -> Callable[..., None]:
    """Triton 3.6 calls int() on an array of one element, which numpy 2.4 refuses."""

    def patched(tensor: Any, scope: Any) -> None:
        patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    return patched


def _once_a_launch(patch: Callable[..., Any]) -> Callable[..., Any]:
    """Every call of a jit function patches the language again, which is most of the run time."""

    def patched(function: Any) -> Any:
        if not tl.core.is_builtin(tl.load) and not tl.core.is_builtin(tl.core.load):
            return interpreter._LangPatchScope()
        return patch(function)

    return patched


def _is_bf16(operand: Any) -> bool:
    return isinstance(operand, interpreter.TensorHandle) and operand.dtype.scalar.name == "bf16"


def _as_fp32(handle: Any) -> Any:
    bits = interpreter._convert_float(handle.data, tl.bfloat16, tl.float32, None)
    return interpreter.TensorHandle(bits.view(np.float32), tl.float32)


def _as_bf16(handle: Any) -> Any:
    bits = interpreter._convert_float(handle.data, tl.float32, tl.bfloat16, None)
    return interpreter.TensorHandle(bits, tl.bfloat16)
