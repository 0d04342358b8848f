"""Starts the user's command in another process, and gathers its records."""

import importlib.util
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import roofproof
from roofproof.sanitizing.records import Record, RunSettings, read_records
from roofproof.spec.errors import BadInputError

_USAGE_ERROR = 4  # pytest's exit status
_STANDARD_ERROR = 2  # its descriptor
_SECONDS_TO_STOP = 10
_FOR_SPEED = {
    # The interpreter's arrays are too small for threads, which would only fight xdist's workers.
    "OMP_NUM_THREADS": "1",
    # glibc would give the memory of each large tile back to the system, and fault it in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "THP_MEM_ALLOC_ENABLE": "1",  # torch then asks for huge pages, and so has fewer to fault in
}


class Run(NamedTuple):
    records: list[Record]
    exit_status: int
    is_pytest: bool
    interruption: KeyboardInterrupt | None = None


def run_command(command: Sequence[str], gpu: str, budget: float, *, stdout_is_ours: bool) -> Run:
    arguments, is_pytest = _python_arguments(command)
    if importlib.util.find_spec("triton") is None:
        raise BadInputError("sanitize needs Triton, which runs only on Linux: pip install triton")
    with tempfile.TemporaryDirectory(prefix="roofproof-sanitize-") as folder:
        settings = RunSettings(gpu, budget, folder)
        stdout = _STANDARD_ERROR if stdout_is_ours else None
        environment = _environment() | settings.as_environment()
        interruption = None
        with subprocess.Popen(
            [sys.executable, *arguments], env=environment, stdout=stdout
        ) as child:
            try:
                child.wait()
            except KeyboardInterrupt as error:
                interruption = error
                _stop(child)
        if settings.refusal.exists():
            raise BadInputError(settings.refusal.read_text(encoding="utf-8"))
        records = read_records(folder)
    if is_pytest and child.returncode == _USAGE_ERROR:
        raise BadInputError("pytest could not start: its own message is above")
    return Run(records, child.returncode, is_pytest, interruption)


def _python_arguments(command: Sequence[str]) -> tuple[list[str], bool]:
    """And whether it is pytest. `-P` keeps the working folder off the path, as `pytest` does."""
    name, *rest = command
    plugin = ["-p", "roofproof.sanitizing.pytest_plugin"]
    if re.fullmatch(r"python[\d.]*", name) and rest:
        if rest[:2] == ["-m", "pytest"]:
            return ["-m", "pytest", *plugin, *rest[2:]], True
        name, *rest = rest
    if name in ("pytest", "py.test"):
        return ["-P", "-m", "pytest", *plugin, *rest], True
    if not name.endswith(".py"):
        raise BadInputError(f"sanitize runs `pytest ARGS` or `script.py ARGS`, and not {name!r}")
    if not Path(name).is_file():
        raise BadInputError(f"there is no script {name}")
    return ["-P", "-m", "roofproof.sanitizing.script", name, *rest], False


def _environment() -> dict[str, str]:
    environment = _FOR_SPEED | dict(os.environ)
    home = Path(roofproof.__file__).parents[1]
    if home == Path.cwd():  # `python -m roofproof` in a checkout that is not installed
        paths = [os.environ.get("PYTHONPATH"), str(home)]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return environment


def _stop(child: subprocess.Popen[bytes]) -> None:
    """Ctrl-C has reached it too, but a signal to this process alone has not."""
    try:
        child.wait(1)
    except subprocess.TimeoutExpired:
        child.send_signal(signal.SIGINT)
        try:
            child.wait(_SECONDS_TO_STOP)
        except subprocess.TimeoutExpired:
            child.kill()
