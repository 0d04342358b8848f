"""Compiles Triton kernels for a GPU that need not be here, and reads what they take of it."""

import contextlib
import io
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner

from roofproof.sanitizer.absent_gpu import H200


class AbsentGpu:
    """Enough of a driver for `warmup` to compile just what a launch would."""

    def __init__(self, capability: int) -> None:
        self.capability = capability

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", self.capability, 32)

    def get_benchmarker(self) -> None:
        return None


class Compiled(NamedTuple):
    name: str
    programs: int
    registers: int  # per thread
    spill_bytes: int  # per thread: what ptxas reports as spill stores
    shared_bytes: int  # per program
    warps: int
    passed_over: tuple[str, ...] = ()  # autotune configs that need too much shared memory

    @property
    def resident(self) -> int:
        """How many such programs one multiprocessor of an H200 holds."""
        registers = -(-self.registers // 8) * 8 * H200.warp_size  # a warp is given them in eights
        warps = H200.regs_per_multiprocessor // 4 // registers * 4  # four schedulers share them
        by_memory = H200.shared_memory_per_multiprocessor // (self.shared_bytes + 1024)
        return int(min(warps // self.warps, by_memory))


def target_an_absent_gpu(capability: int = 90, *, interpret: bool) -> None:
    """Only for a process that roofproof owns. It overrides a kernel's own TRITON_INTERPRET."""
    triton.knobs.runtime.interpret = interpret
    triton.runtime.driver.set_active(AbsentGpu(capability))


_PTXAS_LOGS: dict[str, str] = {}  # by the kernel's hash, since a process compiles each only once


@contextlib.contextmanager
def compiling_only() -> Iterator[list[Compiled]]:
    """Within this, a launch compiles its kernel, adds it to the list, and runs nothing."""
    launches: list[Compiled] = []
    run, tune = triton.JITFunction.run, Autotuner.run

    def compile_(function: Any, *arguments: Any, grid: Any, warmup: bool, **options: Any) -> Any:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            kernel = run(function, *arguments, grid=grid, warmup=True, **options)
        log = _PTXAS_LOGS.setdefault(kernel.hash, printed.getvalue())
        if callable(grid):
            defaults = {each.name: each.default for each in function.params if each.has_default}
            grid = grid(defaults | dict(zip(function.arg_names, arguments, strict=False)) | options)
        if not warmup:
            launches.append(
                Compiled(
                    name=kernel.name,
                    programs=math.prod(map(int, grid)),
                    registers=max(map(int, re.findall(r"Used (\d+) registers", log))),
                    spill_bytes=sum(map(int, re.findall(r"(\d+) bytes spill stores", log))),
                    shared_bytes=kernel.metadata.shared,
                    warps=kernel.metadata.num_warps,
                )
            )
        return kernel

    def first_config(tuner: Any, *arguments: Any, **options: Any) -> Any:
        tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
        configs = tuner.prune_configs(options) if len(tuner.configs) > 1 else tuner.configs
        too_large: list[str] = []
        for config in configs:  # the autotuner passes over the same two kinds
            try:
                with mock.patch.object(tuner, "configs", [config]):
                    kernel = tune(tuner, *arguments, **options)
            except CompileTimeAssertionFailure:
                if config is configs[-1]:
                    raise
                continue
            launch = launches.pop()
            if launch.shared_bytes <= H200.shared_memory_per_block_optin or config is configs[-1]:
                launches.append(launch._replace(passed_over=tuple(too_large)))
                return kernel
            too_large.append(str(config))
        return None

    with (
        triton.knobs.compilation.scope(),
        triton.knobs.nvidia.scope(),
        mock.patch.object(triton.JITFunction, "run", compile_),
        mock.patch.object(Autotuner, "run", first_config),
    ):
        # Only ptxas tells spills from other uses of the stack, and Triton's cache keeps no log.
        triton.knobs.compilation.always_compile = triton.knobs.nvidia.dump_ptxas_log = True
        yield launches
