"""Switches the simulated GPU on."""

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import torch

from roofproof.compat.versions import MisfitError
from roofproof.sanitizer.devices import interpreter_is_on
from roofproof.sanitizer.gpu import graphs, torch_api
from roofproof.sanitizer.gpu.hardware import Gpu
from roofproof.sanitizer.gpu.placement import Placement

_is_on = ContextVar("is_on", default=False)


@contextlib.contextmanager
def simulated_gpu(gpu: Gpu) -> Iterator[None]:
    """Within this, torch and Triton find that GPU. Afterwards they are as they were."""
    if _is_on.get():
        yield
        return
    placement = _placement(gpu)
    with contextlib.ExitStack() as undo:
        undo.callback(_is_on.reset, _is_on.set(True))
        undo.callback(torch.set_autocast_dtype, "cpu", torch.get_autocast_dtype("cpu"))
        _replace(undo, "triton", _triton_replacements(gpu))
        in_torch = undo.enter_context(contextlib.ExitStack())

        def replace_in_torch() -> None:
            _replace(in_torch, "torch", torch_api.replacements(gpu, placement))

        replace_in_torch()
        finder = _DynamoFinder(before=in_torch.close, after=replace_in_torch)
        sys.meta_path.insert(0, finder)
        undo.callback(sys.meta_path.remove, finder)
        undo.enter_context(placement)
        undo.callback(_end_any_capture)
        yield


class _DynamoFinder(MetaPathFinder):
    """torch imports Dynamo on first use, and Dynamo then lists torch's functions for good. It must
    list the real ones, so the stand-ins are taken away while it is imported."""

    def __init__(self, before: Callable[[], None], after: Callable[[], None]) -> None:
        self._before, self._after = before, after

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "torch._dynamo" else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_without_the_gpu(module: ModuleType) -> None:
                self._before()
                try:
                    execute(module)
                finally:
                    self._after()

            vars(spec.loader)["exec_module"] = execute_without_the_gpu
        return spec


@functools.cache
def _placement(gpu: Gpu) -> Placement:
    """A default device that a module sets as it is imported must hold in its later calls."""
    return Placement()


def _triton_replacements(gpu: Gpu) -> Iterator[torch_api.Replacement]:
    """Without the interpreter a launch fails in Triton's driver, and so is moved to a worker."""
    if interpreter_is_on() and importlib.util.find_spec("triton"):
        from roofproof.sanitizer.gpu import triton_api

        yield from triton_api.replacements(gpu)


def _replace(
    undo: contextlib.ExitStack, library: str, replacements: Iterator[torch_api.Replacement]
) -> None:
    try:
        for replacement in replacements:
            undo.enter_context(replacement)
    except Exception as error:
        raise MisfitError(library, "the simulated GPU", error) from error


def _end_any_capture() -> None:
    if graph := graphs.capture.get():
        graph.capture_end()
