"""What the patched interpreter reports as a kernel runs, and to whom.

This is the line between `interpreter/` and the rest. There is one watcher at a time. To look for
faults, use `tracer.checking`, whose watcher hands each event to any number of checks.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from roofproof.sanitizer.findings import Program, SourceLine
from roofproof.sanitizer.marks import NO_MARKS, Marks

Mask = NDArray[np.bool_]
Addresses = NDArray[np.int64]
# An "atomic" reads and writes in one step, as an add, an exchange or a compare-and-swap does.
AccessKind = Literal["load", "store", "atomic", "atomic load", "atomic store"]
VERBS: dict[AccessKind, str] = {
    "load": "reads",
    "store": "writes",
    "atomic": "updates",
    "atomic load": "atomically reads",
    "atomic store": "atomically writes",
}


class Access(NamedTuple):
    """One load, store or atomic, of a scalar or a block."""

    kind: AccessKind
    pointers: Addresses
    mask: Mask
    size: int  # of one element, in bytes
    stored: NDArray[Any] | None = None  # the values of a plain store
    reads: bool = True  # a store does not, and nor does an exchange
    acquires: bool = False
    releases: bool = False
    is_local: bool = False  # an atomic with scope="cta", which is atomic only within its program
    may_poll: bool = False  # it is volatile, or an atomic that may be waiting for another program
    wrapped_at: SourceLine | None = None  # where its offset overflowed, if that is tracked
    adds_floats: bool = False  # it is an atomic sum
    pointer_marks: Marks = NO_MARKS
    mask_marks: Marks = NO_MARKS
    value_marks: Marks = NO_MARKS

    @property
    def writes(self) -> bool:
        return self.kind not in ("load", "atomic load")

    @property
    def is_atomic(self) -> bool:
        return self.kind.startswith("atomic")


class LaunchRequest(NamedTuple):
    """A launch as the host asked for it, which is enough to compile its kernel."""

    function: Any
    arguments: Sequence[Any]
    options: Mapping[str, Any]


class Call(NamedTuple):
    """What tells one launch of an autotuned kernel from another."""

    kernel: Any
    sizes: tuple[object, ...]  # of its tensors, and its integer arguments


running_launch: ContextVar[LaunchRequest | None] = ContextVar("running_launch", default=None)


def running_kernel() -> str:
    launch = running_launch.get()
    return str(launch.function.fn.__name__) if launch else "a kernel"


class EndOfProgram(BaseException):
    """A watcher raises this to go on to the next program."""


def every_program(grid: Program) -> Iterable[Program]:
    return itertools.product(*map(range, grid))


class Watcher:
    """This one changes nothing. A subclass overrides what it needs."""

    def launch(self, kernel: str) -> contextlib.AbstractContextManager[None]:
        """Entered around each launch, before its arguments are converted."""
        return contextlib.nullcontext()

    def pointer_to(self, name: str, tensor: torch.Tensor) -> int:
        """What the kernel is given for this argument."""
        return tensor.data_ptr()

    def programs(self, grid: Program) -> Iterable[Program]:
        """The programs that run, in order. Each ends before the next is asked for."""
        return every_program(grid)

    def iterations(self, loop: range) -> Iterable[int]:
        """The values that the variable of a `for` loop takes."""
        return loop

    def access(self, access: Access) -> tuple[Addresses, Mask]:
        """Where the access really goes, and which of its elements go ahead."""
        return access.pointers, access.mask

    def barrier(self) -> None:
        """The running program calls `tl.debug_barrier()`."""

    def dependency_wait(self) -> None:
        """The running program calls `gdc_wait()`."""

    def computes(self, flops: int, product_bits: int) -> None:
        """Called only under the patch `counted_arithmetic`. `product_bits` is the width of a
        matrix product's operands, and 0 for any other arithmetic."""

    def works(self, amount: float) -> None:
        """Called only under the patch `followed_marks`, as are the next two. See `budget.py`."""

    def marks_of_the_last_read(self) -> Marks:
        return NO_MARKS

    def branches_on(self, condition: Marks) -> None:
        """A value decides an `if` or a `while`, or bounds a loop."""

    def is_void(self) -> bool:
        """Whether the running program's path has depended on work that was left out."""
        return False

    def rehearse(self, call: Call, configs: Sequence[Any], launch: Callable[[Any], Any]) -> None:
        """Called before an autotuned kernel runs. `launch` runs it with one of `configs`."""

    def autotune_configs(self, configs: Sequence[Any]) -> Iterable[Any]:
        """The first of these that compiles is the one that runs."""
        return configs


current = ContextVar("watcher", default=Watcher())  # noqa: B039 - it has no state


@contextlib.contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    """Within this, `watcher` takes the place of the current one."""
    token = current.set(watcher)
    try:
        yield
    finally:
        current.reset(token)
