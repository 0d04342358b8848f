"""Where kernels run: on CUDA, or else on the CPU with Triton in its interpreter."""

import contextlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from fnmatch import fnmatch
from typing import Any, NoReturn
from unittest import mock

from roofproof.spec.arguments import choice
from roofproof.spec.errors import BadInputError

is_interpreting_every_kernel = ContextVar("is_interpreting_every_kernel", default=False)


def choose_device(device: str | None = None) -> str:
    """By default, CUDA if there is one and the user has not asked for the interpreter."""
    import torch

    if device is None:
        return "cuda" if not interpreter_is_on() and torch.cuda.is_available() else "cpu"
    device = choice("device", device, ("cpu", "cuda"))
    if device == "cuda" and not torch.cuda.is_available():
        raise BadInputError("torch sees no CUDA device; use --device cpu")
    return device


def environment_for(device: str) -> dict[str, str]:
    """Triton reads this as it is imported, so it takes a process of its own and has no undo."""
    return {"TRITON_INTERPRET": "1"} if device == "cpu" else {}


def prepare_device(device: str | None = None) -> str:
    """Only for a process that roofproof owns. Call it before Triton is imported."""
    device = choose_device(device)
    os.environ.update(environment_for(device))
    return device


class NeedsInterpreterError(BadInputError):
    """A Triton kernel was given CPU tensors in a process that imported Triton for a GPU."""


def interpreter_is_on() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1" or is_interpreting_every_kernel.get()


@contextlib.contextmanager
def interpreting_every_kernel() -> Iterator[None]:
    """Within this, the simulated GPU interprets kernels that were defined for the compiler. Unlike
    TRITON_INTERPRET=1, it may come after their import, can be undone, and no library notices it."""
    token = is_interpreting_every_kernel.set(True)
    try:
        yield
    finally:
        is_interpreting_every_kernel.reset(token)


def lacked_the_interpreter(error: BaseException) -> bool:
    """Whether a kernel on a CPU failed because Triton went to a GPU's driver."""
    modules = (
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)
    )
    in_a_driver = any(fnmatch(str(module), "triton.*.driver") for module in modules)
    return (in_a_driver or isinstance(error, NeedsInterpreterError)) and not interpreter_is_on()


@contextlib.contextmanager
def refusing_compiled_launches() -> Iterator[list[str]]:
    """Within this, a Triton launch on a real GPU raises. Its kernel's name is added to the list."""
    refused: list[str] = []
    if importlib.util.find_spec("triton") is None:
        yield refused
        return
    from triton.runtime.jit import JITFunction

    def refuse(function: Any, *_: Any, **__: Any) -> NoReturn:
        refused.append(function.fn.__name__)
        raise NeedsInterpreterError(f"{refused[-1]} is to be run in the interpreter")

    with mock.patch.object(JITFunction, "run", refuse):
        yield refused


def faithful_to_a_gpu(device: str) -> contextlib.AbstractContextManager[None]:
    """Within this, Triton's interpreter computes what a GPU would."""
    if device != "cpu" or not interpreter_is_on() or importlib.util.find_spec("triton") is None:
        return contextlib.nullcontext()
    from roofproof.sanitizer.interpreter.patched import patched_interpreter

    return patched_interpreter()


def sums_in_any_order(device: str) -> contextlib.AbstractContextManager[None]:
    """Within this, the interpreter's sums and products do not depend on where a number lies."""
    if device != "cpu" or not interpreter_is_on() or "triton" not in sys.modules:
        return contextlib.nullcontext()
    from roofproof.sanitizer.interpreter.numbers import position_independent_sums

    return position_independent_sums.applied()


def lost_device(device: str) -> str | None:
    """The error that has made CUDA unusable for the rest of this process, if there is one."""
    import torch

    try:
        if device == "cuda":
            torch.cuda.synchronize()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return None
