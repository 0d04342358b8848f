"""Lets an interpreted kernel pass for a compiled one: to libraries, and to the compiler itself."""

import contextlib
import functools
import sys
from typing import Any
from unittest import mock

import triton
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from roofproof.sanitizer.gpu.hardware import Gpu
from roofproof.sanitizer.gpu.triton_driver import with_a_driver
from roofproof.sanitizer.watcher import LaunchRequest

_compile = JITFunction.run  # taken now, since the simulation replaces it


@functools.cache
def _jit_twin(function: Any) -> Any:
    """The object that `triton.jit` would have made of this interpreted function."""
    return JITFunction(function.fn, **function.kwargs)


def posing_as_jit_functions(
    except_to: tuple[str, ...] = (),
) -> contextlib.AbstractContextManager[Any]:
    """Libraries test `isinstance(kernel, JITFunction)`, and read its `params` and `cache_key`.

    The modules that start with one of `except_to` still see the real class.
    """

    def attribute(function: Any, name: str) -> Any:
        if name == "__class__":
            asker = str(sys._getframe(1).f_globals.get("__name__"))
            return type(function) if asker.startswith(except_to) else JITFunction
        try:
            return object.__getattribute__(function, name)
        except AttributeError:
            with posing_as_jit_functions():  # its hash takes in the functions that it calls
                return getattr(_jit_twin(function), name)

    return mock.patch.object(InterpretedFunction, "__getattribute__", attribute)


def machine_code(request: LaunchRequest, gpu: Gpu) -> str:
    """The PTX or AMDGCN of a launch that was interpreted."""
    return str(compiled(request, gpu).asm["amdgcn" if gpu.amd_architecture else "ptx"])


def compiled(request: LaunchRequest, gpu: Gpu) -> Any:
    # The compiler knows `x.sum()` for a jitted function only if the method is the function itself.
    methods = {
        name: function
        for name, function in vars(tl).items()
        if isinstance(function, InterpretedFunction) and hasattr(tl.tensor, name)
    }
    with (
        triton.knobs.runtime.scope(),
        with_a_driver(gpu),
        posing_as_jit_functions(),
        mock.patch.multiple(tl.tensor, **methods) if methods else contextlib.nullcontext(),
    ):
        triton.knobs.runtime.interpret = False
        # A new one, since it keeps the target that it first compiles for.
        function = JITFunction(request.function.fn, **request.function.kwargs)
        return _compile(function, *request.arguments, grid=None, warmup=True, **request.options)
