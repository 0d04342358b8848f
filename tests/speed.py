"""`make speed`: the tool against its own budgets. Nothing here is asserted in a test."""

import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import psutil

from roofproof import impl, load_config

ROOFPROOF = str(Path(sys.executable).with_name("roofproof"))


def seconds_of(*command):
    started = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def start_up(*arguments):
    """Over a bare interpreter's, by turns."""
    bare, ours = (sys.executable, "-c", "pass"), (ROOFPROOF, *arguments, "--json")
    return statistics.median(seconds_of(*ours) / seconds_of(*bare) for _ in range(21))


def seconds_a_call(function, *arguments):
    return min(timeit.repeat(lambda: function(*arguments), number=500, repeat=5)) / 500


def slowdown(function, small, large):
    ratios = (seconds_a_call(function, *large) / seconds_a_call(function, *small) for _ in range(9))
    return statistics.median(ratios)


def time_and_memory(*arguments):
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
    assert process.returncode in (0, 1), arguments
    return time.perf_counter() - started, most / 1e9


def show(what, figure, unit, budget):
    print(f"{what:52}{figure:10,.2f} {unit:14} budget: {budget}", flush=True)


def main():
    for command in ("model", "serve", "train", "context", "latency"):
        show(f"{command} --json", start_up(command, "llama-3.1-8b"), "× bare Python", "at most 6")
    fitting = start_up("train", "llama-3.1-8b", "--gpu", "h100")
    show("train --gpu h100 --json", fitting, "× bare Python", "at most 6")
    llama, experts = load_config("llama-3.1-8b"), {"model_type": "mixtral", "num_local_experts": 8}
    usual = seconds_a_call(impl.kv_cache_bytes, llama, 8192)
    show("kv_cache_bytes", 1 / usual, "calls/s", "at least 20,000")
    longer = slowdown(impl.kv_cache_bytes, (llama, 8192), (llama, 2**40))
    show("kv_cache_bytes, 2^40 tokens over 8,192", longer, "×", "about 1")
    wider = slowdown(impl.parameters, [experts], [experts | {"num_local_experts": 2**20}])
    show("parameters, 2^20 experts over 8", wider, "×", "about 1")
    budgets = {
        ("explore", "ulysses_bytes <= ring_bytes", "--set", "degree=8"): (5, None),
        ("explore", "weight_bytes(4) < weight_bytes(8)"): (5, None),
        ("train", "llama-3.1-8b", "--trace"): (30, 2),
        ("check",): (120, 4),
    }
    for arguments, (most_seconds, most_gb) in budgets.items():
        seconds, gigabytes = time_and_memory(*arguments)
        show(" ".join(arguments), seconds, "s", f"at most {most_seconds}")
        if most_gb:
            show("", gigabytes, "GB", f"at most {most_gb}")


if __name__ == "__main__":
    main()
