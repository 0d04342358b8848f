"""The stages of `make gpu`, the most important first. Each writes its results as they come."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from roofproof.tracking.gpu.compiling import workers
from roofproof.tracking.gpu.settings import SETTINGS

STAGE_SECONDS = 570  # a command on a borrowed GPU often has ten minutes
_PYTHON = [sys.executable, "-m"]
_PROGRAMS = "roofproof.tracking.gpu"


class Stage(NamedTuple):
    output: str  # the file that gets its standard output
    command: list[str]
    environment: Mapping[str, str] = {}
    in_the_results: bool = True  # its working folder, where counterexamples are saved
    may_run_out: bool = False  # without failing, once it has written a result

    @property
    def name(self) -> str:
        return self.output.partition(".")[0]


def stages(
    folder: Path, device: str, history: Path, bench_options: Sequence[str] = ()
) -> list[Stage]:
    def bench(stage: str, only: str, name: str) -> Stage:
        command = [*_PYTHON, "roofproof", "bench", "--device", device, "--only", only, "--json"]
        command += [f"--storage={history}", f"--save={name}", f"--summary={folder / stage}.md"]
        # It needs the commit.
        return Stage(f"{stage}.json", [*command, *bench_options], in_the_results=False)

    planned = [
        bench("bench", "attention", "baseline"),
        _laws("laws", "triton", device),
        Stage("sweep.jsonl", [*_PYTHON, f"{_PROGRAMS}.sweep", device], may_run_out=True),
        *(_laws_of_a_setting(name, device) for name in SETTINGS),
        bench("steps", "steps", "steps"),
    ]
    if device == "cuda":
        planned.insert(0, Stage("compile.txt", [*_PYTHON, f"{_PROGRAMS}.compiling"]))
        planned += [
            Stage("overlap.txt", [*_PYTHON, f"{_PROGRAMS}.overlap"]),
            _compute_sanitizer("memcheck", "--padding=256"),
            _compute_sanitizer("racecheck"),
            Stage("agreement.jsonl", [*_PYTHON, "tools.agreement"]),
        ]
    if device == "cuda" and torch.cuda.device_count() > 1:
        torchrun = [*_PYTHON, "torch.distributed.run", "--nproc-per-node=gpu"]
        torchrun += ["--master-addr=127.0.0.1", "-m", f"{_PROGRAMS}.collectives", device]
        planned.append(Stage("collectives.jsonl", torchrun))
    return planned


def _laws(stage: str, kernel: str, device: str, *options: str) -> Stage:
    command = [*_PYTHON, "roofproof", "check", f"--kernel={kernel}", f"--device={device}", "--json"]
    command += [f"--jobs={workers()}", f"--summary={stage}.md", *options]
    return Stage(f"{stage}.json", command)


def _laws_of_a_setting(name: str, device: str) -> Stage:
    options = [] if name == "fp8_queries" else ["--tight"]
    if name == "gluon":
        options.append(f"--known-failures={Path(__file__).with_name('gluon_gap.toml')}")
    return _laws(name, f"{_PROGRAMS}.settings:{name}", device, *options)


def _compute_sanitizer(tool: str, *options: str) -> Stage:
    command = ["compute-sanitizer", f"--tool={tool}", *options, "--error-exitcode=1"]
    command += ["--kernel-name", "kns=_split", *_PYTHON, f"{_PROGRAMS}.long_steps"]
    # Within torch's pooled blocks, a stray access would look valid.
    return Stage(f"{tool}.txt", command, {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})
