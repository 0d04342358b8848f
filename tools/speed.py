"""`make speed`: the tool against its own budgets. No test asserts a time."""

import compileall
import os
import platform
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cpuinfo
import psutil

from roofproof import impl, load_config
from tools import measured

ROOFPROOF = str(Path(sys.executable).with_name("roofproof"))

_NO_GROWTH = 1.2  # times, which leaves room for noise and for arithmetic on longer integers


class Figure(NamedTuple):
    what: str
    value: float
    unit: str
    budget: float
    at_least: bool = False

    @property
    def is_met(self) -> bool:
        return self.value >= self.budget if self.at_least else self.value <= self.budget


def seconds_of(*command: str) -> float:
    started = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def start_up(*arguments: str) -> float:
    """The command's time over a bare interpreter's. The two run in alternation."""
    bare, ours = (sys.executable, "-c", "pass"), (ROOFPROOF, *arguments, "--json")
    return statistics.median(seconds_of(*ours) / seconds_of(*bare) for _ in range(41))


def seconds_per_call(function: Callable[..., Any], *arguments: Any) -> float:
    return min(timeit.repeat(lambda: function(*arguments), number=500, repeat=5)) / 500


def slowdown(function: Callable[..., Any], small: Sequence[Any], large: Sequence[Any]) -> float:
    ratios = (
        seconds_per_call(function, *large) / seconds_per_call(function, *small) for _ in range(9)
    )
    return statistics.median(ratios)


def time_and_memory(*arguments: str) -> tuple[float, float]:
    """The memory is the most that the process and its workers held together."""
    started, most = time.perf_counter(), 0
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = psutil.Popen([ROOFPROOF, *arguments], cwd=folder, **quiet)
        while process.poll() is None:
            try:
                family = [process, *process.children(recursive=True)]
                most = max(most, sum(each.memory_full_info().pss for each in family))
            except psutil.Error:
                continue
            time.sleep(0.5)
    refuted = arguments[0] == "explore" and process.returncode == 1
    if process.returncode and not refuted:
        sys.exit(f"`roofproof {' '.join(arguments)}` failed, so its time means nothing")
    return time.perf_counter() - started, most / 1e9


def figures() -> Iterator[Figure]:
    sizing = ("model", "serve", "train", "context", "latency", "train --gpu h100")
    for command in sizing:
        ratio = start_up(*command.split(), "llama-3.1-8b")
        yield Figure(f"`{command} --json`", ratio, "× a bare interpreter's start", 6)
    llama, experts = load_config("llama-3.1-8b"), {"model_type": "mixtral", "num_local_experts": 8}
    rate = 1 / seconds_per_call(impl.kv_cache_bytes, llama, 8192)
    yield Figure("`kv_cache_bytes`", rate, "calls per second", 20_000, at_least=True)
    longer = slowdown(impl.kv_cache_bytes, (llama, 8192), (llama, 2**40))
    yield Figure("`kv_cache_bytes` at 2⁴⁰ tokens", longer, "× its time at 8,192", _NO_GROWTH)
    wider = slowdown(impl.parameters, [experts], [experts | {"num_local_experts": 2**20}])
    yield Figure("`parameters` with 2²⁰ experts", wider, "× its time with 8", _NO_GROWTH)
    budgets = {
        ("explore", "ulysses_bytes <= ring_bytes", "--set", "degree=8"): (5, None),
        ("explore", "weight_bytes(4) < weight_bytes(8)"): (5, None),
        ("train", "llama-3.1-8b", "--trace"): (30, 2),
        ("check",): (120, 4),
    }
    for arguments, (most_seconds, most_gb) in budgets.items():
        seconds, gigabytes = time_and_memory(*arguments)
        yield Figure(f"`{shlex.join(arguments)}`", seconds, "s", most_seconds)
        if most_gb:
            yield Figure(f"`{shlex.join(arguments)}`", gigabytes, "GB", most_gb)


def main() -> None:
    # pip compiles what it installs. In a checkout under PYTHONDONTWRITEBYTECODE, nothing would.
    for folder in ("", "spec", "impl", "properties", "golden"):
        compileall.compile_dir(Path(__file__).parents[1] / "roofproof" / folder, quiet=1)
    found = []
    for each in figures():
        found.append(each._replace(value=round(each.value, 2)))
        verdict = "within" if each.is_met else "BREAKS"
        value = f"{each.value:10,.2f} {each.unit:30}"
        print(f"{each.what:56}{value}{verdict} its budget of {each.budget:,}", flush=True)
    processor = cpuinfo.get_cpu_info().get("brand_raw", "an unknown processor")
    machine = f"{os.cpu_count()} cores ({processor}), Python {platform.python_version()}"
    measured.save("speed", machine=machine, figures=[each._asdict() for each in found])
    sys.exit(not all(each.is_met for each in found))


if __name__ == "__main__":
    main()
