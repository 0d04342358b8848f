"""The device that a run is on: what it is, and what it can do at best."""

import functools
import importlib.metadata
import shutil
import subprocess
from typing import Any, NamedTuple

import torch
from pytest_benchmark.plugin import pytest_benchmark_generate_machine_info

from roofproof.tracking.timing.timer import TimedCall

# A kernel that only reads can beat a copy, and a short one can beat a long, hot matmul. A floor
# must lie below both. A CPU's caches and bf16 units are far faster than what is measured here.
_HEADROOM = {"cuda": 1.25, "cpu": 16}
_COPY_BYTES = {"cuda": 2**30, "cpu": 2**25}
_MATRIX_SIDE = {"cuda": 8192, "cpu": 256}
_COPIES = 8  # in a row, so that the time to launch the first does not count
_THROTTLES = ("hw_slowdown", "sw_thermal_slowdown")  # a power cap is how a busy GPU usually runs
_LIBRARIES = (
    "torch",
    "triton",
    "transformers",
    "peft",
    "flashinfer-python",
    "flash_attn_3",
    "vllm",
)


class Ceilings(NamedTuple):
    copy_bandwidth: float  # measured: bytes read plus bytes written, per second
    matmul_flops: float  # measured, in dense bf16 (fp32 on a CPU)
    replay_seconds: float  # measured: a graph of one trivial kernel
    bandwidth: float  # what floors are taken against
    peak_flops: float


def prepare_timing(device: str) -> None:
    """Call it before any kernel is loaded, so that none can influence the ceilings."""
    if device == "cpu":
        torch.set_num_threads(1)  # on small shapes, threads add more jitter than speed
    ceilings(device)


@functools.cache
def ceilings(device: str) -> Ceilings:
    size, side = _COPY_BYTES[device], _MATRIX_SIDE[device]
    source = torch.randn(size // 4, device=device)
    copy = torch.empty_like(source)
    matrix = torch.randn(side, side, device=device)
    if device == "cuda":  # many CPUs only emulate bf16
        matrix = matrix.bfloat16()

    def copies() -> None:
        for _ in range(_COPIES):
            copy.copy_(source)

    # In a graph a copy becomes a memcpy node, which some GPUs run at half speed.
    bandwidth = 2 * size * _COPIES / TimedCall(copies, device, graph=False).median_seconds()
    flops = 2 * side**3 / TimedCall(lambda: matrix @ matrix, device).median_seconds()
    replay = TimedCall(copy[:1].zero_, device).median_seconds()
    floor_bandwidth = _bus_bandwidth(device)
    if floor_bandwidth < bandwidth:
        floor_bandwidth = _HEADROOM[device] * bandwidth
    return Ceilings(bandwidth, flops, replay, floor_bandwidth, _HEADROOM[device] * flops)


def device_name(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    return f"CPU ({describe_host()['cpu'].get('brand_raw', 'unknown')})"


@functools.cache
def describe_host() -> dict[str, Any]:
    """pytest-benchmark's own `machine_info`. It takes a second to gather."""
    return dict(pytest_benchmark_generate_machine_info())


def describe_machine(device: str, kernel: str) -> dict[str, Any]:
    """What roofproof adds to a saved run's `machine_info`. `kernel` is as the user named it."""
    prepare_timing(device)
    versions = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
    return {
        "kernel": kernel,
        "device": device_name(device),
        "driver": next(iter(_ask_the_driver(device, "driver_version")), None),
        "cuda": torch.version.cuda,
        "libraries": {name: versions[name] for name in _LIBRARIES if name in versions},
        **ceilings(device)._asdict(),
    }


def clocks(device: str) -> dict[str, Any]:
    """As they are just after a benchmark."""
    reasons = (f"clocks_throttle_reasons.{reason}" for reason in _THROTTLES)
    if not (answers := _ask_the_driver(device, "clocks.sm", "clocks.mem", *reasons)):
        return {}
    return {"clocks": {"sm": answers[0], "memory": answers[1]}, "throttled": "Active" in answers}


def _bus_bandwidth(device: str) -> float:
    """The data sheet's figure: two transfers in each cycle of the memory's clock."""
    if device != "cuda":
        return 0.0
    card = torch.cuda.get_device_properties()
    kilohertz = getattr(card, "memory_clock_rate", 0)
    bits = getattr(card, "memory_bus_width", 0)
    return 2 * kilohertz * 1000 * bits / 8


def _ask_the_driver(device: str, *fields: str) -> list[str]:
    """Nothing, if it cannot be asked."""
    if device != "cuda" or not shutil.which("nvidia-smi"):
        return []
    gpu = f"--id=GPU-{torch.cuda.get_device_properties().uuid}"
    query = ["nvidia-smi", gpu, f"--query-gpu={','.join(fields)}", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    return [] if answer.returncode else answer.stdout.strip().split(", ")
