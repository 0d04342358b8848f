"""The elementwise PTX instructions, as functions from the bits of registers to bits.

Each function is declared with a pattern for its whole opcode, so an unknown modifier matches
nothing. The pattern's groups are its keyword arguments. An approximation gets the exact result.
"""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from roofproof.sanitizer.interpreter.ptx_types import (
    decoded,
    encoded,
    flushed,
    integers,
    joined,
    split,
)

Operation = Callable[..., Any]

_INTEGER = r"\.(?P<kind>[bsu](?:16|32|64))"
_FLOAT = r"\.(?P<kind>f32|b?f16(?:x2)?)"
_FTZ = r"(?P<ftz>\.ftz)?"
_FLOAT_MODIFIERS = rf"(?:\.rn|\.approx|\.full)?{_FTZ}(?P<sat>\.sat)?"
_CONVERTED_INTEGER = "[su](?:8|16|32)"
_FLOAT_FUNCTIONS: dict[str, Operation] = {
    "neg": np.negative,
    "abs": np.abs,
    "ex2": np.exp2,
    "lg2": np.log2,
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
_ARITHMETIC: dict[str, Operation] = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
_LOGIC: dict[str, Operation] = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_INTEGER_OPERATORS = _ARITHMETIC | _LOGIC | {"min": np.minimum, "max": np.maximum}
_COMPARISONS: dict[str, Operation] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_COMPARISON = rf"\.(?P<name>{'|'.join(_COMPARISONS)})"
_TO_WHOLE: dict[str, Operation] = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_DECLARED: list[tuple[str, Operation]] = []


def operation_of(opcode: str, operands: int) -> Operation | None:
    """None if the instruction is not emulated, or not with that many source operands."""
    for pattern, function in _DECLARED:
        parameters = inspect.signature(function).parameters.values()
        takes = sum(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)
        if takes == operands and (match := re.fullmatch(pattern, opcode)):
            return functools.partial(function, **match.groupdict())
    return None


def _instruction(pattern: str) -> Callable[[Operation], Operation]:
    def declare(function: Operation) -> Operation:
        _DECLARED.append((pattern, function))
        return function

    return declare


@_instruction(r"mov\.(?:[bsu](?:16|32|64)|f32|pred)")
def _move(a: Any) -> Any:
    return a


@_instruction(r"selp\.(?:[bsu](?:16|32|64)|f32)")
def _select(a: Any, b: Any, predicate: Any) -> Any:
    return np.where(predicate, a.astype(np.uint64), b.astype(np.uint64))


def _floats(bits: Any, kind: str, ftz: str | None) -> Any:
    return flushed(decoded(bits, kind), kind) if ftz else decoded(bits, kind)


def _in_floats(
    function: Operation, *operands: Any, kind: str, ftz: str | None, sat: str | None = None
) -> Any:
    exact = function(*(_floats(each, kind, ftz) for each in operands))
    if sat:
        exact = np.fmin(np.fmax(exact, 0), 1)
    return encoded(flushed(exact, kind) if ftz else exact, kind)


@_instruction(rf"(?P<name>{'|'.join(_FLOAT_FUNCTIONS)}){_FLOAT_MODIFIERS}{_FLOAT}")
def _float_function(a: Any, *, name: str, **modifiers: Any) -> Any:
    return _in_floats(_FLOAT_FUNCTIONS[name], a, **modifiers)


@_instruction(rf"(?P<name>add|sub|mul|div){_FLOAT_MODIFIERS}{_FLOAT}")
def _float_arithmetic(a: Any, b: Any, *, name: str, **modifiers: Any) -> Any:
    return _in_floats(_ARITHMETIC.get(name, np.divide), a, b, **modifiers)


@_instruction(rf"(?:fma|mad){_FLOAT_MODIFIERS}{_FLOAT}")
def _float_multiply_add(a: Any, b: Any, c: Any, **modifiers: Any) -> Any:
    return _in_floats(lambda x, y, z: x * y + z, a, b, c, **modifiers)


@_instruction(rf"(?P<name>min|max){_FTZ}(?P<nan>\.NaN)?(?P<xorsign>\.xorsign\.abs)?{_FLOAT}")
def _float_extreme(a: Any, b: Any, *, name: str, nan: str, xorsign: str, **modifiers: Any) -> Any:
    def picked(x: Any, y: Any) -> Any:
        if xorsign:
            sign = np.where(np.signbit(x) == np.signbit(y), 1, -1)
            x, y = np.abs(x), np.abs(y)
        is_less = (x < y) | ((x == y) & np.signbit(x))  # -0 is less than +0
        result = np.where(is_less == (name == "min"), x, y)
        either = np.maximum(x, y) if nan else np.fmax(x, y)
        result = np.where(np.isnan(x) | np.isnan(y), either, result)
        return result * sign if xorsign else result

    return _in_floats(picked, a, b, **modifiers)


@_instruction(rf"setp{_COMPARISON}(?P<unordered>u)?{_FTZ}\.(?P<kind>f32|b?f16)")
def _compare_floats(a: Any, b: Any, *, name: str, unordered: str, ftz: str, kind: str) -> Any:
    x, y = _floats(a, kind, ftz), _floats(b, kind, ftz)
    return np.where(np.isnan(x) | np.isnan(y), bool(unordered), _COMPARISONS[name](x, y))


@_instruction(r"testp\.(?P<name>finite|infinite|notanumber)\.f32")
def _test_float(a: Any, *, name: str) -> Any:
    tests = {"finite": np.isfinite, "infinite": np.isinf, "notanumber": np.isnan}
    return tests[name](decoded(a, "f32"))


@_instruction(rf"setp{_COMPARISON}{_INTEGER}")
def _compare_integers(a: Any, b: Any, *, name: str, kind: str) -> Any:
    return _COMPARISONS[name](integers(a, kind), integers(b, kind))


@_instruction(r"(?P<name>and|or|xor)\.pred")
def _combine_predicates(a: Any, b: Any, *, name: str) -> Any:
    return _LOGIC[name](a != 0, b != 0)


@_instruction(r"not\.pred")
def _negate_predicate(a: Any) -> Any:
    return a == 0


@_instruction(rf"(?P<name>not|neg|abs){_INTEGER}")
def _integer_function(a: Any, *, name: str, kind: str) -> Any:
    return {"not": np.invert, "neg": np.negative, "abs": np.abs}[name](integers(a, kind))


@_instruction(rf"(?P<name>add|sub|min|max|and|or|xor){_INTEGER}")
@_instruction(rf"(?P<name>mul)\.lo{_INTEGER}")
def _integer_operator(a: Any, b: Any, *, name: str, kind: str) -> Any:
    return _INTEGER_OPERATORS[name](integers(a, kind), integers(b, kind))


@_instruction(r"mul\.(?P<part>hi|wide)\.(?P<kind>[su](?:16|32))")
def _long_multiply(a: Any, b: Any, *, part: str, kind: str) -> Any:
    x, y = (integers(integers(each, kind), f"{kind[0]}64") for each in (a, b))
    return (x * y) >> (int(kind[1:]) if part == "hi" else 0)


@_instruction(rf"mad\.lo{_INTEGER}")
def _integer_multiply_add(a: Any, b: Any, c: Any, *, kind: str) -> Any:
    return integers(a, kind) * integers(b, kind) + integers(c, kind)


@_instruction(rf"sh(?P<side>[lr]){_INTEGER}")
def _shift(a: Any, b: Any, *, side: str, kind: str) -> Any:
    """In numpy as in PTX, a shift by the whole width leaves only zeros or sign bits."""
    count = integers(np.minimum(integers(b, "u32"), 64), kind)
    return integers(a, kind) << count if side == "l" else integers(a, kind) >> count


@_instruction(r"shf\.(?P<side>[lr])\.(?P<mode>wrap|clamp)\.b32")
def _funnel_shift(low: Any, high: Any, c: Any, *, side: str, mode: str) -> Any:
    count = integers(c, "u32") % 32 if mode == "wrap" else np.minimum(integers(c, "u32"), 32)
    return joined([low, high], 32) >> (32 - count if side == "l" else count)


@_instruction(r"lop3\.b32")
def _logic_by_table(a: Any, b: Any, c: Any, table: Any) -> Any:
    a, b, c = (integers(each, "u32") for each in (a, b, c))
    result = np.zeros(1, np.uint32)
    for row, is_set in enumerate(split(table, 1, 8)):
        matches = (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        result = result | np.where(is_set, matches, 0)
    return result


@_instruction(r"prmt\.b32")
def permute_bytes(low: Any, high: Any, selectors: Any) -> Any:
    """A selector's low three bits pick a byte. Its top bit asks for that byte's sign instead."""
    source, picked = joined([low, high], 32), []
    for selector in split(selectors, 4, 4):
        byte = (source >> (8 * (selector & 7))) & 0xFF
        picked.append(np.where(selector & 8, (byte >> 7) * 0xFF, byte))
    return joined(picked, 8)


@_instruction(r"bfe\.(?P<kind>[su]32)")
def _extract_field(a: Any, start: Any, length: Any, *, kind: str) -> Any:
    wide = f"{kind[0]}64"
    start, length = (integers(np.minimum(integers(n, "u8"), 32), wide) for n in (start, length))
    field = integers(integers(a, kind), wide) >> start
    return (field << (64 - length)) >> (64 - length)


@_instruction(r"cvt\.(?P<target>[su](?:8|16|32|64))\.(?P<source>[su](?:8|16|32|64))")
def _integer_to_integer(a: Any, *, target: str, source: str) -> Any:
    return integers(integers(a, source), target)


@_instruction(rf"cvt\.(?P<mode>r[nz])\.(?P<target>f32|b?f16)\.(?P<source>{_CONVERTED_INTEGER})")
def _integer_to_float(a: Any, *, mode: str, target: str, source: str) -> Any:
    return encoded(integers(a, source).astype(np.float64), target, mode)


@_instruction(
    rf"cvt\.(?P<mode>r[nzmp]i)(?:\.sat)?\.(?P<target>{_CONVERTED_INTEGER})\.(?P<source>f32|b?f16)"
)
def _float_to_integer(a: Any, *, mode: str, target: str, source: str) -> Any:
    dtype = integers(a, target).dtype
    whole = np.nan_to_num(_TO_WHOLE[mode](decoded(a, source)))
    return np.clip(whole, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@_instruction(r"cvt\.(?P<mode>r[nzmp]i)\.f32\.f32")
def _float_to_whole(a: Any, *, mode: str) -> Any:
    return encoded(_TO_WHOLE[mode](decoded(a, "f32")), "f32")


_NARROWING = r"cvt(?:\.(?P<mode>rn|rz|rna))?(?P<finite>\.satfinite)?"
_PAIR = "(?:b?f16|e4m3|e5m2|e2m1)x2"


@_instruction(rf"{_NARROWING}\.(?P<target>t?f32|b?f16)\.(?P<source>f32|b?f16)")
@_instruction(rf"{_NARROWING}\.(?P<target>{_PAIR})\.(?P<source>{_PAIR})")
def _float_to_float(a: Any, *, mode: str, finite: str, target: str, source: str) -> Any:
    return encoded(decoded(a, source), target, mode or "rn", finite=bool(finite))


@_instruction(rf"{_NARROWING}\.(?P<target>{_PAIR})\.f32")
def _floats_to_pair(high: Any, low: Any, *, mode: str, finite: str, target: str) -> Any:
    pair = np.stack(np.broadcast_arrays(decoded(low, "f32"), decoded(high, "f32")))
    return encoded(pair, target, mode or "rn", finite=bool(finite))
