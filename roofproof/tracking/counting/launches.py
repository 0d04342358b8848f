"""What one shape costs: one worker interprets the kernel, and another compiles it."""

import contextlib
import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from roofproof.contracts.device import DeviceSubject
from roofproof.contracts.inputs import Inputs, fingerprint, inputs_for
from roofproof.contracts.shapes import NamedShape
from roofproof.harness.errors import (
    DeclinedError,
    LimitError,
    RefusedError,
    ViolationError,
)
from roofproof.harness.running.loading import load
from roofproof.harness.running.plan import SubjectRef
from roofproof.sanitizer.absent_gpu import H200, cuda_claimed, h200_described
from roofproof.sanitizer.checks.atomics import AtomicsLog
from roofproof.sanitizer.checks.bounds import WildAccesses
from roofproof.sanitizer.checks.counts import (
    LINE_BYTES,
    Counts,
    Sample,
    UnevenLaunchError,
)
from roofproof.sanitizer.schedules import ConfigsExcept, NoPrograms
from roofproof.sanitizer.torch_memory import poisoned_allocations
from roofproof.spec.errors import BadInputError

if TYPE_CHECKING:
    from roofproof.sanitizer.triton_compile import Compiled

_EVERY_LAUNCH = range(2**31)
_MINIATURE_CONTEXTS, _MINIATURE_Q_LEN = (37, 150), 16
_SECONDS_AT_FULL_SIZE = 3600  # a launch that cannot be sampled is interpreted whole


class Uncounted(NamedTuple):
    reason: str
    is_a_failure: bool  # or else the kernel declined the shape


class Interpreted(NamedTuple):
    figures: dict[str, Any]
    programs: list[int]  # of each Triton launch
    notes: list[str]


def interpret(
    ref: SubjectRef, shape: NamedShape, too_large: Collection[str] = ()
) -> Interpreted | Uncounted:
    """In a worker that has TRITON_INTERPRET=1. `too_large` are autotune configs to pass over."""
    with _on_an_absent_h200(ref, interpret=True) as kernel, kernel.running():
        try:
            _judge_a_miniature(replace(kernel, settings=ref.settings), shape)  # a hang shows soon
            return _interpreted(kernel, shape, too_large)
        except LimitError as error:
            raise BadInputError(f"{error}, so it cannot be counted") from None
        except (DeclinedError, ViolationError) as error:
            return Uncounted(str(error), isinstance(error, ViolationError))


def compile_launches(ref: SubjectRef, shape: NamedShape) -> "list[Compiled] | Uncounted":
    """In a worker that has TRITON_INTERPRET=0."""
    from roofproof.sanitizer.triton_compile import compiling_only

    with _on_an_absent_h200(ref, interpret=False) as kernel, compiling_only() as launches:
        try:
            inputs, _ = _batch(kernel, shape)
            _call(kernel, inputs)
            launches.clear()  # the second call leaves out what a kernel sets up once
            _call(kernel, inputs)
        except (DeclinedError, LimitError, ViolationError) as error:
            return Uncounted(f"compiled for sm_90, {error}", is_a_failure=True)
    return launches


@contextlib.contextmanager
def _on_an_absent_h200(ref: SubjectRef, *, interpret: bool) -> Iterator[DeviceSubject]:
    from roofproof.sanitizer.triton_compile import target_an_absent_gpu

    target_an_absent_gpu(interpret=interpret)
    with h200_described.applied():
        patient = replace(ref.settings, timeout=ref.settings.timeout or _SECONDS_AT_FULL_SIZE)
        yield replace(cast(DeviceSubject, load(ref)), settings=patient)


def _call(kernel: DeviceSubject, inputs: Inputs) -> Any:
    with poisoned_allocations(), cuda_claimed.applied():
        return kernel.call(kernel.name, functools.partial(inputs.call, kernel))


def _batch(kernel: DeviceSubject, shape: NamedShape) -> tuple[Inputs, list[int]]:
    """The whole batch, and each request's twin: the last of its size. Only twins have contents."""
    requests = [*zip(shape.contexts, shape.q_lens, strict=True)]
    last = {size: request for request, size in enumerate(requests)}
    contexts, q_lens = zip(*last, strict=True)
    distinct = inputs_for(shape._replace(contexts=contexts, q_lens=q_lens), kernel, edges=True)
    copies = [requests[request + 1 :].count(size) for request, size in enumerate(requests)]
    batch = distinct.selected([[*last].index(size) for size in requests], copies)
    return batch, [last[size] for size in requests]


