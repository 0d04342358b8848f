"""NVIDIA's libdevice in numpy, for the interpreter. A fast variant gets the exact result."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

from roofproof.compat.patch import patch
from roofproof.sanitizer.interpreter.ptx_instructions import permute_bytes
from roofproof.sanitizer.limits import SimulationLimitError

_Compute = Callable[..., Any]
_FLOATS = ("fp32", "fp64")
_INTEGERS = ("int32", "uint32", "int64", "uint64")


class _Function(NamedTuple):
    compute: _Compute
    takes: tuple[str, ...]  # the types that the first operand may have
    gives: Any = None  # the first operand's type, if None


def _in_fp64(compute: _Compute) -> _Compute:
    return lambda *operands: compute(*(each.astype(np.float64) for each in operands))


def _from_torch(function: _Compute) -> _Compute:
    return lambda x: function(torch.from_numpy(x)).numpy()


def _rounded_away(x: Any) -> Any:
    """Adding a half first would round the largest float below a half up to one."""
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 1 / 2, whole + np.sign(x), whole)


def _directed(compute: _Compute, mode: str) -> _Compute:
    """Rounds to fp32 toward zero, down or up. In fp64 it shows which side the result is on."""

    def rounded(*operands: Any) -> Any:
        exact = _in_fp64(compute)(*operands)
        nearest = exact.astype(np.float32)
        goal = np.float32({"rz": 0, "rd": -np.inf, "ru": np.inf}[mode])
        is_upward = exact < goal
        falls_short = np.where(is_upward, nearest < exact, nearest > exact)
        return np.where(falls_short, np.nextafter(nearest, goal), nearest)

    return rounded


def _to_integer(to_whole: _Compute, dtype: Any) -> _Compute:
    """It saturates. NaN gives 0 in 32 bits, and only the top bit in 64."""
    limits = np.iinfo(dtype)
    for_nan = np.uint64(2**63).astype(dtype)

    def converted(x: Any) -> Any:
        whole = to_whole(x.astype(np.float64))
        result = np.maximum(whole, limits.min).astype(dtype)
        result[whole >= limits.max] = limits.max
        return np.where(np.isnan(x), for_nan, result)

    return converted


def _unsigned(x: Any) -> Any:
    return x.astype(f"u{x.itemsize}")


def _leading_zeros(x: Any) -> Any:
    bits = _unsigned(x)
    for shift in (1, 2, 4, 8, 16, 32):
        bits |= bits >> shift
    return np.bitwise_count(~bits)


def _first_set_bit(x: Any) -> Any:
    return np.where(x == 0, 0, np.bitwise_count(_unsigned(x ^ (x - 1))))


def _reversed_bits(x: Any) -> Any:
    bits, width = _unsigned(x), 8 * x.itemsize
    return sum(((bits >> n) & 1) << (width - 1 - n) for n in range(width))


def _high_product(x: Any, y: Any) -> Any:
    wide = object if x.dtype in (np.int64, np.uint64) else f"{x.dtype.kind}8"
    return (x.astype(wide) * y.astype(wide)) >> (8 * x.itemsize)


_AS_IN_NUMPY = """ceil floor trunc rint copysign fmod sqrt cbrt hypot exp exp2 expm1 log log2
    log10 log1p pow sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh"""
_WITH_A_FAST_VARIANT = ("sin", "cos", "tan", "tanh", "exp", "exp10", "log", "log2", "log10", "pow")
_FLOAT_FUNCTIONS: dict[str, _Compute] = {
    "add_rn": np.add,
    "sub_rn": np.subtract,
    "mul_rn": np.multiply,
    "div_rn": np.divide,
    "fast_dividef": np.divide,
    "rcp_rn": np.reciprocal,
    "sqrt_rn": np.sqrt,
    "nearbyint": np.rint,
    "erf": _from_torch(torch.erf),
    "erfc": _from_torch(torch.erfc),
    "erfcx": _from_torch(torch.special.erfcx),
    "erfinv": _from_torch(torch.erfinv),
    "normcdf": _from_torch(lambda x: torch.erfc(-x * 0.5**0.5) / 2),
    "normcdfinv": _from_torch(torch.special.ndtri),
    "cyl_bessel_i0": _from_torch(torch.special.i0),
    "cyl_bessel_i1": _from_torch(torch.special.i1),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rsqrt_rn": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "rhypot": lambda x, y: 1 / np.hypot(x, y),
    "exp10": lambda x: 10**x,
    "fdim": lambda x, y: np.where(x <= y, 0, x - y),
    "fma": lambda x, y, z: x * y + z,
    "fma_rn": lambda x, y, z: x * y + z,
    "round": _rounded_away,
    "saturatef": lambda x: np.fmin(np.fmax(x, 0), 1),
}
_FLOAT_FUNCTIONS |= {name: getattr(np, name) for name in _AS_IN_NUMPY.split()}
_FLOAT_FUNCTIONS |= {f"fast_{name}f": _FLOAT_FUNCTIONS[name] for name in _WITH_A_FAST_VARIANT}
_TO_WHOLE: dict[str, _Compute] = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}
_C_INTEGERS = {"int": "int32", "uint": "uint32", "ll": "int64", "ull": "uint64"}

_FUNCTIONS = {
    "abs": _Function(np.abs, _FLOATS + _INTEGERS),
    "ldexp": _Function(np.ldexp, _FLOATS),
    "scalbn": _Function(np.ldexp, _FLOATS),
    "nextafter": _Function(np.nextafter, _FLOATS),
    "isnan": _Function(np.isnan, _FLOATS, tl.int1),
    "isinf": _Function(np.isinf, _FLOATS, tl.int1),
    "finitef": _Function(np.isfinite, _FLOATS, tl.int1),
    "isfinited": _Function(np.isfinite, _FLOATS, tl.int1),
    "signbit": _Function(np.signbit, _FLOATS, tl.int32),
    "llrint": _Function(_to_integer(np.rint, np.int64), _FLOATS, tl.int64),
    "llround": _Function(_to_integer(_rounded_away, np.int64), _FLOATS, tl.int64),
    "int2float_rn": _Function(np.copy, ("int32",), tl.float32),
    "uint2float_rn": _Function(np.copy, ("uint32",), tl.float32),
    "double2float_rn": _Function(np.copy, ("fp64",), tl.float32),
    "float_as_int": _Function(lambda x: x.view(np.int32), ("fp32",), tl.int32),
    "float_as_uint": _Function(lambda x: x.view(np.uint32), ("fp32",), tl.uint32),
    "int_as_float": _Function(lambda x: x.view(np.float32), ("int32",), tl.float32),
    "uint_as_float": _Function(lambda x: x.view(np.float32), ("uint32",), tl.float32),
    "double_as_longlong": _Function(lambda x: x.view(np.int64), ("fp64",), tl.int64),
    "longlong_as_double": _Function(lambda x: x.view(np.float64), ("int64",), tl.float64),
    "popc": _Function(lambda x: np.bitwise_count(_unsigned(x)), _INTEGERS, tl.int32),
    "clz": _Function(_leading_zeros, _INTEGERS, tl.int32),
    "ffs": _Function(_first_set_bit, _INTEGERS, tl.int32),
    "brev": _Function(_reversed_bits, _INTEGERS),
    "mulhi": _Function(_high_product, _INTEGERS),
    "byte_perm": _Function(lambda x, y, picks: permute_bytes(x, y, picks & 0x7777), ("int32",)),
}
_FUNCTIONS |= {name: _Function(_in_fp64(each), _FLOATS) for name, each in _FLOAT_FUNCTIONS.items()}
_FUNCTIONS |= {
    f"{name}_{mode}": _Function(_directed(_FLOAT_FUNCTIONS[f"{name}_rn"], mode), ("fp32",))
    for name in ("mul", "div", "rcp", "sqrt")
    for mode in ("rz", "rd", "ru")
}
_FUNCTIONS |= {
    f"float2{name}_{mode}": _Function(_to_integer(to_whole, dtype), ("fp32",), tl.dtype(dtype))
    for name, dtype in _C_INTEGERS.items()
    for mode, to_whole in _TO_WHOLE.items()
}


def emulation_of(name: str) -> Callable[..., Any]:
    if name not in _FUNCTIONS:
        raise _not_emulated(f"libdevice.{name}")
    return functools.partial(_emulated, name)


def _not_emulated(feature: str) -> SimulationLimitError:
    return SimulationLimitError(feature, f"roofproof does not emulate {feature}")


def _emulated(name: str, *arguments: Any) -> Any:
    semantic, function = interpreter.interpreter_semantic, _FUNCTIONS[name]
    first, *others = tensors = [semantic.to_tensor(each) for each in arguments]
    for each in tensors:
        if each.dtype.name not in (function.takes if each is first else _FLOATS + _INTEGERS):
            raise _not_emulated(f"libdevice.{name} for {each.dtype}")
    for each in others:
        first, _ = semantic.broadcast_impl_value(first, each)
    operands = [first, *(semantic.broadcast_impl_value(first, each)[1] for each in others)]
    dtype = function.gives or first.dtype
    result_type = first.type.with_element_ty(dtype) if first.type.is_block() else dtype
    handle = interpreter.interpreter_builder.create_extern_elementwise(
        "libdevice", "", name, [each.handle for each in operands], result_type, True
    )
    return tl.tensor(handle, result_type)


@patch("triton")
def library_functions() -> Iterator[Any]:
    """The interpreter refuses libdevice, and computes `tl.erf` one element at a time."""
    yield mock.patch.multiple(
        interpreter.InterpreterBuilder, create_extern_elementwise=_called, create_erf=_erf
    )


def _called(
    builder: Any,
    library: str,
    path: str,
    name: str,
    operands: list[Any],
    result: Any,
    is_pure: bool,
) -> Any:
    if library != "libdevice" or name not in _FUNCTIONS:
        raise _not_emulated(f"the external function {name}")
    return _computed(name, operands, result.scalar)


def _erf(builder: Any, operand: Any) -> Any:
    return _computed("erf", [operand], operand.dtype.scalar)


def _computed(name: str, operands: list[Any], dtype: Any) -> Any:
    with np.errstate(all="ignore"):
        exact = _FUNCTIONS[name].compute(*(each.data for each in operands))
        return interpreter.TensorHandle(exact.astype(interpreter._get_np_dtype(dtype)), dtype)
