"""Overlaps steps of the built-in kernel on two streams, and holds each to what it gives alone.

python -m roofproof.tracking.gpu.overlap

The order of a merge is fixed, so every output must have the very same bits.
"""

import sys

import torch

from roofproof.contracts.inputs import StepInputs
from roofproof.impl import attention
from roofproof.tracking.cases import Case, cases

TURNS = 20


def overlaps_rightly(case: Case) -> bool:
    """Each stream takes a step of its own, by a graph and directly, on new contents every turn."""
    both = [StepInputs(case.make_step("cuda")) for _ in range(2)]
    streams, graphs, replayed = [torch.cuda.Stream() for _ in both], [], []
    for inputs in both:
        attention.step(inputs.step)
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1]):
            replayed.append(attention.step(inputs.step))
    for _ in range(TURNS):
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
        if not all(map(torch.equal, [*replayed, *direct], [*alone, *alone])):
            return False
    return True


def main() -> bool:
    wrong = False
    for case in (each for each in cases("cuda") if each.batch < 32):
        is_right = overlaps_rightly(case)
        print(f"{case.name}: {'the same' if is_right else 'DIFFERS'} on two streams", flush=True)
        wrong |= not is_right
    return wrong


if __name__ == "__main__":
    sys.exit(main())
