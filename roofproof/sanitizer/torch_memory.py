"""Control over the memory that torch gives a kernel."""

import contextlib
import math
import mmap
import sys
from collections.abc import Iterator, Sequence

import psutil
import torch
from torch.utils._python_dispatch import TorchDispatchMode

_NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE, which `mmap` names only from Python 3.13


class HostWatcher(TorchDispatchMode):
    """Sees each torch operation that a kernel's Python runs."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or its first use imports dynamo, which takes seconds


@contextlib.contextmanager
def poisoned_allocations() -> Iterator[None]:
    """Within this, `torch.empty` gives NaN, and never an earlier call's right answer.

    That comes with deterministic algorithms. Their public switch would import the compiler.
    """
    usual = torch.are_deterministic_algorithms_enabled()
    warns = torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(usual, warn_only=warns)


def untouched(sizes: Sequence[int], dtype: torch.dtype, device: str = "cpu") -> torch.Tensor:
    """A tensor of any size. On Linux it holds zeros, and takes memory only where it is written."""
    if device != "cpu" or sys.platform != "linux":
        return torch.empty(sizes, dtype=dtype, device=device)
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
    memory = mmap.mmap(-1, math.prod(sizes) * dtype.itemsize, flags)
    return torch.frombuffer(memory, dtype=torch.uint8).view(dtype).view(*sizes)


@contextlib.contextmanager
def allocating_at_most(more_bytes: int) -> Iterator[None]:
    """Within this, a larger allocation fails at once. It has no effect outside Linux."""
    if sys.platform != "linux":
        yield
        return
    process = psutil.Process()
    usual = soft, hard = process.rlimit(psutil.RLIMIT_DATA)
    wanted = process.memory_info().data + more_bytes
    process.rlimit(psutil.RLIMIT_DATA, (wanted if soft < 0 else min(soft, wanted), hard))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_DATA, usual)
