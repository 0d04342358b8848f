"""Gives the benchmarks their device, their kernels and their shapes."""

import os
from collections.abc import Iterator, Sequence
from typing import cast

import pytest
import torch

from roofproof.contracts.device import DeviceSubject
from roofproof.contracts.shapes import NamedShape
from roofproof.harness.running.loading import load
from roofproof.harness.running.plan import SubjectRef
from roofproof.spec.errors import BadInputError
from roofproof.tracking.cases import cases
from roofproof.tracking.timing.machine import ceilings, describe
from roofproof.tracking.timing.retries import Setbacks


class BenchmarkFixtures:
    """A pytest plug-in. `reference` is the kernel as the user named it, for the saved run."""

    def __init__(
        self,
        kernel: SubjectRef,
        reference: str,
        *,
        on_a_cpu_too: bool,
        shapes: Sequence[NamedShape] = (),
        versus: SubjectRef | None = None,
        setbacks: Setbacks | None = None,
    ) -> None:
        self._kernel, self._reference, self._on_a_cpu_too = kernel, reference, on_a_cpu_too
        self._shapes, self._versus, self._setbacks = shapes, versus, setbacks or Setbacks()
        self._device = kernel.settings.device

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if {"shape", "timed_kernel"} <= set(metafunc.fixturenames):
            shapes = self._shapes or [case.shape() for case in cases(self._device)]
            metafunc.parametrize("shape", shapes, ids=[shape.name for shape in shapes])

    @pytest.fixture(scope="session")
    def timed_device(self) -> str:
        if self._device != "cuda" and not self._on_a_cpu_too:
            pytest.skip("there is no CUDA device; `roofproof bench --device cpu` runs small shapes")
        if os.environ.get("PYTEST_XDIST_WORKER"):
            pytest.skip("timings need the GPU to themselves: use `roofproof bench`")
        prepare_timing(self._device)
        return self._device

    @pytest.fixture(scope="session")
    def timed_kernel(self, timed_device: str) -> Iterator[DeviceSubject]:
        kernel = loaded_kernel(self._kernel)
        with kernel.running():
            yield kernel

    @pytest.fixture(scope="session")
    def other_kernel(self, timed_device: str) -> DeviceSubject | None:
        return loaded_kernel(self._versus) if self._versus else None

    @pytest.fixture(scope="session")
    def setbacks(self) -> Setbacks:
        return self._setbacks

    @pytest.hookimpl(optionalhook=True)
    def pytest_benchmark_update_machine_info(self, machine_info: dict[str, object]) -> None:
        machine_info["roofproof"] = {"kernel": self._reference, **describe(self._device)}


def prepare_timing(device: str) -> None:
    """Before any kernel is loaded, so that none can have a say in the ceilings."""
    if device == "cpu":
        torch.set_num_threads(1)  # on small shapes, threads add more jitter than speed
    ceilings(device)


def loaded_kernel(ref: SubjectRef) -> DeviceSubject:
    kernel = load(ref)
    if kernel.unavailable:
        raise BadInputError(kernel.unavailable)
    return cast(DeviceSubject, kernel)
