"""What Triton's interpreter shows of a kernel as it runs. This module does not import Triton."""

import contextlib
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

Program = tuple[int, ...]
Mask = NDArray[np.bool_]
Addresses = NDArray[np.int64]
# An "atomic" reads and writes in one step, as an add, an exchange or a compare-and-swap does.
AccessKind = Literal["load", "store", "atomic", "atomic load", "atomic store"]
_BENEATH_A_KERNEL = (
    "triton.",
    "roofproof.compat.",
    "roofproof.sanitizer.",
    "roofproof.properties.",
    "roofproof.contracts.",
    "roofproof.harness.",
)


class Access(NamedTuple):
    """One load, store or atomic, of a scalar or a block."""

    kind: AccessKind
    pointers: Addresses
    mask: Mask
    size: int  # of one element, in bytes
    stored: NDArray[Any] | None = None
    reads: bool = True  # a store does not, and nor does an exchange
    acquires: bool = False
    releases: bool = False
    may_poll: bool = False  # it is atomic or volatile, so it may be waiting for another program
    wrapped_at: str | None = None  # the line at which its offset overflowed, if that is tracked

    @property
    def writes(self) -> bool:
        return self.kind not in ("load", "atomic load")

    @property
    def is_atomic(self) -> bool:
        return self.kind.startswith("atomic")


class EndOfProgram(BaseException):
    """A watcher raises this to go on to the next program."""


class Watcher:
    """This one changes nothing. A subclass overrides what it needs."""

    def launch(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def pointer_to(self, name: str, tensor: torch.Tensor) -> int:
        """What the kernel is given for this argument."""
        return tensor.data_ptr()

    def programs(self, grid: Program) -> Iterable[Program]:
        return itertools.product(*map(range, grid))

    def turns(self, loop: range) -> Iterable[int]:
        return loop

    def access(self, access: Access) -> tuple[Addresses, Mask]:
        """Where the access really goes, and which of its elements go ahead."""
        return access.pointers, access.mask

    def computes(self, flops: int) -> None:
        """Called only under the patch `counted_arithmetic`."""

    def autotuned(self, configs: Sequence[Any]) -> Iterable[Any]:
        """The first of these that compiles is the one that runs."""
        return configs


current = ContextVar("watcher", default=Watcher())  # noqa: B039 - it has no state


@contextlib.contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    token = current.set(watcher)
    try:
        yield
    finally:
        current.reset(token)


def kernels_line() -> str:
    """The line of the kernel that is now running, as file:line."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_BENEATH_A_KERNEL):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
