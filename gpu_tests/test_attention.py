"""The built-in kernel on each of the challenge's shapes, against its floor and its peers."""

import pytest

from roofproof.gpu_tests.fixtures import DEVICE_CLOCK
from roofproof.tracking.timing.kernels import KernelBenchmark


@pytest.mark.benchmark(group=KernelBenchmark.group, timer=DEVICE_CLOCK.read)
def test_attention(timed_kernel, shape, benchmark):
    timed = KernelBenchmark(timed_kernel, shape)
    benchmark.pedantic(DEVICE_CLOCK.advance_by, args=[timed.run_round], rounds=timed.rounds)
    benchmark.extra_info.update(timed.figures())
