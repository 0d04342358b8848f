"""Gives the benchmarks their device, their kernel, their shapes and their clock."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from roofproof.contracts.kernel import KernelContract
from roofproof.harness.running.trials import SubjectRef
from roofproof.sanitizer.devices import interpreter_is_on
from roofproof.tracking.loading import contract_of, load_kernel
from roofproof.tracking.timing.machine import describe_machine, prepare_timing


class DeviceClock:
    """pytest-benchmark reads a clock before and after each round. The host's would also count the
    peers, the cache flush and the judging. This one advances only by what the device measured."""

    def __init__(self) -> None:
        self._seconds = 0.0

    def read(self) -> float:
        return self._seconds

    def advance_by(self, run_round: Callable[[], float]) -> None:
        self._seconds += run_round()


DEVICE_CLOCK = DeviceClock()


class BenchmarkFixtures:
    """A pytest plug-in. `reference` is the kernel's name in a saved run."""

    def __init__(self, kernel: SubjectRef, reference: str) -> None:
        self._kernel = kernel
        self._reference = reference
        self._device = kernel.settings.device

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if {"shape", "timed_kernel"} <= set(metafunc.fixturenames):
            shapes = contract_of(self._kernel).shapes_to_time(self._device)
            metafunc.parametrize("shape", shapes, ids=[shape.name for shape in shapes])

    @pytest.fixture
    def timed_device(self, request: pytest.FixtureRequest) -> str:
        is_rehearsal = interpreter_is_on() and request.config.getoption("benchmark_only")
        if self._device != "cuda" and not is_rehearsal:
            pytest.skip(
                "there is no CUDA device; to rehearse, use TRITON_INTERPRET=1 and --benchmark-only"
            )
        if os.environ.get("PYTEST_XDIST_WORKER"):
            pytest.skip("timings need the GPU to themselves: run them without xdist")
        prepare_timing(self._device)
        # pytest-benchmark matches saved runs by this name, which by default depends on the folder
        # that pytest was started in. This is the one that `roofproof bench` saves.
        benchmark = request.getfixturevalue("benchmark")
        benchmark.fullname = f"gpu_tests/{request.path.name}::{request.node.name}"
        return self._device

    @pytest.fixture
    def timed_kernel(self, timed_device: str) -> Iterator[KernelContract]:
        kernel = load_kernel(self._kernel)
        with kernel.running():
            yield kernel

    @pytest.hookimpl(optionalhook=True)
    def pytest_benchmark_update_machine_info(self, machine_info: dict[str, Any]) -> None:
        machine_info["roofproof"] = describe_machine(self._device, self._reference)
