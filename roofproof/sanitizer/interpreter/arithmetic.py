"""Shows the current watcher how much floating-point arithmetic the interpreter does."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from triton.runtime import interpreter

from roofproof.compat.patch import patch
from roofproof.sanitizer import watcher

_ELEMENTWISE = ("fadd", "fsub", "fmul", "fdiv", "precise_divf")
_BITS_OF_NARROW_FORMATS = {"E2M1": 4, "E4M3": 8, "E5M2": 8}


@patch("triton")
def counted_arithmetic() -> Iterator[Any]:
    """The interpreter does not say what it computes."""
    builder = interpreter.InterpreterBuilder
    for name in _ELEMENTWISE:
        yield _counting(builder, f"create_{name}", lambda x, *_: x.data.size)
    if hasattr(builder, "create_approx_divf"):
        yield _counting(builder, "create_approx_divf", lambda x, *_: x.data.size)
    if hasattr(builder, "create_dot_scaled"):
        yield _counting_scaled_products(builder)
    yield _counting(builder, "create_fma", lambda x, *_: 2 * x.data.size)
    yield _counting(
        builder,
        "create_dot",
        lambda a, _, c, *__: 2 * c.data.size * a.data.shape[-1],
        lambda a, *_: 8 * a.data.itemsize,
    )
    yield _counting(interpreter.ReduceOps, "sum", _float_additions)


def _counting_scaled_products(builder: Any) -> Any:
    signature = inspect.signature(builder.create_dot_scaled)

    def flops(*operands: Any) -> int:
        given = signature.bind(builder, *operands).arguments
        is_packed = given["lhs_format_enum"].name == "E2M1" and given["lhs_k_pack"]
        depth = given["lhs"].data.shape[-1] * (2 if is_packed else 1)
        return int(2 * given["acc_handle"].data.size * depth)

    def bits(*operands: Any) -> int:
        given = signature.bind(builder, *operands).arguments
        formats = [given["lhs_format_enum"].name, given["rhs_format_enum"].name]
        return max(_BITS_OF_NARROW_FORMATS.get(name, 16) for name in formats)

    return _counting(builder, "create_dot_scaled", flops, bits)


def _float_additions(block: Any, *_: Any) -> int:
    return int(block.handle.data.size) if block.dtype.is_floating() else 0


def _counting(
    owner: Any,
    name: str,
    flops: Callable[..., int],
    product_bits: Callable[..., int] = lambda *_: 0,
) -> Any:
    operation = getattr(owner, name)

    def counted(self: Any, *operands: Any, **named: Any) -> Any:
        watcher.current.get().computes(flops(*operands), product_bits(*operands))
        return operation(self, *operands, **named)

    return mock.patch.object(owner, name, counted)
