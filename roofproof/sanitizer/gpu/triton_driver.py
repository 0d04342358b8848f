"""Triton's driver under the simulation."""

import contextlib
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from roofproof.sanitizer.gpu import streams
from roofproof.sanitizer.gpu.hardware import REGISTERS_PER_MULTIPROCESSOR, Gpu
from roofproof.sanitizer.gpu.placement import DEVICE
from roofproof.sanitizer.limits import SimulationLimitError, noted


def with_a_driver(gpu: Gpu) -> contextlib.AbstractContextManager[Any]:
    driver = Driver(gpu)
    return mock.patch.multiple(triton.runtime.driver, _active=driver, _default=driver)


class _Properties(dict[str, Any]):
    def __missing__(self, name: str) -> NoReturn:
        raise noted(SimulationLimitError(name, f"the simulated GPU does not report its {name}"))


class Driver:
    """It can compile, and describe its GPU. It loads and launches nothing."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.utils = SimpleNamespace(get_device_properties=self._properties)

    def _properties(self, device: object) -> dict[str, Any]:
        gpu = self._gpu
        return _Properties(
            arch=gpu.architecture,
            multiprocessor_count=gpu.multiprocessors,
            max_shared_mem=gpu.most_shared_bytes,
            max_num_regs=REGISTERS_PER_MULTIPROCESSOR,
            max_threads_per_sm=gpu.threads,
            warpSize=gpu.warp_size,
        )

    def is_active(self) -> bool:
        return True

    def get_current_target(self) -> Any:
        gpu = self._gpu
        if gpu.amd_architecture:
            return GPUTarget("hip", gpu.amd_architecture, gpu.warp_size)
        return GPUTarget("cuda", 10 * gpu.capability[0] + gpu.capability[1], gpu.warp_size)

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return self._gpu.capability

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: object) -> None:
        pass

    def get_current_stream(self, device: object = None) -> int:
        return streams.current_stream().cuda_stream

    def get_active_torch_device(self) -> torch.device:
        return DEVICE

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_benchmarker(self) -> Any:
        return triton.testing.do_bench

    def get_empty_cache_for_benchmark(self) -> None:
        pass

    def clear_cache(self, cache: object) -> None:
        pass
