"""Runs a script on the simulated GPU, as one test: `python -m THIS_MODULE script.py ARGS...`."""

import runpy
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from roofproof.sanitizer.session import Observed
from roofproof.sanitizing.recorder import Recorder, session_for_the_command
from roofproof.sanitizing.records import RunSettings
from roofproof.text import counted

_BETWEEN_LINES = 10  # seconds


def main() -> int:
    settings = RunSettings.from_environment()
    del sys.argv[0]
    script = sys.argv[0]
    sys.path.insert(0, str(Path(script).resolve().parent))
    with session_for_the_command(settings) as session:
        recorder = Recorder(session, settings.folder, script)
        recorder.on_launch = _showing_progress(recorder.observed)
        with recorder.recording():
            error = _error_of(script)
            session.note_sampling()
            status = recorder.judge("failed" if error else "passed", error)
    if status != "failed":
        return 0
    if isinstance(error, SystemExit):
        raise error
    if error:
        _print_as_python_would(error, script)
    return 1


def _print_as_python_would(error: BaseException, script: str) -> None:
    """Without the frames that started the script."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != script:
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)


def _error_of(script: str) -> BaseException | None:
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as error:
        return error if error.code else None
    except Exception as error:
        return error
    return None


def _showing_progress(observed: Observed) -> Callable[[], None]:
    started = shown = time.monotonic()

    def show() -> None:
        nonlocal shown
        if time.monotonic() - shown > _BETWEEN_LINES:
            shown = time.monotonic()
            launches = f"{observed.launches.total():,} launches"
            kernels = counted(len(observed.launches), "kernel")
            print(f"[roofproof, {shown - started:.0f} s] {launches} of {kernels}", file=sys.stderr)

    return show


if __name__ == "__main__":
    sys.exit(main())
