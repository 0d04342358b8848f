"""A rough time for a call, which weighs one count against another when they move apart.

A launch waits for four things: the GPU's memory, the cache lines that its multiprocessors ask for,
its arithmetic, and the accesses that each program makes one after another. They overlap in part, so
they are added in quadrature: the largest decides, and the others count once they come near it.

The rates are effective ones, and no GPU's data sheet. They were fitted to the kernels that
golden/published/kernel_timings.json marks as used in development, and to no others.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from roofproof.sanitizer.gpu.hardware import find_gpu
from roofproof.spec.cards import find_card
from roofproof.tracking.counting.roofline import product_seconds
from roofproof.tracking.counting.work import LaunchWork

_HOST_SECONDS_PER_LAUNCH = 8e-6
_GPU_SECONDS_PER_LAUNCH = 2e-6
_SECONDS_PER_ACCESS = 0.1e-6
_BANDWIDTH_OF_A_MULTIPROCESSOR = 25e9
_ELEMENTWISE_FLOPS_OF_A_MULTIPROCESSOR = 100e9


class Estimate(NamedTuple):
    seconds: float
    gpu_seconds: float  # without the host's, as when a caller puts it in a CUDA graph


def estimate(launches: Sequence[LaunchWork], gpu: str) -> Estimate:
    on_the_gpu = sum(_GPU_SECONDS_PER_LAUNCH + _running_seconds(each, gpu) for each in launches)
    on_the_host = _HOST_SECONDS_PER_LAUNCH * sum(not each.is_replayed for each in launches)
    return Estimate(on_the_host + on_the_gpu, on_the_gpu)


def _running_seconds(launch: LaunchWork, gpu: str) -> float:
    card, multiprocessors = find_card(gpu), find_gpu(gpu).multiprocessors
    memory = launch.memory_bytes / card.bandwidth
    if not launch.is_triton:
        return memory
    programs = max(1, launch.working_programs)
    busy = min(programs, multiprocessors)
    cache_lines = launch.cache_line_bytes / (busy * _BANDWIDTH_OF_A_MULTIPROCESSOR)
    elementwise = launch.elementwise_flops / (busy * _ELEMENTWISE_FLOPS_OF_A_MULTIPROCESSOR)
    products = product_seconds(launch, card) * multiprocessors / busy
    waves = math.ceil(programs / (launch.resident_programs * multiprocessors))
    latency = waves * launch.most_accesses * _SECONDS_PER_ACCESS
    return math.hypot(memory, cache_lines, elementwise + products, latency)
