"""Gives the benchmarks their device, their kernel and their shapes."""

import os
from collections.abc import Iterator

import pytest
import torch

from roofproof.gpu_tests.support.cases import cases
from roofproof.properties.harness.loading import load
from roofproof.properties.harness.plan import SubjectRef
from roofproof.properties.harness.subject import Subject
from roofproof.spec.errors import BadInputError


class BenchmarkFixtures:
    """A pytest plug-in. `reference` is the kernel as the user named it, for the saved run."""

    def __init__(self, kernel: SubjectRef, reference: str, *, on_a_cpu_too: bool) -> None:
        self._kernel, self._reference, self._on_a_cpu_too = kernel, reference, on_a_cpu_too
        self._device = kernel.settings.device

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if {"case", "timed_kernel"} <= set(metafunc.fixturenames):
            shapes = cases(self._device)
            metafunc.parametrize("case", shapes, ids=[case.name for case in shapes])

    @pytest.fixture(scope="session")
    def timed_device(self) -> str:
        if self._device != "cuda" and not self._on_a_cpu_too:
            pytest.skip("there is no CUDA device; `roofproof bench --device cpu` runs small shapes")
        if os.environ.get("PYTEST_XDIST_WORKER"):
            pytest.skip("timings need the GPU to themselves: use `roofproof bench`")
        if self._device == "cpu":
            torch.set_num_threads(1)  # on small shapes, threads add more jitter than speed
        return self._device

    @pytest.fixture(scope="session")
    def timed_kernel(self, timed_device: str) -> Iterator[Subject]:
        kernel = load(self._kernel)
        if kernel.unavailable:
            raise BadInputError(kernel.unavailable)
        with kernel.running():
            yield kernel

    @pytest.hookimpl(optionalhook=True)
    def pytest_benchmark_update_machine_info(self, machine_info: dict[str, object]) -> None:
        from roofproof.gpu_tests.support.machine import describe

        machine_info["roofproof"] = {"kernel": self._reference, **describe(self._device)}
