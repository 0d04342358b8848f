"""Overlaps steps of the built-in kernel on two streams, and holds each to what it gives alone.

python -m roofproof.tracking.gpu.overlap

The order of a merge is fixed, so every output must have the very same bits.
"""

import contextlib
import sys
from collections.abc import Iterator, Sequence

import torch

from roofproof.contracts.fused_step import StepInputs, step_of_shape
from roofproof.contracts.shapes import Case, challenge_cases
from roofproof.spec.attention.step import Kernel
from roofproof.tracking.gpu.compiling import compile_on_all_cores
from roofproof.tracking.gpu.settings import Setting, one_launch

ROUNDS = 20
_HELD_CYCLES = 10_000_000  # some milliseconds, in which Python queues the work of both streams
_KERNELS = {"two launches": Setting(), "one launch": one_launch}


@contextlib.contextmanager
def _starting_together(streams: Sequence[torch.cuda.Stream]) -> Iterator[None]:
    """A step is shorter than a launch from Python, so two would otherwise run one by one."""
    torch.cuda._sleep(_HELD_CYCLES)
    for stream in streams:
        stream.wait_stream(torch.cuda.current_stream())
    yield
    torch.cuda.synchronize()


def overlaps_rightly(kernel: Kernel, case: Case) -> bool:
    """Each stream takes a step of its own, by a graph and directly, on new contents every round."""
    both = [StepInputs(step_of_shape(case.shape(), "cuda")) for _ in range(2)]
    streams = [torch.cuda.Stream() for _ in both]
    graphs = []
    replayed = []
    for inputs in both:
        kernel(inputs.step)
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1]):
            replayed.append(kernel(inputs.step))
    for _ in range(ROUNDS):
        for inputs in both:
            inputs.refresh()
        with _starting_together(streams):
            for stream, graph in zip(streams, graphs, strict=True):
                with torch.cuda.stream(stream):
                    graph.replay()
        direct = []
        with _starting_together(streams):
            for stream, inputs in zip(streams, both, strict=True):
                with torch.cuda.stream(stream):
                    direct.append(kernel(inputs.step))
        alone = [kernel(inputs.step) for inputs in both]
        if not all(map(torch.equal, replayed + direct, alone + alone)):
            return False
    return True


def main() -> int:
    cases = [case for case in challenge_cases("cuda") if case.batch < 32]
    compile_on_all_cores(
        (case.shape(), kernel.changes) for case in cases for kernel in _KERNELS.values()
    )
    status = 0
    for case in cases:
        for name, kernel in _KERNELS.items():
            if overlaps_rightly(kernel, case):
                print(f"{case.name}, in {name}: the same on two streams", flush=True)
            else:
                print(f"{case.name}, in {name}: DIFFERS on two streams", flush=True)
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
