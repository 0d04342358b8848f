"""What one shape costs: one worker interprets the kernel, and another compiles it."""

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from roofproof.contracts.kernel import Inputs, KernelContract, KernelShape, SampledInputs
from roofproof.contracts.sampled_call import call_on, judged_sample
from roofproof.harness.errors import (
    DeclinedError,
    LimitError,
    RefusedError,
    ViolationError,
)
from roofproof.harness.running.loading import load
from roofproof.harness.running.trials import SubjectRef
from roofproof.sanitizer.checks.counts import (
    LINE_BYTES,
    NONE_DROPPED,
    Counts,
    DroppedLoads,
    LaunchCounts,
    Sample,
)
from roofproof.sanitizer.gpu.hardware import find_gpu
from roofproof.sanitizer.schedules import ConfigsExcept, NoPrograms
from roofproof.spec.errors import BadInputError

if TYPE_CHECKING:
    from roofproof.sanitizer.triton_compile import Compiled

_SECONDS_AT_FULL_SIZE = 3600  # a launch that cannot be sampled is interpreted whole


class Uncounted(NamedTuple):
    reason: str
    is_a_failure: bool  # or else the kernel declined the shape


class Interpreted(NamedTuple):
    figures: dict[str, Any]
    triton: list[LaunchCounts]
    torch: list[LaunchCounts]
    notes: list[str]


class LeftOut(NamedTuple):
    """What a GPU would not run of the source. Only the compiler knows."""

    configs: Collection[str] = ()  # of an autotuner, which need too much shared memory
    loads: DroppedLoads = NONE_DROPPED

    @classmethod
    def of(cls, launches: "list[Compiled]") -> "LeftOut":
        configs = [config for each in launches for config in each.passed_over]
        numbered = enumerate(launches, start=1)
        return cls(configs, {n: each.dropped_loads for n, each in numbered if each.dropped_loads})


class _CountedCall(NamedTuple):
    counts: Counts
    sample: SampledInputs
    configs: list[str]  # the autotune configs that ran


def interpret(ref: SubjectRef, shape: KernelShape, left_out: LeftOut) -> Interpreted | Uncounted:
    """In a worker that has TRITON_INTERPRET=1."""
    from roofproof.sanitizer.triton_compile import choose_for_good

    choose_for_good(interpret=True)
    kernel = _with_patience(ref)
    with kernel.running():
        try:
            # With the usual timeout, so that a hang shows soon.
            _judge_a_miniature(replace(kernel, settings=ref.settings), shape)
            return _interpreted(kernel, shape, left_out)
        except LimitError as error:
            raise BadInputError(f"{error}, so it cannot be counted") from None
        except (DeclinedError, ViolationError) as error:
            return Uncounted(str(error), isinstance(error, ViolationError))


def compile_launches(ref: SubjectRef, shape: KernelShape) -> "list[Compiled] | Uncounted":
    """In a worker that has TRITON_INTERPRET=0."""
    from roofproof.sanitizer.triton_compile import choose_for_good, compiling_only

    choose_for_good(interpret=False)
    gpu = find_gpu(ref.settings.gpu)
    with compiling_only(gpu):  # apart, so that a driver which its import installs does not last
        kernel = _with_patience(ref)
    with compiling_only(gpu) as launches:
        try:
            inputs = kernel.sampled_inputs(shape).inputs
            call_on(kernel, inputs)
            launches.clear()  # the second call leaves out what a kernel sets up once
            call_on(kernel, inputs)
        except (DeclinedError, LimitError, ViolationError) as error:
            return Uncounted(f"compiled for {gpu.architecture}, {error}", is_a_failure=True)
    return launches


def _with_patience(ref: SubjectRef) -> KernelContract:
    patient = replace(ref.settings, timeout=ref.settings.timeout or _SECONDS_AT_FULL_SIZE)
    return replace(cast(KernelContract, load(ref)), settings=patient)


def _interpreted(kernel: KernelContract, shape: KernelShape, left_out: LeftOut) -> Interpreted:
    first = _judged_call(kernel, shape, left_out)
    second = _second_call(kernel, first.sample.inputs, left_out.configs) or first.counts
    if second.launches != first.counts.launches:  # the first call also set something up
        # On the same tensors, since what it set up may be a graph of them.
        first = _judged_call(kernel, shape, left_out, first.sample)
    counts, sample, configs = first
    work = sample.inputs.work()
    triton_flops = sum(each.flops for each in counts.triton)
    if 2 * triton_flops < work.flops:
        raise BadInputError(
            f"{kernel.name} does most of its arithmetic outside Triton, and cost counts only "
            "Triton kernels. `roofproof bench` times any kernel"
        )
    # A first call may launch from the host what every later one replays from a graph.
    for launch, later in zip(counts.triton, second.triton, strict=False):
        launch.is_replayed, launch.source = later.is_replayed, later.source
    launches = [*counts.triton, *second.torch.launches]
    main = max(counts.triton, key=lambda each: each.flops)
    multiprocessors = find_gpu(kernel.settings.gpu).multiprocessors
    figures = {
        "name": shape.name,
        "fingerprint": kernel.fingerprint(shape),
        "launches": len(launches),
        "programs": main.programs,
        "busy_multiprocessors": min(main.working_programs, multiprocessors),
        "bytes": sum(each.bytes for each in launches),
        "busiest_program_bytes": max(each.busiest_bytes for each in launches),
        "cache_line_bytes": LINE_BYTES * sum(each.lines for each in launches),
        "flops": triton_flops,
        "floor_bytes": work.bytes,
        "floor_flops": work.flops,
    }
    notes = [
        f"Only the first autotune config that fits is counted: {config}." for config in configs
    ]
    return Interpreted(figures, counts.triton, second.torch.launches, notes)


def _judge_a_miniature(kernel: KernelContract, shape: KernelShape) -> None:
    miniature = kernel.miniature(shape)
    if miniature is None:
        return
    try:
        kernel.judge_output(miniature.inputs, call_on(kernel, miniature.inputs))
    except (DeclinedError, RefusedError):
        pass  # it may be built for the real sizes alone
    except ViolationError as error:
        raise ViolationError(f"{miniature.description}, {error}") from None


def _judged_call(
    kernel: KernelContract,
    shape: KernelShape,
    left_out: LeftOut,
    sample: SampledInputs | None = None,
) -> _CountedCall:
    def require_triton(counts: Counts) -> None:
        if not counts.launches:
            raise BadInputError(
                f"{kernel.name} launches no Triton kernel, and cost counts only those. "
                "`roofproof bench` times any kernel"
            )

    configs = ConfigsExcept(left_out.configs)
    counted = judged_sample(kernel, shape, configs, require_triton, sample, left_out.loads)
    return _CountedCall(*counted, configs.chosen)


def _second_call(
    kernel: KernelContract, inputs: Inputs, too_large: Collection[str]
) -> Counts | None:
    """Its launches alone. None if the kernel's Python needs what its programs would write."""
    second = Counts(Sample([], []))
    try:
        with kernel.watched(second, schedule=NoPrograms(), autotuning=ConfigsExcept(too_large)):
            call_on(kernel, inputs)
    except ViolationError:
        return None
    return second
