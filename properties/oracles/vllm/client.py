"""Finds vLLM's environment, and keeps a worker running in it."""

import atexit
import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from roofproof.harness.errors import NotApplicableError, OracleError
from roofproof.properties.oracles.vllm.gpus import Device

VARIABLE = "ROOFPROOF_VLLM"
HOW_TO_SET_UP = f"run `make vllm-env` in roofproof's checkout, or set {VARIABLE} to its environment"
_HERE = Path(__file__).resolve().parent
_USUAL_PLACE = Path(".roofproof", "vllm")
_PATIENCE = 600  # seconds; a large model takes ten on an idle machine
_MOST_WORKERS = 5  # each holds 0.6 GB, and takes ten seconds to start


def environment() -> Path | None:
    """The one that the variable names; or else that of the current folder, or of the checkout."""
    named = os.environ.get(VARIABLE)
    places = [Path(named)] if named else [_USUAL_PLACE, _HERE.parents[2] / _USUAL_PLACE]
    for place in places:
        if (place / "bin/python").exists() and any(place.glob("lib/*/site-packages/vllm")):
            return place.absolute()
    return None


def is_set_up() -> bool:
    return environment() is not None


class _Worker:
    """vLLM reads the GPU's properties on import, so a worker pretends to one GPU for life."""

    def __init__(self, place: Path, device: Device) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="roofproof-vllm-")
        folder = self._folder.name
        self._log = Path(folder, "log")
        # The user's own VLLM_ variables would change the answers.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("VLLM_", "PYTHON"))}
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [place / "bin/python", "-m", "worker", json.dumps(device._asdict()), folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=folder,
                env=inherited | {"PYTHONPATH": str(_HERE), "TMPDIR": folder},
                start_new_session=True,  # so that `close` also ends the fork that is answering
            )

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None
        assert replies is not None
        with contextlib.suppress(BrokenPipeError):  # its log says why
            requests.write(json.dumps(request).encode() + b"\n")
            requests.flush()
        if not select.select([replies], [], [], _PATIENCE)[0]:
            raise OracleError(f"vLLM gave no answer in {_PATIENCE} s")
        if not (line := replies.readline()):
            last_words = self._log.read_text(errors="replace").strip().splitlines()[-1:]
            raise OracleError(f"vLLM's worker ended: {''.join(last_words) or 'it gave no reason'}")
        reply: dict[str, Any] = json.loads(line)
        return reply

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        self._folder.cleanup()


_workers: dict[tuple[Path, Device], _Worker] = {}  # the most recently used comes last


def send(device: Device, request: dict[str, Any]) -> dict[str, Any]:
    if not (place := environment()):
        raise NotApplicableError(f"vLLM is not set up: {HOW_TO_SET_UP}")
    try:
        worker = _workers.pop((place, device), None) or _Worker(place, device)
    except OSError as error:
        raise OracleError(f"vLLM's worker did not start: {error}") from error
    try:
        reply = worker.ask(request)
    except BaseException:
        worker.close()  # or its late reply would be taken for the next one
        raise
    _workers[place, device] = worker
    if len(_workers) > _MOST_WORKERS:
        _workers.pop(next(iter(_workers))).close()
    return reply


@atexit.register
def close_workers() -> None:
    while _workers:
        _workers.popitem()[1].close()
