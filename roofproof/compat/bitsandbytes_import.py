"""Imports bitsandbytes without letting it reach the network."""

import contextlib
import functools
import importlib.util
import logging
import sys
from collections.abc import Iterator
from typing import Any

from roofproof.compat.patch import patch


@functools.cache
def import_bitsandbytes() -> Any:
    """None if it is not installed."""
    if not importlib.util.find_spec("bitsandbytes"):
        return None
    with no_kernels_from_the_hub.applied():
        return importlib.import_module("bitsandbytes")


def _can_fetch_kernels() -> bool:
    return importlib.util.find_spec("kernels") is not None


@patch("bitsandbytes", probe=_can_fetch_kernels)
def no_kernels_from_the_hub() -> Iterator[Any]:
    """On some CPUs, its import uses the `kernels` package to fetch code from the hub."""
    logger = logging.getLogger("bitsandbytes.backends.cpu.ops")  # it reports the failed fetch
    with contextlib.ExitStack() as undo:
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        if "kernels" in sys.modules:
            undo.callback(sys.modules.__setitem__, "kernels", sys.modules["kernels"])
        sys.modules["kernels"] = None  # type: ignore[assignment]  # so that importing it fails
        undo.callback(sys.modules.pop, "kernels")
        yield undo.pop_all()
