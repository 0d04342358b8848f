"""Planted faults. Each names a law that must catch it."""

import functools
import importlib
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Fault(NamedTuple):
    kind: str  # of subject
    law: str
    make: Callable[[], Any]
    any_shape: bool = False
    shapes: tuple = ()  # as if from --shapes


def mutated(source, old, new):
    assert source.count(old) == 1, f"{old!r} stands {source.count(old)} times in the source"
    return source.replace(old, new)


@functools.cache
def folder():
    """Triton reads a kernel's source from its file, so each mutant is kept on disk."""
    kept = tempfile.TemporaryDirectory()
    sys.path.append(kept.name)
    return kept


def edited(file, *edits):
    """A file of this folder as a fresh module, after each pair of old and new text."""
    source = Path(__file__).with_name(file).read_text(encoding="utf-8")
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        source = mutated(source, old, new)
    path = Path(tempfile.mkdtemp(prefix="edited_", dir=folder().name), Path(file).name)
    path.write_text(source, encoding="utf-8")
    importlib.invalidate_caches()
    return importlib.import_module(f"{path.parent.name}.{path.stem}")
