"""Triton's driver under the simulation, and launches that behave as a compiled kernel's do."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from roofproof.sanitizer.gpu import graphs, streams
from roofproof.sanitizer.gpu.hardware import REGISTERS_PER_MULTIPROCESSOR, Gpu
from roofproof.sanitizer.gpu.placement import DEVICE
from roofproof.sanitizer.limits import SimulationLimitError, noted
from roofproof.sanitizer.watcher import LaunchRequest, running_launch

_TOLD_THE_TRUTH = ("triton.", "torch.", "roofproof.", "unittest.")


def replacements(gpu: Gpu) -> Iterator[contextlib.AbstractContextManager[Any]]:
    """For the interpreter. `triton_compile` has those for the compiler."""
    if triton.knobs.runtime.interpret:
        yield with_a_driver(gpu)
        yield mock.patch.object(InterpretedFunction, "run", launching(InterpretedFunction.run))
        yield mock.patch.object(JITFunction, "run", _refuse_to_compile)
        yield posing_as_jit_functions(except_to=_TOLD_THE_TRUTH)


def with_a_driver(gpu: Gpu) -> contextlib.AbstractContextManager[Any]:
    driver = Driver(gpu)
    return mock.patch.multiple(triton.runtime.driver, _active=driver, _default=driver)


class Driver:
    """It can compile, and describe its GPU. It loads and launches nothing."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.utils = SimpleNamespace(get_device_properties=self._properties)

    def _properties(self, device: object) -> dict[str, Any]:
        gpu = self._gpu
        return {
            "arch": gpu.architecture,
            "multiprocessor_count": gpu.multiprocessors,
            "max_shared_mem": gpu.most_shared_bytes,
            "max_num_regs": REGISTERS_PER_MULTIPROCESSOR,
            "max_threads_per_sm": gpu.threads,
            "warpSize": gpu.warp_size,
        }

    def is_active(self) -> bool:
        return True

    def get_current_target(self) -> Any:
        gpu = self._gpu
        if gpu.amd_architecture:
            return GPUTarget("hip", gpu.amd_architecture, gpu.warp_size)
        return GPUTarget("cuda", 10 * gpu.capability[0] + gpu.capability[1], gpu.warp_size)

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return self._gpu.capability

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: object) -> None:
        pass

    def get_current_stream(self, device: object = None) -> int:
        return streams.current_stream().cuda_stream

    def get_active_torch_device(self) -> torch.device:
        return DEVICE

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_benchmarker(self) -> Any:
        return triton.testing.do_bench

    def get_empty_cache_for_benchmark(self) -> None:
        pass

    def clear_cache(self, cache: object) -> None:
        pass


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
                kernel = usual(function, *arguments, grid=grid, warmup=warmup, **options)
        except Exception as error:
            noted(error)
            raise
        finally:
            running_launch.reset(token)
        return _LaunchedKernel(request, kernel)

    return run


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


def _refuse_to_compile(function: Any, *_: Any, **__: Any) -> NoReturn:
    name = function.fn.__name__
    if function.is_gluon():
        why = f"{name} is a Gluon kernel, and Triton's interpreter does not support Gluon"
        raise noted(SimulationLimitError("Gluon", why))
    why = f"{name} was defined with Triton's interpreter switched off"
    raise noted(SimulationLimitError("a compiled kernel", why))


@functools.cache
def jit_twin(function: Any) -> Any:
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
                return getattr(jit_twin(function), name)

    return mock.patch.object(InterpretedFunction, "__getattribute__", attribute)
