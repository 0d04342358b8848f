"""Fills Triton's cache on all cores, so that a stage spends its time on the GPU.

As a program, it compiles the kernel and its peers for the benchmarks.
"""

import contextlib
import multiprocessing
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch

from roofproof.contracts.fused_step import StepInputs, step_of_shape
from roofproof.contracts.shapes import NamedShape, challenge_cases
from roofproof.harness.workers.pool import most_workers
from roofproof.properties.strategies.generator import make_step
from roofproof.spec.attention.step import Shape, Step
from roofproof.tracking.timing.peers import peers

_MOST_WORKERS = 16  # each holds half a gigabyte of the GPU's memory


def workers() -> int:
    return min(most_workers(), _MOST_WORKERS)


def compile_on_all_cores(launches: Iterable[tuple[NamedShape, Mapping[str, Any]]]) -> None:
    """Each is a shape, and the settings of the built-in kernel."""
    _on_all_cores(_compile_the_kernel, launches)


def _on_all_cores(compile_one: Callable[..., None], jobs: Iterable[tuple[Any, ...]]) -> None:
    with ProcessPoolExecutor(workers(), multiprocessing.get_context("spawn")) as pool:
        for compiling in [pool.submit(compile_one, *job) for job in jobs]:
            with contextlib.suppress(Exception):  # the stage will meet it again, and report it
                compiling.result()


def stand_in(shape: NamedShape, device: str) -> Step:
    """It is planned as the shape is, but has nothing cached."""
    sizes = Shape(shape.q_lens[0], window=shape.window, rope_theta=shape.rope_theta)
    step = make_step(sizes, [0] * len(shape.contexts), device=device)
    spare = max(shape.room, *shape.contexts)
    return step | {"page_table": torch.nn.functional.pad(step["page_table"], (0, spare), value=-1)}


def _compile_the_kernel(shape: NamedShape, settings: Mapping[str, Any]) -> None:
    from roofproof.impl import attention

    attention.step(stand_in(shape, "cuda"), **settings)


def _compile_a_benchmark(shape: NamedShape) -> None:
    _compile_the_kernel(shape, {})
    problem = StepInputs(step_of_shape(shape, "cuda")).attention_problem()
    for peer in peers("cuda").values():
        with contextlib.suppress(Exception):  # it is not installed, which `bench` will say
            peer(problem).attend()


if __name__ == "__main__":
    _on_all_cores(_compile_a_benchmark, [(case.shape(),) for case in challenge_cases("cuda")])
