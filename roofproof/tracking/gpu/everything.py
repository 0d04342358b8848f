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

import click

from roofproof import markdown
from roofproof.sanitizer.devices import choose_device
from roofproof.spec.errors import BadInputError
from roofproof.tracking.gpu.stages import TOTAL_SECONDS, Stage, stages
from roofproof.tracking.timing.machine import device_name

_GRACE_SECONDS = 8  # for an interrupted stage to write what it has
_LOG_LINES = 20
_GREEN = ("passed", "skipped")


def run_stage(stage: Stage, folder: Path, seconds: float) -> str:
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
            return "failed" if process.wait(max(seconds - _GRACE_SECONDS, 0)) else "passed"
        except subprocess.TimeoutExpired:
            is_of_use = stage.may_run_out and output.stat().st_size
            return "passed as far as it got" if is_of_use else "ran out of time"
        finally:
            _end(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its workers too
        process.wait()


def run_stages(planned: Sequence[Stage], results: Path, device: str) -> Iterator[list[str]]:
    """Each stage's name, verdict and seconds. The last may use all the time that is left."""
    deadline = time.monotonic() + TOTAL_SECONDS
    for number, stage in enumerate(planned, 1):
        program, started = stage.command[0], time.monotonic()
        if program != sys.executable and (device == "cpu" or not shutil.which(program)):
            verdict = f"skipped, as it needs {program} and a GPU"
        else:
            reserved = sum(later.seconds for later in planned[number:])
            verdict = run_stage(stage, results, deadline - started - reserved)
        yield [stage.name, verdict, f"{time.monotonic() - started:.0f}"]


def _summary(title: str, verdicts: list[list[str]], results: Path) -> str:
    parts = [markdown.titled_table(title, ["stage", "verdict", "seconds"], verdicts)]
    for name, verdict, _ in verdicts:
        own, logs = results / f"{name}.md", [results / f"{name}.{end}" for end in ("log", "txt")]
        if own.exists():
            parts.append(own.read_text(encoding="utf-8").strip())
        elif not verdict.startswith(_GREEN):
            texts = (log.read_text("utf-8", "replace") for log in logs if log.exists())
            lines = "".join(texts).splitlines()
            parts += [f"## {name}: {verdict}", markdown.code_block(lines[-_LOG_LINES:])]
    return markdown.document("# make gpu", *parts, _best_settings(results / "sweep.jsonl"))


def _best_settings(sweep: Path) -> str:
    lines = sweep.read_text(encoding="utf-8").splitlines() if sweep.exists() else []
    entries = [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]
    rows = []
    for shape in dict.fromkeys(entry["shape"] for entry in entries):
        default, *_ = own = [entry for entry in entries if entry["shape"] == shape]
        if "seconds" in default:
            best = min((each for each in own if "seconds" in each), key=lambda e: e["seconds"])
            moved = (f"{k}={v}" for k, v in best.items() if k != "seconds" and v != default[k])
            times = (f"{each['seconds'] * 1e6:,.1f}" for each in (default, best))
            errors = str(sum("error" in each for each in own))
            rows.append([shape, *times, ", ".join(moved) or "the default", errors])
    header = ["shape", "default, µs", "best, µs", "its settings", "errors"]
    return markdown.titled_table("The sweep of launch settings", header, rows)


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
    history, title = (history or folder / "benchmarks").absolute(), device_name(device)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as scratch:
        results, verdicts = Path(scratch), list[list[str]]()

        def keep() -> None:
            if history.exists():
                shutil.copytree(history, results / "benchmarks", dirs_exist_ok=True)
            shutil.make_archive(str(folder / "results"), "gztar", results)
            (folder / "summary.md").write_text(_summary(title, verdicts, results), encoding="utf-8")

        try:
            for verdict in run_stages(stages(results, device, history, accept), results, device):
                verdicts.append(verdict)
                keep()
                click.echo("{}: {}, in {} s".format(*verdict))
        except KeyboardInterrupt:
            verdicts.append(["the rest", "interrupted", "-"])
            keep()
    click.echo(f"Wrote {folder / 'summary.md'} and {folder / 'results.tar.gz'}")
    sys.exit(not all(verdict.startswith(_GREEN) for _, verdict, _ in verdicts))


if __name__ == "__main__":
    main()
