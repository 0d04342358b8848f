"""The laws of memory safety, under any contract. `run` calls the kernel once, on fresh inputs."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from roofproof.contracts.device import DeviceSubject
from roofproof.harness.errors import LimitError, OutOfReachError, ViolationError
from roofproof.sanitizer.checks.bounds import Bounds, ExactBounds
from roofproof.sanitizer.checks.offsets import Offsets
from roofproof.sanitizer.checks.races import Races
from roofproof.sanitizer.checks.scratch import Scratch
from roofproof.spec.attention.problem import as_bits

Run = Callable[[], object]
WATCHED: dict[str, Any] = {
    "authority": "mathematics",
    "needs": "interpreter",
    "effort": "few examples",
}

PRODUCTION_HEADS, PRODUCTION_REQUESTS, PRODUCTION_TOKENS = 128, 1024, 2**20
USUAL_CONTEXT, USUAL_ROOM = 4096, 2**16  # of each of many requests; the room is the page table's


def assert_in_bounds(kernel: DeviceSubject, run: Run) -> None:
    watcher = ExactBounds()
    _assert_nothing_is_found(kernel, run, watcher, lambda: watcher.stray)


def assert_scratch_is_written(kernel: DeviceSubject, run: Run) -> None:
    _require_triton(kernel, run)
    watcher = Scratch()
    _assert_nothing_is_found(kernel, run, watcher, lambda: watcher.unwritten_read)


def assert_no_race(kernel: DeviceSubject, run: Run) -> None:
    forward, backward = Races(backward=False), Races(backward=True)
    output = _assert_nothing_is_found(kernel, run, forward, lambda: forward.race)
    if not (forward.synchronizes or forward.overwrites):
        return  # the order has no bearing on what is found
    try:
        reordered = _assert_nothing_is_found(kernel, run, backward, lambda: backward.race)
    except LimitError:  # it waits for the programs before it, which a GPU starts first
        _assert_overwrites_are_harmless(forward, is_the_same=True)
        if forward.overwrites:
            raise
        return
    for watcher in (forward, backward):
        _assert_overwrites_are_harmless(watcher, is_the_same=_bits(output) == _bits(reordered))


def _assert_overwrites_are_harmless(watcher: Races, *, is_the_same: bool) -> None:
    """They are if they are to scratch for a later launch, and either order gives one output."""
    for allocation, overwrite in watcher.overwrites.items():
        if allocation not in watcher.consumed or not is_the_same:
            raise ViolationError(f"{overwrite}, and their values differ")


def _bits(output: object) -> list[bytes]:
    tensors = output if isinstance(output, tuple) else [output]
    return [as_bits(each).numpy().tobytes() for each in tensors if isinstance(each, Tensor)]


def assert_no_offset_wraps(kernel: DeviceSubject, small: Run, large: Run, size: str) -> None:
    _require_triton(kernel, small)
    with kernel.watched(Offsets()) as watcher:
        try:
            large()
        except ViolationError as error:
            if not watcher.wrap:  # most of its programs never ran, so this may be no fault
                raise LimitError(f"a sample could not be run with {size}: {error}") from None
    if watcher.wrap:
        raise ViolationError(f"{watcher.wrap}, with {size}")


def _require_triton(kernel: DeviceSubject, run: Run) -> None:
    """These watch torch's operations as well, which a kernel that torch compiles does not allow."""
    if not kernel.launches:
        _assert_nothing_is_found(kernel, run, Bounds(), lambda: None)


def _assert_nothing_is_found(
    kernel: DeviceSubject, run: Run, watcher: Bounds, finding: Callable[[], str | None]
) -> object:
    with kernel.watched(watcher):
        try:
            output = run()
        except (ViolationError, LimitError):
            if not finding():  # or else that is the cause, and names the line
                raise
    if found := finding():
        raise ViolationError(found)
    if not watcher.launches:
        raise OutOfReachError("it launches no Triton kernel")
    return output
