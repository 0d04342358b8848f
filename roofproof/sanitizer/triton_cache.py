"""Gives Triton a cache that it can write to. This module does not import Triton."""

import functools
import os
import tempfile
from pathlib import Path


@functools.cache
def keep_tritons_cache_writable() -> None:
    """Under a read-only home every compile fails, which is not the kernel's fault.

    Only for a worker: its temporary folder goes when it does.
    """
    home = os.environ.get("TRITON_HOME") or os.path.expanduser("~")  # noqa: PTH111 - Path's may raise
    usual = Path(os.environ.get("TRITON_CACHE_DIR") or Path(home, ".triton", "cache"))
    try:
        nearest = next(each for each in (usual, *usual.absolute().parents) if each.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError:
        os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp()
