"""Notes the precision in which a call's kernels multiply matrices."""

import contextlib
import functools
import importlib.util
import re
from collections.abc import Iterator
from typing import Any
from unittest import mock

from roofproof.sanitizer.devices import interpreter_is_on

_DOT = re.compile(r"tt\.dot (.*?): tensor<[\dx]+(\w+)")


@contextlib.contextmanager
def noting_products() -> Iterator[set[str]]:
    """The set gains "narrow" for operands of 16 bits or fewer, and "tf32" where a real GPU cuts
    fp32 operands short. The interpreter does not."""
    precisions: set[str] = set()
    if importlib.util.find_spec("triton") is None:
        yield precisions
        return
    from triton.runtime.interpreter import InterpreterBuilder
    from triton.runtime.jit import JITFunction

    usual_dot, usual_run = InterpreterBuilder.create_dot, JITFunction.run

    @functools.wraps(usual_dot)  # another patch goes by its name
    def dot(builder: Any, left: Any, *others: Any, **named: Any) -> Any:
        if left.dtype.scalar.primitive_bitwidth <= 16:
            precisions.add("narrow")
        return usual_dot(builder, left, *others, **named)

    def run(function: Any, *arguments: Any, **options: Any) -> Any:
        kernel = usual_run(function, *arguments, **options)
        precisions.update(precisions_in(getattr(kernel, "asm", {}).get("ttir", "")))
        return kernel

    replaced = (
        (InterpreterBuilder, "create_dot", dot)
        if interpreter_is_on()
        else (JITFunction, "run", run)
    )
    with mock.patch.object(*replaced):
        yield precisions


def precisions_in(ttir: str) -> Iterator[str]:
    for options, operand in _DOT.findall(ttir):
        if operand not in ("f32", "f64"):
            yield "narrow"
        elif re.search(r"= tf32\b", options):
            yield "tf32"
