"""Converts between the bits in a PTX register and the numbers that an instruction sees there.

A register is an array of integers, of any width. Reading it as a type truncates or extends it.
Floats are read as fp64, which holds them exactly. A pair such as `f16x2` gets a leading axis.
"""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np


class _Format(NamedTuple):
    width: int
    mantissa: int
    largest: int  # the code of the largest finite number
    has_infinity: bool = True

    @property
    def least_exponent(self) -> int:
        return 2 - (1 << (self.width - self.mantissa - 2))


_FORMATS = {
    "f32": _Format(32, 23, 0x7F7FFFFF),
    "tf32": _Format(19, 10, 0x3FBFF),
    "f16": _Format(16, 10, 0x7BFF),
    "bf16": _Format(16, 7, 0x7F7F),
    "e5m2": _Format(8, 2, 0x7B),
    "e4m3": _Format(8, 3, 0x7E, has_infinity=False),
    "e2m1": _Format(4, 1, 0x7, has_infinity=False),
}
_ROUNDINGS: dict[str, Any] = {"rn": np.rint, "rz": np.floor, "rna": lambda x: np.floor(x + 0.5)}


def integers(bits: Any, kind: str) -> Any:
    """`kind` is a type such as `s32`, `u8` or `b16`."""
    return bits.astype(f"{'i' if kind[0] == 's' else 'u'}{int(kind[1:]) // 8}", copy=False)


def split(bits: Any, width: int, count: int) -> list[Any]:
    """The lowest field comes first."""
    bits = bits.astype(np.uint64)
    return [(bits >> (n * width)) & (2**width - 1) for n in range(count)]


def joined(fields: Iterable[Any], width: int) -> Any:
    return sum(
        (field.astype(np.uint64) & (2**width - 1)) << (n * width) for n, field in enumerate(fields)
    )


def decoded(bits: Any, kind: str) -> Any:
    if kind == "f32":
        return integers(bits, "u32").view(np.float32).astype(np.float64)
    name = kind.removesuffix("x2")
    codes = split(bits, _FORMATS[name].width, 1 if name == kind else 2)
    return _every_value(name)[codes[0] if name == kind else np.stack(codes)]


@functools.cache
def _every_value(name: str) -> Any:
    form = _FORMATS[name]
    codes = np.arange(2 ** (form.width - 1))
    binade = np.maximum((codes >> form.mantissa) - 1, 0)
    steps = codes - (binade << form.mantissa)
    values = np.ldexp(steps.astype(np.float64), binade + form.least_exponent - form.mantissa)
    values[form.largest + 1 :] = np.nan
    if form.has_infinity:
        values[form.largest + 1] = np.inf
    return np.concatenate([values, -values])


def encoded(values: Any, kind: str, rounding: str = "rn", *, finite: bool = False) -> Any:
    """A float's code counts the steps from zero, so a rounding that carries needs no care."""
    if (kind, rounding, finite) == ("f32", "rn", False):
        return values.astype(np.float32).view(np.uint32)
    form = _FORMATS[kind.removesuffix("x2")]
    size = np.clip(np.nan_to_num(np.abs(values)), 0, 2.0**200)
    exponent = np.frexp(np.maximum(size, 2.0**form.least_exponent))[1].astype(np.int64) - 1
    steps = _ROUNDINGS[rounding](np.ldexp(size, form.mantissa - exponent)).astype(np.int64)
    codes = ((exponent - form.least_exponent) << form.mantissa) + steps
    may_be_infinite = (np.isinf(values) | (rounding != "rz")) & (not finite)
    codes = np.minimum(codes, form.largest + may_be_infinite)
    sign = 1 << (form.width - 1)
    codes = np.where(np.isnan(values), sign - 1, codes + sign * np.signbit(values))
    if kind == "tf32":
        return codes << (32 - form.width)
    return joined(codes, form.width) if kind.endswith("x2") else codes


def flushed(values: Any, kind: str) -> Any:
    """Subnormal numbers become zeros of the same sign."""
    least = 2.0 ** _FORMATS[kind.removesuffix("x2")].least_exponent
    return np.where(np.abs(values) < least, values * 0, values)
