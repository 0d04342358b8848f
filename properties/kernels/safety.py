"""The laws of memory safety, under any contract. `run` calls the kernel once, on fresh inputs."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from torch import Tensor

from roofproof.contracts.device import DeviceSubject
from roofproof.harness.errors import (
    LimitError,
    OutOfReachError,
    RaisedError,
    UnsupportedError,
    ViolationError,
    describe,
)
from roofproof.sanitizer.checks.atomics import AtomicsLog
from roofproof.sanitizer.checks.base import Check
from roofproof.sanitizer.checks.bounds import AccessesOutsideViews, WildAccesses
from roofproof.sanitizer.checks.counts import LaunchCounter
from roofproof.sanitizer.checks.dependents import EarlyAccesses
from roofproof.sanitizer.checks.offsets import WrappedOffsets
from roofproof.sanitizer.checks.races import Races
from roofproof.sanitizer.checks.scratch import UnwrittenReads
from roofproof.sanitizer.devices import NeedsInterpreterError, refusing_compiled_launches
from roofproof.sanitizer.findings import Finding
from roofproof.sanitizer.gpu.hardware import find_gpu
from roofproof.sanitizer.schedules import AddressSample, Backward, Schedule
from roofproof.spec.attention.problem import as_bits

Run = Callable[[], object]
WATCHED: dict[str, Any] = {
    "authority": "mathematics",
    "needs": "interpreter",
    "effort": "few examples",
}

NO_TRITON = "it launches no Triton kernel"

PRODUCTION_HEADS = 128
PRODUCTION_REQUESTS = 1024
PRODUCTION_TOKENS = 2**20
USUAL_CONTEXT = 4096  # of each of many requests
USUAL_ROOM = 2**16  # the tokens that a request's row of the page table can hold


def assert_in_bounds(kernel: DeviceSubject, run: Run) -> None:
    _assert_nothing_is_found(kernel, run, AccessesOutsideViews(), WildAccesses())


def assert_scratch_is_written(kernel: DeviceSubject, run: Run) -> None:
    _require_triton(kernel, run)
    _assert_nothing_is_found(kernel, run, UnwrittenReads())


def assert_no_race(kernel: DeviceSubject, run: Run) -> None:
    """A merge that relies on the order of the programs looks sound in one order, so both run."""
    forward, backward = Races(), Races()
    output = _assert_nothing_is_found(kernel, run, forward, EarlyAccesses())
    if not (forward.saw_an_atomic or forward.conflicting_stores):
        return  # the order has no bearing on what is found
    _assert_stores_are_released(kernel, forward)
    try:
        reordered = _assert_nothing_is_found(kernel, run, backward, schedule=Backward())
    except LimitError:  # it waits for the programs before it, which a GPU starts first
        _assert_stores_are_harmless(forward, order_matters=False)
        if forward.conflicting_stores:
            raise
        return
    for races in (forward, backward):
        _assert_stores_are_harmless(races, order_matters=_bits(output) != _bits(reordered))


def _assert_stores_are_released(kernel: DeviceSubject, races: Races) -> None:
    for each in races.unfenced_stores.values():
        from roofproof.sanitizer.barriers import lacks_a_barrier  # it imports Triton

        try:
            gpu = find_gpu(kernel.settings.gpu)
            is_a_race = lacks_a_barrier(each.launch, each.store, each.release, gpu)
        except Exception as error:
            raise UnsupportedError(
                "a barrier before a release",
                f"only the compiled code can show whether the atomic at {each.release} has a "
                f"barrier before it, and compiling raised {describe(error)}",
            ) from None
        if is_a_race:
            raise ViolationError(str(each.finding))


def _assert_stores_are_harmless(races: Races, *, order_matters: bool) -> None:
    """They are if they go to scratch for a later launch, and either order gives one output."""
    for allocation, finding in races.conflicting_stores.items():
        if order_matters or allocation not in races.read_later:
            raise ViolationError(f"{finding}, and their values differ")


def _bits(output: object) -> list[bytes]:
    tensors = output if isinstance(output, tuple) else [output]
    return [as_bits(each).numpy().tobytes() for each in tensors if isinstance(each, Tensor)]


def assert_no_offset_wraps(kernel: DeviceSubject, small: Run, large: Run, size: str) -> None:
    """`large` is the call at production size, which `size` describes. A sample of it runs."""
    _require_triton(kernel, small)
    offsets, atomics = WrappedOffsets(), AtomicsLog()
    sample = AddressSample(is_done=lambda: bool(offsets.findings))
    try:
        with kernel.watched(offsets, atomics, schedule=sample):
            large()
    except ViolationError as error:
        if not offsets.findings:  # most of its programs never ran, so this may be no fault
            atomics.undo()
            _assert_nothing_is_found(kernel, small)  # it is one if a whole call raises too
            raise LimitError(f"a sample could not be run with {size}: {error}") from None
    finally:
        atomics.undo()
    if offsets.findings:
        raise ViolationError(f"{offsets.findings[0]}, with {size}")


def _require_triton(kernel: DeviceSubject, run: Run) -> None:
    """For a check that also watches torch's operations, which `torch.compile` does not allow."""
    if not kernel.launches or kernel.settings.device == "cuda":
        _assert_nothing_is_found(kernel, run)


def _assert_nothing_is_found(
    kernel: DeviceSubject, run: Run, *checks: Check, schedule: Schedule | None = None
) -> object:
    """Returns the kernel's output."""
    if kernel.settings.device == "cuda":
        leave_the_gpu(kernel, run)
    counter = LaunchCounter()
    try:
        with kernel.watched(counter, *checks, schedule=schedule):
            output = run()
    except (ViolationError, LimitError) as error:
        if not _findings(checks):  # or else that is the cause, and names the line
            if kernel.settings.has_a_real_gpu and isinstance(error, RaisedError):
                # The other laws show whether it raises on the GPU too.
                raise UnsupportedError("code that needs a GPU", f"on a CPU, {error}") from None
            raise
    if findings := _findings(checks):
        raise ViolationError(str(findings[0]))
    if not counter.launches:
        raise OutOfReachError(NO_TRITON)
    return output


def leave_the_gpu(kernel: DeviceSubject, run: Run) -> NoReturn:
    """The runner moves a Triton kernel to the interpreter. No other kernel could run there."""
    with refusing_compiled_launches() as refused, contextlib.suppress(ViolationError):
        run()
    if refused or kernel.launches:
        raise NeedsInterpreterError(
            f"the laws of memory safety run {kernel.name} in a process of its own. "
            'Name it by a string, such as "mykernel.py:step"'
        )
    raise OutOfReachError(NO_TRITON)


def _findings(checks: Sequence[Check]) -> list[Finding]:
    """A wild write comes first, since it does the most harm."""
    findings = [finding for check in checks for finding in check.findings]
    return sorted(findings, key=lambda finding: finding.kind != "wild write")
