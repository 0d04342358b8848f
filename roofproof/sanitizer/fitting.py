"""Tries the patches to Triton before any kernel runs, so that a Triton which has changed under
them gives one error at the start, and never a verdict."""

import functools
import importlib.util

from roofproof.compat.versions import MisfitError
from roofproof.sanitizer.devices import interpreter_is_on


def require_triton_to_fit() -> None:
    """On any version, since a fork or a nightly build may have a tested one's number."""
    if interpreter_is_on():
        try_the_patches()


@functools.cache
def try_the_patches() -> None:
    if importlib.util.find_spec("triton") is None:
        return
    try:
        from roofproof.sanitizer.interpreter.trial import run_a_trial_kernel

        run_a_trial_kernel()
    except MisfitError:
        raise
    except Exception as error:
        raise MisfitError("triton", "a trial kernel", error) from error
