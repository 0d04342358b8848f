"""`make speed`: the tool against an earlier commit and its own budgets. No test asserts a time."""

import contextlib
import itertools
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

import click
import cpuinfo
import psutil

from roofproof import impl, load_config
from roofproof.configs import load_configs
from tools import engines, measured, releases, speedup

# The tests come first, since they fail while the manual's figures are stale.
PARTS = ("tests", "check", "budgets", "operator")
_OPERATORS_BUDGET = 30  # seconds
ROOFPROOF = str(Path(sys.executable).with_name("roofproof"))

_NO_GROWTH = 1.2  # times, which leaves room for noise and for arithmetic on longer integers
_FITS, _TRAINS = "serving_memory(chats=16).fits", 'training_memory(gpu="h100").fits'
_WRONG_KERNEL = """
from vllm_attention import unified

def attend(*tensors, sm_scale, **options):
    return unified(*tensors, sm_scale=1.1 * sm_scale, **options)

attend.supports = unified.supports
"""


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


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float  # the most that the process and its workers held together


def cost_of(*arguments: str, env: dict[str, str] | None = None) -> Cost:
    """In an empty folder, and with empty caches, so every run is a cold one."""
    started, before, most = time.perf_counter(), speedup.children_cpu_seconds(), 0
    with tempfile.TemporaryDirectory() as folder:
        env = {**(env or os.environ), **speedup.with_caches_in(folder)}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        for name in ("parameters", "kv_cache_bytes"):
            Path(folder, f"only_{name}.py").write_text(f"from roofproof.impl import {name}\n")
        Path(folder, "wrong.py").write_text(_WRONG_KERNEL)
        process = psutil.Popen([ROOFPROOF, *arguments], cwd=folder, env=env, **quiet)
        for poll in itertools.count():
            if process.poll() is not None:
                break
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)] if poll % 20 == 0 else []
                most = max(most, sum(each.memory_full_info().pss for each in family))
            time.sleep(0.05)
    may_be_red = arguments[0] == "explore" or "--fail-fast" in arguments
    if process.returncode and not (may_be_red and process.returncode == 1):
        sys.exit(f"`roofproof {' '.join(arguments)}` failed, so its time means nothing")
    cpu = speedup.children_cpu_seconds() - before
    return Cost(time.perf_counter() - started, cpu, most / 1e9)


def engine_figures() -> Iterator[Figure]:
    with_vllm = releases.environment(releases.VLLM)
    command = (sys.executable, "-W", "ignore", "-m", "tools.interpreter_speed")
    ratio = float(subprocess.check_output(command, cwd=releases.ROOT, env=with_vllm))
    yield Figure("Triton's interpreter", ratio, "× the baseline's speed", 2, at_least=True)
    cost = cost_of(*engines.check_arguments("vllm_attention.py:unified"), env=with_vllm)
    yield Figure("`check --attention` on vLLM's unified kernel", cost.cpu_seconds, "CPU s", 150)
    wrong = ("check", "--attention", "wrong.py:attend", "--fail-fast")
    seconds = cost_of(*wrong, env=with_vllm).seconds
    yield Figure("the same with `--fail-fast`, and a scale 10% high", seconds, "s", 15)


def figures(models: str | None) -> Iterator[Figure]:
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
        ("explore", _FITS, "--model", "qwen3-32b", "--set", "tp=1,2,4,8"): (5, None),
        ("explore", _TRAINS, "--model", "qwen3-8b", "--set", "tokens=4k", "--maximize", "batch"): (
            5,
            None,
        ),
        ("explore", "training_memory.bytes.total > weight_bytes(16)", "--realistic"): (5, None),
        ("train", "llama-3.1-8b", "--trace"): (30, 2),
        ("check",): (120, 4),
        ("check", "--model", "llama-3.1-8b"): (60, None),
        ("cost",): (60, None),
        ("check", "--calculator", "only_parameters.py"): (15, None),
        ("check", "--calculator", "only_kv_cache_bytes.py"): (30, None),
    }
    for arguments, (most_seconds, most_gb) in budgets.items():
        seconds, _, gigabytes = cost_of(*arguments)
        yield Figure(f"`{shlex.join(arguments)}`", seconds, "s", most_seconds)
        if most_gb:
            yield Figure(f"`{shlex.join(arguments)}`", gigabytes, "GB", most_gb)
    yield from engine_figures()
    if models:
        yield from figures_on(models)


