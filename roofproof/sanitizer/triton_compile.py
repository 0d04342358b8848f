"""Compiles Triton kernels for a GPU that need not be here, and reads what they take of it."""

import contextlib
import io
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner

from roofproof.sanitizer.dropped_loads import dropped_loads
from roofproof.sanitizer.findings import SourceLine
from roofproof.sanitizer.gpu import triton_api
from roofproof.sanitizer.gpu.hardware import REGISTERS_PER_MULTIPROCESSOR, Gpu
from roofproof.sanitizer.gpu.triton_driver import with_a_driver
from roofproof.sanitizer.watcher import LaunchRequest


class Compiled(NamedTuple):
    name: str
    programs: int
    registers: int  # per thread
    spill_bytes: int  # per thread: what ptxas reports as spill stores
    shared_bytes: int  # per program
    warps: int
    passed_over: tuple[str, ...] = ()  # autotune configs that need too much shared memory
    dropped_loads: tuple[SourceLine, ...] = ()

    def resident(self, gpu: Gpu) -> int:
        """How many such programs one multiprocessor of an NVIDIA GPU holds."""
        registers = -(-self.registers // 8) * 8 * gpu.warp_size  # a warp is given them in eights
        warps = REGISTERS_PER_MULTIPROCESSOR // 4 // registers * 4  # four schedulers share them
        return min(warps // self.warps, gpu.shared_bytes // (self.shared_bytes + 1024))


def choose_for_good(*, interpret: bool) -> None:
    """Only for a process that roofproof owns. It overrides a kernel's own TRITON_INTERPRET."""
    triton.knobs.runtime.interpret = interpret


_PTXAS_LOGS: dict[str, str] = {}  # by the kernel's hash, since a process compiles each only once


@contextlib.contextmanager
def compiling_only(gpu: Gpu) -> Iterator[list[Compiled]]:
    """Within this, a launch compiles its kernel, adds it to the list, and runs nothing."""
    launches: list[Compiled] = []
    run, tune = triton.JITFunction.run, Autotuner.run

    def compile_(function: Any, *arguments: Any, grid: Any, warmup: bool, **options: Any) -> Any:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            kernel = run(function, *arguments, grid=grid, warmup=True, **options)
        log = _PTXAS_LOGS.setdefault(kernel.hash, printed.getvalue())
        if callable(grid):
            grid = grid(triton_api.bound_arguments(LaunchRequest(function, arguments, options)))
        if not warmup:
            registers, spill_bytes = _on_amd(kernel) if gpu.amd_architecture else _on_nvidia(log)
            launches.append(
                Compiled(
                    name=kernel.name,
                    programs=math.prod(map(int, grid)),
                    registers=registers,
                    spill_bytes=spill_bytes,
                    shared_bytes=kernel.metadata.shared,
                    warps=kernel.metadata.num_warps,
                    dropped_loads=dropped_loads(kernel.asm),
                )
            )
        return kernel

    def first_config(tuner: Any, *arguments: Any, **options: Any) -> Any:
        tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
        configs = tuner.prune_configs(options) if len(tuner.configs) > 1 else tuner.configs
        too_large: list[str] = []
        earlier = len(launches)
        for config in configs:  # the autotuner passes over the same two kinds
            try:
                with mock.patch.object(tuner, "configs", [config]):
                    kernel = tune(tuner, *arguments, **options)
            except CompileTimeAssertionFailure:
                if config is configs[-1]:
                    raise
                continue
            if len(launches) == earlier:  # a graph has only recorded it
                return kernel
            launch = launches.pop()
            if launch.shared_bytes <= gpu.most_shared_bytes or config is configs[-1]:
                launches.append(launch._replace(passed_over=tuple(too_large)))
                return kernel
            too_large.append(str(config))
        return None

    with (
        triton.knobs.compilation.scope(),
        triton.knobs.nvidia.scope(),
        with_a_driver(gpu),
        mock.patch.object(triton.JITFunction, "run", triton_api.launching(compile_)),
        mock.patch.object(Autotuner, "run", first_config),
    ):
        # Only ptxas tells spills from other uses of the stack, and Triton's cache keeps no log.
        triton.knobs.compilation.always_compile = triton.knobs.nvidia.dump_ptxas_log = True
        yield launches


def _on_nvidia(ptxas_log: str) -> tuple[int, int]:
    """A thread's registers, and the bytes that it spills."""
    registers = max(map(int, re.findall(r"Used (\d+) registers", ptxas_log)))
    return registers, sum(map(int, re.findall(r"(\d+) bytes spill stores", ptxas_log)))


def _on_amd(kernel: Any) -> tuple[int, int]:
    """The same, of its vector registers."""
    counts = dict(re.findall(r"\.(vgpr_count|vgpr_spill_count):\s+(\d+)", kernel.asm["amdgcn"]))
    return int(counts["vgpr_count"]), 4 * int(counts["vgpr_spill_count"])
