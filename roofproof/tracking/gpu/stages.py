"""The stages of `make gpu`, the most important first. Each writes its results as they come."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch

from roofproof.tracking.history.storage import SavedRuns
from roofproof.tracking.timing.machine import device_name

TOTAL_SECONDS = 570  # a command on a borrowed GPU often has ten minutes
_PROGRAMS = "roofproof.tracking.gpu"


class Stage(NamedTuple):
    output: str  # the file that gets its standard output
    command: list[str]
    seconds: float  # its share. It may also use what the stages before it left
    environment: Mapping[str, str] = {}
    in_the_results: bool = True  # its working folder, where counterexamples are saved
    may_run_out: bool = False  # without failing, once it has written a result

    @property
    def name(self) -> str:
        return self.output.partition(".")[0]


def stages(
    folder: Path, device: str, history: Path | None = None, accept: bool = False
) -> list[Stage]:
    python = [sys.executable, "-m"]
    history = history or folder / "benchmarks"
    saved_names = {
        each.name for each in SavedRuns(history).runs if each.run.device == device_name(device)
    }

    def bench(stage: str, only: str, name: str, seconds: float) -> Stage:
        command = [*python, "roofproof", "bench", "--device", device, "--only", only, "--json"]
        command += [f"--storage={history}", f"--save={name}", f"--summary={folder / stage}.md"]
        if name in saved_names:
            command.append(f"--compare={name}")
        if accept:
            command.append("--accept")
        return Stage(f"{stage}.json", command, seconds, in_the_results=False)  # it needs the commit

    laws = [*python, "roofproof", "check", "--kernel", "triton", "--device", device]
    jobs = min(8, os.cpu_count() or 1)  # most of the time goes on compiling
    planned = [
        bench("bench", "attention", "baseline", 250),
        Stage("laws.json", [*laws, "--json", f"--jobs={jobs}", "--summary=laws.md"], 100),
    ]
    if device == "cuda":
        planned.append(Stage("overlap.txt", [*python, f"{_PROGRAMS}.overlap"], 30))
    sweep = [*python, f"{_PROGRAMS}.sweep", device]
    planned.append(Stage("sweep.jsonl", sweep, 70, may_run_out=True))
    memcheck = ["compute-sanitizer", "--target-processes=all", "--error-exitcode=1"]
    memcheck += [*laws, "--law=inputs_are_untouched"]
    # Within torch's pooled blocks, a stray access would look valid.
    planned.append(Stage("sanitizer.txt", memcheck, 40, {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}))
    planned.append(bench("steps", "steps", "steps", 50))
    if device == "cuda" and torch.cuda.device_count() > 1:
        torchrun = [*python, "torch.distributed.run", "--nproc-per-node=gpu"]
        torchrun += ["--master-addr=127.0.0.1", "-m", f"{_PROGRAMS}.collectives", device]
        planned.append(Stage("collectives.jsonl", torchrun, 30))
    return planned
