"""Planted faults. Each names a law that must catch it."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Fault(NamedTuple):
    kind: str  # of subject
    law: str
    make: Callable[[], Any]
    any_shape: bool = False


def mutated(source, old, new):
    assert source.count(old) == 1, f"{old!r} stands {source.count(old)} times in the source"
    return source.replace(old, new)
