"""Gives a kernel's Python the meaning that Triton's compiler gives it."""

import ast
import functools
import operator
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import triton.language as tl
from triton.language import core
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from roofproof.compat.patch import patch
from roofproof.sanitizer.interpreter import libdevice, loops, offsets
from roofproof.sanitizer.interpreter.launch import changing_tensor_methods, scalar
from roofproof.sanitizer.interpreter.rewriter import RUNTIME, Rewriter

_SEMANTIC = interpreter.interpreter_semantic
loop, counted_while, after_a_skip = loops.loop, loops.counted_while, loops.after_a_skip
_BINARY_OPERATORS = (
    "__add__",
    "__sub__",
    "__mul__",
    "__truediv__",
    "__floordiv__",
    "__mod__",
    "__and__",
    "__or__",
    "__xor__",
    "__lshift__",
    "__rshift__",
    "__lt__",
    "__le__",
    "__gt__",
    "__ge__",
)


def logical(is_and: bool, *operands: Callable[[], Any]) -> Any:
    """Only a constant ends `and` or `or` early. Tensors are combined element by element."""
    tensors = []
    for operand in operands:
        if isinstance(value := operand(), tl.tensor):
            tensors.append(value)
        elif bool(value) != is_and:
            return value
    combine = tl.tensor.logical_and if is_and else tl.tensor.logical_or
    return functools.reduce(combine, tensors) if tensors else value


def negated(value: Any) -> Any:
    is_a_block = isinstance(value, tl.tensor) and value.type.is_block()
    return value.__not__() if is_a_block else not value


def note_a_running_sum(total: Any) -> None:
    if type(total) is tl.tensor and total.dtype.is_int():
        offsets.mark_a_running_sum(total.handle)


def callee(function: Any) -> Any:
    """What a call means. The interpreter patches only the attributes of `tl`, not their aliases."""
    if type(function) is FunctionType:
        if function.__module__.startswith("triton.language."):
            return _builtin(function)
    elif function is min or function is max:
        return functools.partial(_extreme, function)
    elif type(function) is type and function.__module__ == core.__name__:
        if function.__name__ == "condition":  # it only gives a `while` loop hints
            return lambda holds, *_, **__: holds
        return getattr(core, function.__name__)  # `static_range`
    return function


def _builtin(function: Any) -> Any:
    if function.__module__.endswith(".libdevice"):
        return libdevice.emulation_of(function.__name__)
    if not core.is_builtin(function):
        return function
    patched = getattr(sys.modules[function.__module__], function.__qualname__, function)
    return functools.partial(function, _semantic=_SEMANTIC) if patched is function else patched


def _extreme(pick: Any, *values: Any) -> Any:
    if not any(isinstance(each, tl.tensor) for each in values):
        return pick(*values)
    return functools.reduce(tl.minimum if pick is min else tl.maximum, values)


def _and_returns_a_block() -> bool:
    rewritten = interpreter.FunctionRewriter.ast_transformer.visit(ast.parse("x = a and b"))
    return any(isinstance(node, ast.BoolOp) for node in ast.walk(rewritten))


@patch("triton", probe=_and_returns_a_block)
def compiled_meanings() -> Iterator[Any]:
    """`and`, `or`, `not`, `min` and `range` are Python's, and aliases and libdevice crash."""
    yield mock.patch.object(interpreter, RUNTIME, sys.modules[__name__], create=True)
    yield mock.patch.object(interpreter.FunctionRewriter, "ast_transformer", Rewriter())
    yield mock.patch.object(interpreter.InterpretedFunction, "rewritten_fn", _REWRITTEN)


_REWRITTEN: dict[Any, Any] = {}


def _refuses_loop_bounds() -> bool:
    bound = type("Scalar", (), {"handle": SimpleNamespace(data=np.array([3]))})
    interpreter._patch_lang_tensor(bound, interpreter._LangPatchScope())
    return operator.index(bound()) != 3


@patch("triton", probe=_refuses_loop_bounds)
def run_time_loop_bounds() -> Iterator[Any]:
    """Triton 3.6 calls int() on an array of one element, which numpy 2.4 refuses."""

    def change(tensor: Any, scope: Any) -> None:
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    yield changing_tensor_methods(change)


def _keeps_a_tensor_constant() -> bool:
    return tl.constexpr(2).__mul__(scalar(1, tl.int32)) is not NotImplemented


@patch("triton", probe=_keeps_a_tensor_constant)
def constants_defer_to_tensors() -> Iterator[Any]:
    """`CONSTANT * x` gives a constexpr that holds a tensor, and indexing that crashes."""

    def deferring(usual: Any) -> Any:
        return lambda own, other: NotImplemented if type(other) is tl.tensor else usual(own, other)

    for name in _BINARY_OPERATORS:
        yield mock.patch.object(tl.constexpr, name, deferring(getattr(tl.constexpr, name)))


@functools.cache
def interpreted(function: FunctionType) -> Any:
    """What `triton.jit` would have made of this function with TRITON_INTERPRET=1."""
    return interpreter.InterpretedFunction(function)


@patch("triton")
def jit_functions_are_called() -> Iterator[Any]:
    """A kernel cannot call a function that was defined for the compiler, as Triton's own are if it
    was imported without TRITON_INTERPRET=1."""

    def call(function: Any, /, *arguments: Any, **options: Any) -> Any:
        return interpreted(function.fn)(*arguments, **options)

    def as_a_method(function: Any) -> Callable[..., Any]:
        return lambda *arguments, **options: call(function, *arguments, **options)

    def change(tensor: Any, scope: Any) -> None:
        for name, member in list(vars(tensor).items()):
            if isinstance(member, JITFunction):
                scope.set_attr(tensor, name, as_a_method(member))

    yield mock.patch.object(JITFunction, "__call__", call)
    yield changing_tensor_methods(change)


ALL = (
    compiled_meanings,
    run_time_loop_bounds,
    constants_defer_to_tensors,
    jit_functions_are_called,
)
