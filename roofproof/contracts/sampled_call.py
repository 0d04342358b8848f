"""Judges a kernel on a shape at its full size, running one request of each size on a CPU."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from roofproof.contracts.kernel import Inputs, KernelContract, KernelShape, SampledInputs
from roofproof.harness.errors import ViolationError
from roofproof.sanitizer.checks.atomics import AtomicsLog
from roofproof.sanitizer.checks.bounds import WildAccesses
from roofproof.sanitizer.checks.counts import (
    NONE_DROPPED,
    Counts,
    DroppedLoads,
    Sample,
    UnevenLaunchError,
)
from roofproof.sanitizer.schedules import Autotuning
from roofproof.sanitizer.torch_memory import poisoned_allocations

_EVERY_LAUNCH = range(2**31)


class CountedCall(NamedTuple):
    counts: Counts
    sample: SampledInputs


def call_on(kernel: KernelContract, inputs: Inputs) -> Any:
    with poisoned_allocations():
        return kernel.call(kernel.name, functools.partial(kernel.call_on, inputs))


def judge_at_full_size(kernel: KernelContract, shape: KernelShape) -> None:
    if kernel.settings.device == "cpu":
        judged_sample(kernel, shape)
    else:
        inputs = kernel.make_inputs(shape)
        kernel.judge_output(inputs, call_on(kernel, inputs))


def judged_sample(
    kernel: KernelContract,
    shape: KernelShape,
    autotuning: Autotuning | None = None,
    on_counts: Callable[[Counts], None] = lambda _: None,
    sample: SampledInputs | None = None,
    dropped_loads: DroppedLoads = NONE_DROPPED,
) -> CountedCall:
    """Runs a sample of the programs, and falls back on running more. `on_counts` may refuse the
    call before its output is judged. The first try is on `sample`, if that is given.

    A launch whose programs do not divide by request is run whole on the next try. After a wrong
    output every launch is, since the sampling may have been the cause.
    """
    whole_launches: Sequence[int] = ()
    while True:
        sample = sample or kernel.sampled_inputs(shape)
        counts = Counts(Sample(sample.twins, sample.rows), whole_launches, dropped_loads)
        try:
            _count_and_judge(kernel, sample, counts, autotuning, on_counts)
            return CountedCall(counts, sample)
        except ViolationError as error:
            if sample.is_whole or whole_launches is _EVERY_LAUNCH or not counts.launches:
                raise
            if isinstance(error.__cause__, UnevenLaunchError):
                whole_launches = [*whole_launches, counts.launches]
            else:
                whole_launches = _EVERY_LAUNCH
            sample = None


def _count_and_judge(
    kernel: KernelContract,
    sample: SampledInputs,
    counts: Counts,
    autotuning: Autotuning | None,
    on_counts: Callable[[Counts], None],
) -> None:
    wild = WildAccesses()
    atomics = AtomicsLog()
    try:
        with kernel.watched(counts, wild, atomics, autotuning=autotuning):
            output = call_on(kernel, sample.inputs)
        on_counts(counts)
        if stray := wild.first("wild write") or wild.first("wild read"):
            raise ViolationError(str(stray))
        kernel.judge_sample(sample, output)
    finally:
        atomics.undo()  # a partial run leaves a kernel's counters where a whole one would not
