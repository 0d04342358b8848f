"""Triton under the simulation: launches that behave as a compiled kernel's do."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import triton
from triton.compiler.errors import CompilationError
from triton.runtime.errors import InterpreterError
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from roofproof.sanitizer.devices import is_interpreting_every_kernel
from roofproof.sanitizer.gpu import graphs
from roofproof.sanitizer.gpu.hardware import Gpu
from roofproof.sanitizer.gpu.jit_twins import machine_code, posing_as_jit_functions
from roofproof.sanitizer.gpu.placement import is_on_the_gpu
from roofproof.sanitizer.gpu.triton_driver import with_a_driver
from roofproof.sanitizer.interpreter.language import interpreted
from roofproof.sanitizer.limits import (
    SimulationLimitError,
    is_a_static_assertion,
    is_about_types,
    limit_behind,
    note_mixed_devices,
    noted,
    unwrapped,
)
from roofproof.sanitizer.torch_memory import tensors_in
from roofproof.sanitizer.watcher import LaunchRequest, running_launch

_TOLD_THE_TRUTH = ("triton.", "roofproof.", "unittest.")


def replacements(gpu: Gpu) -> Iterator[contextlib.AbstractContextManager[Any]]:
    """For the interpreter. `triton_compile` has those for the compiler."""
    if triton.knobs.runtime.interpret or is_interpreting_every_kernel.get():
        yield with_a_driver(gpu)
        yield mock.patch.object(InterpretedFunction, "run", launching(_interpreting(gpu)))
        yield mock.patch.object(JITFunction, "run", _interpret)
        yield posing_as_jit_functions(except_to=_TOLD_THE_TRUTH)


def launching(usual: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a kernel's `run`. In a graph's capture, the launch is only recorded."""

    def run(function: Any, *arguments: Any, grid: Any, warmup: bool, **options: Any) -> Any:
        request = LaunchRequest(function, arguments, options)
        if (graph := graphs.capture.get()) and not warmup:
            sizes = tuple(grid(bound_arguments(request)) if callable(grid) else grid)
            graph.steps.append(lambda: function[sizes](*arguments, **options))
            return _LaunchedKernel(request)
        token = running_launch.set(request)
        try:
            with torch._C.DisableTorchFunction():
                if not all(map(is_on_the_gpu, tensors_in([*arguments, *options.values()]))):
                    note_mixed_devices()
                kernel = usual(function, *arguments, grid=grid, warmup=warmup, **options)
        except Exception as error:
            noted(error)
            raise
        finally:
            running_launch.reset(token)
        return _LaunchedKernel(request, kernel)

    return run


def _interpreting(gpu: Gpu) -> Callable[..., Any]:
    """The interpreter cannot run all that compiles. So a launch is blamed for an error about types
    only if it does not compile either, and then raises what the compiler does."""
    usual = InterpretedFunction.run

    def run(function: Any, *arguments: Any, grid: Any, warmup: bool, **options: Any) -> Any:
        try:
            return usual(function, *arguments, grid=grid, warmup=warmup, **options)
        except InterpreterError as error:
            if limit_behind(error) or not (is_about_types(error) or is_a_static_assertion(error)):
                raise
            refusal = _compilers_error(LaunchRequest(function, arguments, options), gpu)
            if isinstance(refusal, CompilationError):
                raise refusal.with_traceback(None) from error
            if refusal:
                raise
            cause = unwrapped(error)[-1]
            why = f"Triton compiles it, and its interpreter cannot run it: {cause}"
            limit = SimulationLimitError("Triton's interpreter", why)
            raise limit.with_traceback(cause.__traceback__) from None

    return run


def _compilers_error(request: LaunchRequest, gpu: Gpu) -> Exception | None:
    try:
        machine_code(request, gpu)
    except Exception as error:
        return error
    return None


def bound_arguments(request: LaunchRequest) -> dict[str, Any]:
    """Each of the kernel's parameters, and the options for the compiler."""
    parameters = inspect.signature(request.function.fn).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    by_position = dict(zip(request.function.arg_names, request.arguments, strict=False))
    return defaults | by_position | dict(request.options)


class _LaunchedKernel:
    """What a launch returns. Libraries keep it, and launch it again to save Triton's overhead."""

    def __init__(self, request: LaunchRequest, compiled: Any = None) -> None:
        self._function, self._compiled = request.function, compiled
        self.name = request.function.fn.__name__
        parameters = inspect.signature(self._function.fn).parameters.values()
        self._variables = [p.name for p in parameters if "constexpr" not in str(p.annotation)]
        self._compiled_in = {
            name: value
            for name, value in bound_arguments(request).items()
            if name not in self._variables
        }

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        def launch(*arguments: Any, stream: object = None) -> None:
            names = self._function.arg_names
            if len(arguments) < len(names):  # some libraries leave out the constants
                names = self._variables
            given = dict(zip(names, arguments, strict=True))
            self._function[tuple(grid)](**given | self._compiled_in)

        return launch

    def __getattr__(self, name: str) -> Any:
        if self._compiled is not None or name.startswith("__"):
            return getattr(self._compiled, name)
        what = f"a compiled kernel's {name}"
        raise noted(SimulationLimitError(what, f"it asks for {what}, and kernels are interpreted"))


def _interpret(function: Any, /, *arguments: Any, **options: Any) -> Any:
    """Launches a kernel that was defined for the compiler."""
    if function.is_gluon():
        name = function.fn.__name__
        why = f"{name} is a Gluon kernel, and Triton's interpreter does not support Gluon"
        raise noted(SimulationLimitError("Gluon", why))
    twin = interpreted(function.fn)
    twin.pre_run_hooks = function.pre_run_hooks
    return twin.run(*arguments, **options)
