"""Spares Triton's interpreter work that changes no result."""

import dataclasses
from collections.abc import Iterator
from typing import Any
from unittest import mock

import triton.language as tl
from triton.language import core
from triton.runtime import interpreter

from roofproof.compat.patch import patch


def _looks_for_overflow() -> bool:
    options = interpreter.interpreter_builder.options
    return bool(options.sanitize_overflow and not options.debug)


@patch("triton", probe=_looks_for_overflow)
def no_unreported_overflow_checks() -> Iterator[Any]:
    """Integer overflow is reported only in debug mode, but is always looked for, and slowly."""
    builder = interpreter.interpreter_builder
    options = dataclasses.replace(builder.options, sanitize_overflow=False)
    yield mock.patch.object(builder, "options", options)


def _patches_the_language_again() -> bool:
    """This function stands in for a kernel: only its module's imports are looked at."""
    scopes = [interpreter._patch_lang(_patches_the_language_again) for _ in range(2)]
    repeated = bool(scopes[1]._changes)
    for scope in reversed(scopes):
        scope.restore()
    return repeated


@patch("triton", probe=_patches_the_language_again)
def language_patched_once_per_launch() -> Iterator[Any]:
    """Every call of a jit function patches the language again, which is most of the run time."""
    usual = interpreter._patch_lang

    def patched(function: Any) -> Any:
        if not core.is_builtin(tl.load) and not core.is_builtin(core.load):
            return interpreter._LangPatchScope()
        return usual(function)

    yield mock.patch.object(interpreter, "_patch_lang", patched)


ALL = (no_unreported_overflow_checks, language_patched_once_per_launch)
