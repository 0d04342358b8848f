"""`make gpu`: all that needs a GPU, within ten minutes, as one archive and one summary.

Both are written again after each stage, so a run that is cut short keeps what it had.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from roofproof import markdown
from roofproof.sanitizer.devices import choose_device
from roofproof.spec.errors import BadInputError
from roofproof.tracking.gpu.stages import TOTAL_SECONDS, Stage, stages
from roofproof.tracking.timing.machine import device_name

_GRACE_SECONDS = 8  # for an interrupted stage to write what it has
_LOG_LINES = 20


class StageResult(NamedTuple):
    name: str
    ending: str  # in words
    is_green: bool
    seconds: float | None = None


def run_stage(stage: Stage, folder: Path, seconds: float) -> StageResult:
    started = time.monotonic()
    output = folder / stage.output
    with output.open("w") as results, output.with_suffix(".log").open("w") as log:
        process = subprocess.Popen(
            stage.command,
            stdout=results,
            stderr=log,
            cwd=folder if stage.in_the_results else None,
            env=os.environ | dict(stage.environment),
            start_new_session=True,
            # A job in the background starts with SIGINT ignored, and the stage would inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        try:
            is_green = process.wait(max(seconds - _GRACE_SECONDS, 0)) == 0
            ending = "passed" if is_green else "failed"
        except subprocess.TimeoutExpired:
            is_green = stage.may_run_out and output.stat().st_size > 0
            ending = "passed as far as it got" if is_green else "ran out of time"
        finally:
            _end(process)
    return StageResult(stage.name, ending, is_green, time.monotonic() - started)


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its workers too
        process.wait()


def run_stages(planned: Sequence[Stage], results: Path, device: str) -> Iterator[StageResult]:
    """Each may use all the time that is left, except for the shares of those after it."""
    deadline = time.monotonic() + TOTAL_SECONDS
    for number, stage in enumerate(planned, 1):
        program = stage.command[0]
        if program != sys.executable and (device == "cpu" or not shutil.which(program)):
            yield StageResult(stage.name, f"skipped, as it needs {program} and a GPU", True, 0)
        else:
            reserved = sum(later.seconds for later in planned[number:])
            yield run_stage(stage, results, deadline - time.monotonic() - reserved)


def _summary(title: str, finished: list[StageResult], results: Path) -> str:
    rows = [
        [each.name, each.ending, "-" if each.seconds is None else f"{each.seconds:.0f}"]
        for each in finished
    ]
    parts = ["# make gpu", markdown.titled_table(title, ["stage", "verdict", "seconds"], rows)]
    for stage in finished:
        own_summary = results / f"{stage.name}.md"
        if own_summary.exists():
            parts.append(own_summary.read_text(encoding="utf-8").strip())
        elif not stage.is_green:
            parts.append(f"## {stage.name}: {stage.ending}")
            parts.append(markdown.code_block(_end_of_the_logs(stage.name, results)))
    parts.append(_sweep_table(results / "sweep.jsonl"))
    return markdown.document(*parts)


def _end_of_the_logs(stage: str, results: Path) -> list[str]:
    logs = [results / f"{stage}.log", results / f"{stage}.txt"]
    text = "".join(log.read_text("utf-8", "replace") for log in logs if log.exists())
    return text.splitlines()[-_LOG_LINES:]


def _sweep_table(sweep: Path) -> str:
    """Each shape's best setting, beside its default."""
    lines = sweep.read_text(encoding="utf-8").splitlines() if sweep.exists() else []
    by_shape: dict[str, list[dict[str, Any]]] = {}
    for line in lines:
        if line.startswith("{") and line.endswith("}"):  # the last may have been cut off
            entry = json.loads(line)
            by_shape.setdefault(entry["shape"], []).append(entry)
    rows = [_sweep_row(entries) for entries in by_shape.values() if "seconds" in entries[0]]
    header = ["shape", "default, µs", "best, µs", "its settings", "errors"]
    return markdown.titled_table("The sweep of launch settings", header, rows)


def _sweep_row(entries: list[dict[str, Any]]) -> list[str]:
    default = entries[0]
    timed = [each for each in entries if "seconds" in each]
    best = min(timed, key=lambda each: each["seconds"])
    changed = [key for key in best if key != "seconds" and best[key] != default[key]]
    return [
        default["shape"],
        f"{default['seconds'] * 1e6:,.1f}",
        f"{best['seconds'] * 1e6:,.1f}",
        ", ".join(f"{key}={best[key]}" for key in changed) or "the default",
        str(len(entries) - len(timed)),
    ]


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--device", default="cuda", help="cpu rehearses it on small shapes.")
@click.option(
    "--history",
    type=click.Path(file_okay=False, path_type=Path),
    help="The saved runs, to compare with and add to [FOLDER/benchmarks].",
)
@click.option("--accept", is_flag=True, help="Make this run the baseline, even if it regressed.")
def main(folder: Path, device: str, history: Path | None, accept: bool) -> None:
    try:
        device = choose_device(device)
    except BadInputError as error:
        raise click.UsageError(str(error)) from None
    folder.mkdir(parents=True, exist_ok=True)
    history = (history or folder / "benchmarks").absolute()
    title = device_name(device)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch)
        finished: list[StageResult] = []

        def keep() -> None:
            if history.exists():
                shutil.copytree(history, results / "benchmarks", dirs_exist_ok=True)
            shutil.make_archive(str(folder / "results"), "gztar", results)
            (folder / "summary.md").write_text(_summary(title, finished, results), encoding="utf-8")

        try:
            for stage in run_stages(stages(results, device, history, accept), results, device):
                finished.append(stage)
                keep()
                click.echo(f"{stage.name}: {stage.ending}, in {stage.seconds:.0f} s")
        except KeyboardInterrupt:
            finished.append(StageResult("the rest", "interrupted", is_green=False))
            keep()
    click.echo(f"Wrote {folder / 'summary.md'} and {folder / 'results.tar.gz'}")
    sys.exit(0 if all(stage.is_green for stage in finished) else 1)


if __name__ == "__main__":
    main()
