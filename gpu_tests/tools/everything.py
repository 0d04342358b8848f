"""`make gpu`: all that needs a GPU, within ten minutes, with the results in one folder."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import click
import torch

from roofproof.compat.devices import prepare_device
from roofproof.spec.errors import BadInputError

TOTAL_SECONDS = 570


class Stage(NamedTuple):
    output: str
    command: list[str]
    seconds: float  # at most; the last stages get what the first ones leave
    environment: tuple[tuple[str, str], ...] = ()


def stages(folder: Path, device: str) -> list[Stage]:
    python = [sys.executable, "-m"]
    laws = [*python, "roofproof", "check", "--kernel", "triton", "--device", device, "--json"]
    bench = [*python, "roofproof", "bench", "--device", device, "--json"]
    memcheck = ["compute-sanitizer", "--target-processes=all", "--error-exitcode=1"]
    jobs = min(8, os.cpu_count() or 1)  # most of the time goes on compiling
    torchrun = [*python, "torch.distributed.run", "--nproc-per-node=gpu", "--master-addr=127.0.0.1"]
    collectives = [*torchrun, "-m", "roofproof.gpu_tests.tools.collectives", device]
    several_gpus = device == "cuda" and torch.cuda.device_count() > 1
    return [
        Stage("laws.json", [*laws, f"--jobs={jobs}"], 240),
        Stage("bench.json", [*bench, "--save=baseline", f"--storage={folder / 'benchmarks'}"], 300),
        Stage(
            "sanitizer.txt",
            [*memcheck, *laws, "--law=inputs_are_untouched"],
            90,
            # Within torch's pooled blocks, a stray access would look valid.
            (("PYTORCH_NO_CUDA_MEMORY_CACHING", "1"),),
        ),
        *([Stage("collectives.jsonl", collectives, 60)] if several_gpus else []),
        Stage("sweep.jsonl", [*python, "roofproof.gpu_tests.tools.sweep", device], TOTAL_SECONDS),
    ]


def run_stage(stage: Stage, folder: Path, seconds: float) -> str:
    output = folder / stage.output
    with output.open("w") as results, output.with_suffix(".log").open("w") as log:
        environment = os.environ | dict(stage.environment)
        process = subprocess.Popen(
            stage.command, stdout=results, stderr=log, env=environment, start_new_session=True
        )
        try:
            return "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            return "ran out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # its workers too
                process.wait()


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--device", default="cuda", help="cpu rehearses it on small shapes.")
def main(folder: Path, device: str) -> None:
    try:
        device = prepare_device(device)
    except BadInputError as error:
        raise click.UsageError(str(error)) from None
    folder.mkdir(parents=True, exist_ok=True)
    deadline, verdicts = time.monotonic() + TOTAL_SECONDS, []
    for stage in stages(folder, device):
        started = time.monotonic()
        if stage.command[0] != sys.executable and (
            device == "cpu" or not shutil.which(stage.command[0])
        ):
            click.echo(f"{stage.output}: skipped, as it needs {stage.command[0]} and a GPU")
            continue
        verdicts.append(run_stage(stage, folder, min(stage.seconds, deadline - started)))
        click.echo(f"{folder / stage.output}: {verdicts[-1]} in {time.monotonic() - started:.0f} s")
    sys.exit(set(verdicts) != {"passed"})


if __name__ == "__main__":
    main()
