"""Tries the patches before any subject runs, so that a library which has changed under them gives
one error at the start, and never a verdict."""

import contextlib
import functools
import importlib

from roofproof.compat.patch import PATCHES
from roofproof.compat.versions import MisfitError, is_tested

_FRAMEWORK_PATCHES = ("torch_autocast", "torch_fsdp", "torch_tracing", "transformers_tracing")


@functools.cache
def require_frameworks_to_fit() -> None:
    """Only on an untested version, since some of these probes take seconds."""
    untested = [library for library in ("torch", "transformers") if not is_tested(library)]
    if not untested:
        return
    for module in _FRAMEWORK_PATCHES:
        try:
            importlib.import_module(f"roofproof.compat.{module}")
        except Exception as error:
            raise MisfitError(untested[0], f"importing {module}", error) from error
    with contextlib.ExitStack() as undo:
        for each in PATCHES:
            if each.library in untested and each.module.endswith(_FRAMEWORK_PATCHES):
                undo.enter_context(each.applied())
                each.require_to_work()
