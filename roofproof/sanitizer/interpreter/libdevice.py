"""NVIDIA's libdevice in numpy, for the interpreter. A fast variant gets the exact result."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from roofproof.sanitizer.limits import SimulationLimitError

_AS_IN_NUMPY = """abs ceil floor trunc rint copysign fmod sqrt cbrt hypot exp exp2 expm1 log log2
    log10 log1p pow sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh"""
_WITH_A_FAST_VARIANT = ("sin", "cos", "tan", "tanh", "exp", "log", "log2", "log10", "pow")
_FLOAT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add_rn": np.add,
    "sub_rn": np.subtract,
    "mul_rn": np.multiply,
    "div_rn": np.divide,
    "fast_dividef": np.divide,
    "rcp_rn": np.reciprocal,
    "sqrt_rn": np.sqrt,
    "nearbyint": np.rint,
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rsqrt_rn": lambda x: 1 / np.sqrt(x),
    "exp10": lambda x: 10**x,
    "fast_exp10f": lambda x: 10**x,
    "fma": lambda x, y, z: x * y + z,
    "fma_rn": lambda x, y, z: x * y + z,
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "saturatef": lambda x: np.fmin(np.fmax(x, 0), 1),
}
_FLOAT_FUNCTIONS |= {name: getattr(np, name) for name in _AS_IN_NUMPY.split()}
_FLOAT_FUNCTIONS |= {f"fast_{name}f": getattr(np, name) for name in _WITH_A_FAST_VARIANT}
_OTHER_FUNCTIONS: dict[str, tuple[Callable[..., Any], Any]] = {
    "isnan": (np.isnan, tl.int1),
    "isinf": (np.isinf, tl.int1),
    "finitef": (np.isfinite, tl.int1),
    "float2int_rn": (np.rint, tl.int32),
    "llrint": (np.rint, tl.int64),
}


def emulation_of(name: str) -> Callable[..., Any]:
    if name not in _FLOAT_FUNCTIONS | _OTHER_FUNCTIONS:
        raise _not_emulated(f"libdevice.{name}")
    return functools.partial(_emulated, name)


def _not_emulated(feature: str) -> SimulationLimitError:
    return SimulationLimitError(feature, f"roofproof does not emulate {feature}")


def _emulated(name: str, *arguments: Any) -> Any:
    tensors = [interpreter.interpreter_semantic.to_tensor(each) for each in arguments]
    if (given := tensors[0].dtype) not in (tl.float32, tl.float64):
        raise _not_emulated(f"libdevice.{name} for {given}")
    function, dtype = _OTHER_FUNCTIONS.get(name) or (_FLOAT_FUNCTIONS[name], given)
    exact = function(*(each.handle.data.astype(np.float64) for each in tensors))
    handle = interpreter.TensorHandle(exact.astype(interpreter._get_np_dtype(dtype)), dtype)
    is_a_block = any(each.type.is_block() for each in tensors)
    return tl.tensor(handle, tl.block_type(dtype, [*exact.shape]) if is_a_block else dtype)
