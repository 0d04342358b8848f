"""Runs the benchmarks under pytest, with none of the user's settings and no files left behind."""

import contextlib
import io
import json
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import click
import pytest

from roofproof.gpu_tests.support.fixtures import BenchmarkFixtures
from roofproof.spec.errors import BadInputError

_ENVIRONMENT = {
    "PYTEST_ADDOPTS": "",
    "PYTEST_PLUGINS": "",
    "PYTEST_XDIST_WORKER": "",  # pytest-benchmark would take itself for a worker, and not time
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
}


class Results(NamedTuple):
    document: dict[str, Any]  # pytest-benchmark's JSON, for the benchmarks that passed
    failures: dict[str, str]  # reasons, by name
    skips: dict[str, str]


def run_benchmarks(fixtures: BenchmarkFixtures, selection: str) -> Results:
    listener, support = _Listener(), Path(__file__).parent
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch, "results.json")
        arguments = [
            *(str(support.parent), "-c", str(support / "pytest.ini"), "-k", selection),
            *("-p", "pytest_benchmark.plugin", "-p", "no:cacheprovider", "--assert=plain"),
            f"--rootdir={support.parents[1]}",
            f"--confcutdir={support.parents[1]}",
            f"--basetemp={scratch}/pytest",
            f"--benchmark-json={results}",
            f"--benchmark-storage={scratch}",
            "--benchmark-quiet",
        ]
        with (
            mock.patch.dict(os.environ, _ENVIRONMENT, HYPOTHESIS_STORAGE_DIRECTORY=scratch),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            status = pytest.main(arguments, plugins=[fixtures, listener])
        if listener.problem:
            raise listener.problem
        if status == pytest.ExitCode.INTERRUPTED:
            raise KeyboardInterrupt
        if status == pytest.ExitCode.NO_TESTS_COLLECTED:
            raise BadInputError(f"no benchmark's name matches {selection!r}")
        written = results.read_bytes() if results.exists() else b""
    document: dict[str, Any] = json.loads(written or "{}")
    timed = document.get("benchmarks", [])
    document["benchmarks"] = [entry for entry in timed if entry["param"] not in listener.failures]
    return Results(document, listener.failures, listener.skips)


class _Listener:
    def __init__(self) -> None:
        self.problem: BaseException | None = None  # which kept the benchmarks from starting
        self.failures: dict[str, str] = {}
        self.skips: dict[str, str] = {}

    def pytest_runtest_makereport(self, item: pytest.Function, call: pytest.CallInfo[None]) -> None:
        error = call.excinfo and call.excinfo.value
        if error and call.when == "setup":
            self.problem = error
        elif isinstance(error, pytest.skip.Exception):
            self.skips[item.callspec.id] = str(error)
        elif call.when == "call":
            click.echo(f"{'failed' if error else 'timed'} {item.callspec.id}", err=True)
            if error:
                self.failures[item.callspec.id] = str(error)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.problem = RuntimeError(report.longreprtext)
