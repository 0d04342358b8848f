"""Overlaps steps of the built-in kernel on two streams, and holds each to what it gives alone.

python -m roofproof.tracking.gpu.overlap

The order of a merge is fixed, so every output must have the very same bits.
"""

import sys

import torch

from roofproof.contracts.fused_step import StepInputs, step_of_shape
from roofproof.contracts.shapes import Case, challenge_cases
from roofproof.impl import attention

ROUNDS = 20


def overlaps_rightly(case: Case) -> bool:
    """Each stream takes a step of its own, by a graph and directly, on new contents every round."""
    both = [StepInputs(step_of_shape(case.shape(), "cuda")) for _ in range(2)]
    streams = [torch.cuda.Stream() for _ in both]
    graphs = []
    replayed = []
    for inputs in both:
        attention.step(inputs.step)
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1]):
            replayed.append(attention.step(inputs.step))
    for _ in range(ROUNDS):
        for inputs in both:
            inputs.refresh()
        torch.cuda.synchronize()
        for stream, graph in zip(streams, graphs, strict=True):
            with torch.cuda.stream(stream):
                graph.replay()
        direct = []
        for stream, inputs in zip(streams, both, strict=True):
            with torch.cuda.stream(stream):
                direct.append(attention.step(inputs.step))
        torch.cuda.synchronize()
        alone = [attention.step(inputs.step) for inputs in both]
        if not all(map(torch.equal, replayed + direct, alone + alone)):
            return False
    return True


def main() -> int:
    status = 0
    for case in challenge_cases("cuda"):
        if case.batch >= 32:
            continue
        if overlaps_rightly(case):
            print(f"{case.name}: the same on two streams", flush=True)
        else:
            print(f"{case.name}: DIFFERS on two streams", flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