def figures_on(models: str) -> Iterator[Figure]:
    folder = ("--model", str(Path(models).resolve()))
    law, on = "cache_matches_transformers", f"on {len(load_configs(models))} real configs"
    accepted = ("--known-failures", str(releases.ROOT / ".ci" / "real-configs.toml"))
    cost = cost_of("check", *folder, *accepted, "--law", law)
    yield Figure(f"`{law}` {on}", cost.cpu_seconds, "CPU s", 60)
    for arguments in (("kv_cache_bytes < 10 * GB",), (_FITS, "--set", "tokens=32k"), (_FITS,)):
        seconds = cost_of("explore", *arguments, *folder).seconds
        yield Figure(f"`explore {shlex.join(arguments)}` {on}", seconds, "s", 15)


def measure_budgets(models: str | None) -> bool:
    found = []
    for each in figures(models):
        found.append(each._replace(value=round(each.value, 2)))
        verdict = "within" if each.is_met else "BREAKS"
        value = f"{each.value:10,.2f} {each.unit:30}"
        print(f"{each.what:56}{value}{verdict} its budget of {each.budget:,}", flush=True)
    measured.save("speed", machine=machine(), figures=[each._asdict() for each in found])
    return all(each.is_met for each in found)


def measure_an_operator(rounds: int) -> bool:
    subject = f"{releases.ROOT}/examples/liger_operators.py:rms_norm"
    env = releases.environment(releases.LIGER)
    costs = [cost_of("check", "--op", subject, "--jobs=2", env=env) for _ in range(rounds)]
    seconds = round(statistics.median(each.seconds for each in costs), 1)
    print(f"`check --op` on Liger's RMSNorm: {seconds} s, with a budget of {_OPERATORS_BUDGET}")
    figures = {"seconds": seconds, "rounds": rounds, "budget": _OPERATORS_BUDGET}
    measured.save("speed_of_an_operator", machine=machine(), **figures)
    return seconds <= _OPERATORS_BUDGET


def measure_ratios(part: str, rounds: int, options: Sequence[str]) -> bool:
    if part == "check":
        ratios = speedup.check_ratios(rounds, options)
    else:
        ratios = speedup.suite_ratios(options)
    for each in ratios:
        verdict = "meets" if each.is_met else "MISSES"
        print(f"{each.what}: {each.value:.2f} of {each.against}, which {verdict} {each.target}")
    if not options:
        rows = [each.as_json() for each in ratios]
        measured.save(f"speed_of_{part}", machine=machine(), ratios=rows)
    return all(each.is_met for each in ratios)


def keep_to_two_cores() -> None:
    """Every process that this one starts inherits the limit. Only Linux has it."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])


def machine() -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    processor = cpuinfo.get_cpu_info().get("brand_raw", "an unknown processor")
    return f"{cores} cores ({processor}), Python {platform.python_version()}"


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option(
    "--models", metavar="FOLDER", help="Real configs, to time a law and claims on them too."
)
@click.option(
    "--rounds", type=click.IntRange(1), default=1, help="Runs of each `check`; the median counts."
)
@click.option(
    "--rehearse",
    metavar="OPTIONS",
    default="",
    help="Pass these to `check` or pytest, to run less of it. Those ratios are then not kept.",
)
def main(parts: tuple[str, ...], models: str | None, rounds: int, rehearse: str) -> None:
    keep_to_two_cores()
    speedup.compile_bytecode(speedup.ROOT)
    met = []
    for part in [each for each in PARTS if each in parts or not parts]:
        if part == "budgets":
            met.append(measure_budgets(models))
        elif part == "operator":
            met.append(measure_an_operator(rounds))
        else:
            met.append(measure_ratios(part, rounds, shlex.split(rehearse)))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
