"""Tells an error that is the kernel's from one that comes of running it without a GPU."""

import contextlib
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple, TypeGuard, TypeVar

_Error = TypeVar("_Error", bound=BaseException)

_NEEDS_A_REAL_GPU = {
    "torch.utils.cpp_extension": "a C++ extension",
    "torch.cuda": "this use of torch.cuda",
    "torch.cuda.*": "this use of torch.cuda",
    "torch.export": "torch.export",
    "torch.testing._internal.optests.*": "torch.library.opcheck",
    "triton.*.driver": "this use of Triton's driver",
}
_INTERPRETERS_OWN = ("triton.runtime.interpreter", "roofproof.sanitizer.interpreter.*")
_BENEATH_A_KERNEL = (
    "triton.*",
    "numpy.*",
    "torch.*",
    "contextlib",
    "roofproof.compat.*",
    "roofproof.sanitizer.*",
    "roofproof.properties.*",
    "roofproof.contracts.*",
    "roofproof.harness.*",
)
# It raises AssertionError and ValueError for what the compiler or a GPU would refuse too.
_GAPS = (NotImplementedError, AttributeError, TypeError, LookupError)

_noted: ContextVar[list[BaseException] | None] = ContextVar("noted", default=None)


class SimulationLimitError(Exception):
    """This cannot be run as a GPU would run it. `feature` names it in a few words."""

    def __init__(self, feature: str, message: str) -> None:
        super().__init__(message)
        self.feature = feature


class WaitingError(SimulationLimitError):
    def __init__(self) -> None:
        super().__init__(
            "waiting programs",
            "a program waits for another, and the interpreter runs one at a time, "
            "so it cannot tell this from a deadlock",
        )


class UnendingError(SimulationLimitError):
    def __init__(self, branches: int) -> None:
        super().__init__(
            "unending loops",
            f"a loop may never end: its program took {branches:,} branches, which is more than "
            "its tensors have elements",
        )


class Unmodelled(Exception):  # noqa: N818 - it is only noted, and never raised
    """The simulated GPU answered otherwise than a real one, which matters only if the test then
    fails. Its argument says what the test did."""


class MadeUpFigure(Unmodelled):
    """It gave a time or an amount of memory."""


class MixedDevices(Unmodelled):
    """It allowed a tensor on the wrong device, which CUDA refuses."""


class Limit(NamedTuple):
    feature: str  # it stays the same when lines move, so a user can accept the gap by this name
    message: str  # with the kernel's line


@contextlib.contextmanager
def noting_errors() -> Iterator[list[BaseException]]:
    """A wrapper may catch one of our limits and fall back on other code, which a GPU would not
    have run. So each error that may be a limit is also added to this list."""
    errors: list[BaseException] = []
    token = _noted.set(errors)
    try:
        yield errors
    finally:
        _noted.reset(token)


def noted(error: _Error) -> _Error:
    if (errors := _noted.get()) is not None:
        errors.append(error)
    return error


def note_a_made_up_figure(function: str) -> None:
    _note_once(MadeUpFigure(f"asks for {function}, which is not modelled"))


def note_mixed_devices() -> None:
    _note_once(MixedDevices("mixes the host's and the GPU's memory, which is allowed here"))


def _note_once(difference: Unmodelled) -> None:
    if not any(type(each) is type(difference) for each in _noted.get() or ()):
        noted(difference)


def unwrapped(error: BaseException) -> list[BaseException]:
    """The interpreter wraps an error once for each jitted function that it leaves. The compiler's
    own error, for a launch that it refuses too, wraps them all."""
    errors = [error]
    if _is_tritons(error, "CompilationError") and _is_tritons(error.__cause__, "InterpreterError"):
        errors.append(error.__cause__)
    while _is_tritons(errors[-1], "InterpreterError") and errors[-1].__cause__:
        errors.append(errors[-1].__cause__)
    return errors


def _is_tritons(error: BaseException | None, name: str) -> TypeGuard[BaseException]:
    """By name, since Triton may not be installed."""
    return any(each.__name__ == name for each in type(error).__mro__)


def limit_behind(error: BaseException) -> Limit | None:
    """What could not be run on a CPU, and where. None if the error is the kernel's own."""
    if isinstance(error, Unmodelled):
        return None
    places = [
        (str(frame.f_globals.get("__name__")), f"{Path(frame.f_code.co_filename).name}:{line}")
        for each in unwrapped(error)
        for frame, line in traceback.walk_tb(each.__traceback__)
    ]
    limit = _limit_of(error, [module for module, _ in places])
    own = [place for module, place in places if not _is_among(module, _BENEATH_A_KERNEL)]
    if limit and own:
        return limit._replace(message=f"{limit.message} ({own[-1]})")
    return limit


def is_about_types(error: BaseException) -> bool:
    """Whether the compiler would meet this error of a launch too, if it were the kernel's own."""
    *wrappers, cause = unwrapped(error)
    *_, (frame, _) = traceback.walk_tb(cause.__traceback__)
    is_the_languages = str(frame.f_globals.get("__name__")).startswith("triton.language.")
    return bool(wrappers) and (isinstance(cause, _GAPS) or is_the_languages)


def is_a_static_assertion(error: BaseException) -> bool:
    *_, (frame, _) = traceback.walk_tb(unwrapped(error)[-1].__traceback__)
    return frame.f_code.co_name == "_new_static_assert"


def _limit_of(error: BaseException, modules: list[str]) -> Limit | None:
    *wrappers, cause = unwrapped(error)
    if isinstance(cause, SimulationLimitError):
        return Limit(cause.feature, str(cause))
    owner = type(getattr(cause, "obj", None))  # of a missing attribute
    if owner.__module__.startswith("roofproof.sanitizer.gpu."):
        feature = f"{owner.__name__}.{getattr(cause, 'name', '')}"
        return Limit(feature, f"the simulated GPU does not support {feature}")
    raised_in = [module for module in modules if not module.startswith("numpy.")][-1]
    is_a_gap = isinstance(cause, _GAPS) and _is_among(raised_in, _INTERPRETERS_OWN)
    if wrappers and (is_a_gap or owner.__name__ == "InterpreterBuilder"):
        return Limit("Triton's interpreter", f"Triton's interpreter cannot run it: {cause}")
    for pattern, feature in _NEEDS_A_REAL_GPU.items():
        if any(fnmatch(module, pattern) for module in modules):
            return Limit(feature, f"the simulated GPU does not support {feature}: {cause}")
    return None


def _is_among(module: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(module, pattern) for pattern in patterns)
