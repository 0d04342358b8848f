"""Switches the simulated GPU on."""

import contextlib
import functools
import importlib.util
from collections.abc import Iterator
from contextvars import ContextVar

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
        _replace(undo, "triton", _triton_replacements(gpu))
        _replace(undo, "torch", torch_api.replacements(gpu, placement))
        undo.enter_context(placement)
        undo.callback(_end_any_capture)
        yield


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
