"""`make gpu`: all that needs a GPU, as one archive and one summary. A stage has ten minutes.

python -m roofproof.tracking.gpu.everything results --stage bench --stage sweep

Both are written again after each stage, so a run that is cut short keeps what it had.
"""

import contextlib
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

from roofproof.sanitizer.devices import choose_device
from roofproof.spec.errors import BadInputError
from roofproof.tracking.gpu.stages import STAGE_SECONDS, Stage, stages
from roofproof.tracking.gpu.summary import StageResult, summary
from roofproof.tracking.timing.machine import device_name

_GRACE_SECONDS = 8  # for an interrupted stage to write what it has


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


def run_stages(planned: Sequence[Stage], results: Path) -> Iterator[StageResult]:
    for stage in planned:
        program = stage.command[0]
        if shutil.which(program):
            yield run_stage(stage, results, STAGE_SECONDS)
        else:
            yield StageResult(stage.name, f"skipped, as it needs {program}", True, 0)


def _chosen(planned: list[Stage], names: Sequence[str]) -> list[Stage]:
    by_name = {stage.name: stage for stage in planned}
    for name in names:
        if name not in by_name:
            raise click.UsageError(f"there is no stage {name!r} here, only {', '.join(by_name)}")
    return [by_name[name] for name in names] or planned


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--device", default="cuda", help="cpu rehearses it on small shapes.")
@click.option(
    "--history",
    type=click.Path(file_okay=False, path_type=Path),
    help="The saved runs, to compare with and add to [FOLDER/benchmarks].",
)
@click.option("--accept", is_flag=True, help="Make this run the baseline, even if it regressed.")
@click.option("--commit", help="The commit to record, in a copy that has no .git.")
@click.option("--stage", "names", multiple=True, help="Run only this one. It may be repeated.")
def main(
    folder: Path,
    device: str,
    history: Path | None,
    accept: bool,
    commit: str | None,
    names: tuple[str, ...],
) -> None:
    try:
        device = choose_device(device)
    except BadInputError as error:
        raise click.UsageError(str(error)) from None
    folder.mkdir(parents=True, exist_ok=True)
    history = (history or folder / "benchmarks").absolute()
    title = device_name(device)
    bench_options = ["--accept"] if accept else []
    if commit:
        bench_options.append(f"--commit={commit}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch)
        planned = _chosen(stages(results, device, history, bench_options), names)
        finished: list[StageResult] = []

        def keep() -> None:
            if history.exists():
                shutil.copytree(history, results / "benchmarks", dirs_exist_ok=True)
            shutil.make_archive(str(folder / "results"), "gztar", results)
            (folder / "summary.md").write_text(summary(title, finished, results), encoding="utf-8")

        try:
            for stage in run_stages(planned, results):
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