def _interpreted(
    kernel: DeviceSubject, shape: NamedShape, too_large: Collection[str]
) -> Interpreted:
    counts, inputs, configs = _judged_counts(kernel, shape, too_large)
    second = _second_call(kernel, inputs, too_large) or counts
    if second.launches != counts.launches:  # the first call also set something up
        counts, inputs, configs = _judged_counts(kernel, shape, too_large)
    work, in_triton = inputs.work(), sum(each.flops for each in counts.triton)
    if 2 * in_triton < work.flops:
        raise BadInputError(
            f"{kernel.name} does most of its arithmetic outside Triton, and cost counts only "
            "Triton kernels. `roofproof bench` times any kernel"
        )
    launches = [*counts.triton, *second.torch.launches]
    main = max(counts.triton, key=lambda each: each.flops)
    figures = {
        "name": shape.name,
        "fingerprint": fingerprint(shape, kernel),
        "launches": len(launches),
        "launched": [each.name for each in second.torch.launches],
        "programs": main.programs,
        "busy_multiprocessors": min(main.working_programs, H200.multi_processor_count),
        "bytes": sum(each.bytes for each in launches),
        "busiest_program_bytes": max(each.busiest_bytes for each in launches),
        "cache_line_bytes": LINE_BYTES * sum(each.lines for each in launches),
        "flops": in_triton,
        "floor_bytes": work.bytes,
        "floor_flops": work.flops,
    }
    notes = [
        f"Only the first autotune config that fits is counted: {config}." for config in configs
    ]
    return Interpreted(figures, [each.programs for each in counts.triton], notes)


def _judge_a_miniature(kernel: DeviceSubject, shape: NamedShape) -> None:
    """Whole, as a sample would miss a mix-up of requests, and a long context one lost token."""
    contexts = _MINIATURE_CONTEXTS[: len(shape.contexts)]
    q_lens = tuple(min(each, _MINIATURE_Q_LEN) for each in shape.q_lens[: len(contexts)])
    inputs = inputs_for(shape._replace(contexts=contexts, q_lens=q_lens, room=0), kernel)
    try:
        inputs.judge(kernel, _call(kernel, inputs))
    except (DeclinedError, RefusedError):
        pass  # it may be built for the real sizes alone
    except ViolationError as error:
        raise ViolationError(f"with contexts of {[*contexts]}, {error}") from None


def _judged_counts(
    kernel: DeviceSubject, shape: NamedShape, too_large: Collection[str]
) -> tuple[Counts, Inputs, list[str]]:
    """Tries a sample. A launch that defeats sampling is run whole, and so is a wrong output."""
    whole: Sequence[int] = ()
    while True:
        inputs, twins = _batch(kernel, shape)
        counts, sampled = Counts(Sample(twins, inputs.rows), whole), sorted({*twins})
        wild, atomics, configs = WildAccesses(), AtomicsLog(), ConfigsExcept(too_large)
        try:
            with kernel.watched(counts, wild, atomics, autotuning=configs):
                output = _call(kernel, inputs)
            if not counts.launches:
                raise BadInputError(
                    f"{kernel.name} launches no Triton kernel, and cost counts only those. "
                    "`roofproof bench` times any kernel"
                )
            if stray := wild.first("wild write") or wild.first("wild read"):
                raise ViolationError(str(stray))
            _judge(kernel, inputs, output, sampled)
        except ViolationError as error:
            atomics.undo()
            if whole is _EVERY_LAUNCH or len(sampled) == len(twins):
                raise
            is_uneven = isinstance(error.__cause__, UnevenLaunchError)
            whole = [*whole, counts.launches] if is_uneven else _EVERY_LAUNCH
        else:
            atomics.undo()
            return counts, inputs, configs.chosen


def _judge(kernel: DeviceSubject, inputs: Inputs, output: Any, requests: list[int]) -> None:
    try:
        inputs.selected(requests).judge(kernel, inputs.output_of(output, requests))
    except ViolationError as error:
        if requests == [*range(len(requests))]:
            raise
        raise ViolationError(f"with requests {requests} renumbered from 0, {error}") from None


def _second_call(
    kernel: DeviceSubject, inputs: Inputs, too_large: Collection[str]
) -> Counts | None:
    """Its launches alone. None if the kernel's Python needs what its programs would write."""
    second = Counts(Sample([], []))
    try:
        with kernel.watched(second, schedule=NoPrograms(), autotuning=ConfigsExcept(too_large)):
            _call(kernel, inputs)
    except ViolationError:
        return None
    return second
