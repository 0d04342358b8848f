"""Tells an error that is the kernel's from one that comes of running it without a GPU."""

import traceback
from fnmatch import fnmatch
from pathlib import Path

_NEEDS_A_GPU = ("torch.cuda", "torch.cuda.*", "triton.*.driver")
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
WAITS_FOR_ANOTHER = "a program waits for another, and the interpreter runs one at a time"


class InterpreterLimitError(Exception):
    """The interpreter cannot run this as a GPU would."""


def unwrapped(error: BaseException) -> list[BaseException]:
    """The interpreter wraps an error once for each jitted function that it leaves."""
    errors = [error]
    while type(errors[-1]).__name__ == "InterpreterError" and errors[-1].__cause__:
        errors.append(errors[-1].__cause__)
    return errors


def limit_behind(error: BaseException) -> str | None:
    """What could not be run on a CPU, and where. None if the error is the kernel's own."""
    *wrappers, cause = errors = unwrapped(error)
    places = [
        (str(frame.f_globals.get("__name__")), f"{Path(frame.f_code.co_filename).name}:{line}")
        for each in errors
        for frame, line in traceback.walk_tb(each.__traceback__)
    ]
    outside_numpy = [module for module, _ in places if not module.startswith("numpy.")]
    lacks_a_method = type(getattr(cause, "obj", None)).__name__ == "InterpreterBuilder"
    is_a_gap = isinstance(cause, _GAPS) and _is_among(outside_numpy[-1], _INTERPRETERS_OWN)
    if isinstance(cause, InterpreterLimitError):
        what = str(cause)
    elif wrappers and (lacks_a_method or is_a_gap):
        what = f"Triton's interpreter cannot run it: {cause}"
    elif any(_is_among(module, _NEEDS_A_GPU) for module, _ in places):
        what = "it asks for a GPU, and there is none"
    else:
        return None
    own = [place for module, place in places if not _is_among(module, _BENEATH_A_KERNEL)]
    return f"{what} ({own[-1]})" if own else what


def _is_among(module: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(module, pattern) for pattern in patterns)
