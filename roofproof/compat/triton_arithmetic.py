"""Shows the current watcher how much floating-point arithmetic the interpreter does."""

from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from triton.runtime import interpreter

from roofproof.compat import watcher
from roofproof.compat.patch import patch

_ELEMENTWISE = ("fadd", "fsub", "fmul", "fdiv", "precise_divf")


def _hides_arithmetic() -> bool:
    return bool(interpreter.InterpreterBuilder.create_fadd.__module__ != __name__)


@patch("triton", probe=_hides_arithmetic)
def counted_arithmetic() -> Iterator[Any]:
    """The interpreter does not say what it computes."""
    builder = interpreter.InterpreterBuilder
    for name in _ELEMENTWISE:
        yield _counting(builder, f"create_{name}", lambda x, _: x.data.size)
    yield _counting(builder, "create_fma", lambda x, *_: 2 * x.data.size)
    yield _counting(builder, "create_dot", lambda a, _, c, *__: 2 * c.data.size * a.data.shape[-1])
    yield _counting(interpreter.ReduceOps, "sum", lambda x: x.handle.data.size * _is_float(x))


def _is_float(block: Any) -> bool:
    return bool(block.dtype.is_floating())


def _counting(owner: Any, name: str, flops: Callable[..., int]) -> Any:
    operation = getattr(owner, name)

    def counted(self: Any, *operands: Any) -> Any:
        watcher.current.get().computes(flops(*operands))
        return operation(self, *operands)

    return mock.patch.object(owner, name, counted)
