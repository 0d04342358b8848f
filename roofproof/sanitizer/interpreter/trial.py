"""A small kernel that goes through each kind of patch to the interpreter."""

import torch
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction

from roofproof.sanitizer.interpreter.arithmetic import counted_arithmetic
from roofproof.sanitizer.interpreter.numbers import position_independent_sums
from roofproof.sanitizer.interpreter.overflow import tracked_overflow
from roofproof.sanitizer.interpreter.patched import patched_interpreter
from roofproof.sanitizer.watcher import Access, Addresses, Mask, Watcher, watched_by

_SIDE = 16


def _trial(matrix: tl.tensor, out: tl.tensor, counter: tl.tensor, iterations: tl.tensor) -> None:
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)
    block = tl.load(matrix + at, mask=(at >= 0) and (at < 256), other=0.0)
    total = tl.zeros([16, 16], tl.float32)
    for _ in range(iterations):
        total += tl.dot(block, block)
    tl.store(out + tl.arange(0, 16), tl.sum(total, 1).to(tl.bfloat16))
    tl.atomic_add(counter, 1, sem="release")
    tl.atomic_cas(counter, 1, 5, sem="acquire")


class _Listener(Watcher):
    def __init__(self) -> None:
        self.seen: list[tuple[str, bool, bool]] = []

    def access(self, access: Access) -> tuple[Addresses, Mask]:
        self.seen.append((access.kind, access.acquires, access.releases))
        return super().access(access)


def run_a_trial_kernel() -> None:
    """Raises unless it gives the right result, and the watcher sees each access as it is."""
    matrix = torch.full((_SIDE, _SIDE), 0.5, dtype=torch.bfloat16, device="cpu")
    out, counter = matrix.new_zeros(_SIDE), matrix.new_zeros(1, dtype=torch.int32)
    listener = _Listener()
    with (
        patched_interpreter(),
        counted_arithmetic.applied(),
        tracked_overflow.applied(),
        position_independent_sums.applied(),
        watched_by(listener),
    ):
        InterpretedFunction(_trial)[(1,)](matrix, out, counter, 3)
    if not out.equal(3 * (matrix @ matrix).sum(1)) or counter.item() != 5:
        raise ValueError("its result is wrong")
    wanted = [
        ("load", False, False),
        ("store", False, False),
        ("atomic", False, True),
        ("atomic", True, False),
    ]
    if listener.seen != wanted:
        raise ValueError("its loads, stores and atomics are not seen as they are")
