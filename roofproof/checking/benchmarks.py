"""Runs gpu_tests under pytest-benchmark."""

import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import click
import pytest

from roofproof.checking.isolated import run_pytest
from roofproof.checking.request import Request
from roofproof.spec.errors import BadInputError


class Results(NamedTuple):
    document: dict[str, Any]  # pytest-benchmark's JSON, for the benchmarks that passed
    failures: dict[str, str]  # reasons, by name
    skips: dict[str, str]


def run_benchmarks(request: Request, selection: str) -> Results:
    with tempfile.TemporaryDirectory() as scratch:
        results, listener = Path(scratch, "results.json"), _Listener()
        options = [
            *("-p", "pytest_benchmark.plugin", "-k", selection, "--benchmark-quiet"),
            f"--benchmark-json={results}",
            f"--benchmark-storage={scratch}",
        ]
        status = run_pytest(request, ["roofproof.gpu_tests"], options, listener, scratch)
        if listener.problem:
            raise BadInputError(listener.problem)
        if status == pytest.ExitCode.INTERRUPTED:
            raise KeyboardInterrupt
        if status == pytest.ExitCode.NO_TESTS_COLLECTED:
            raise BadInputError(f"no benchmark's name matches {selection!r}")
        document: dict[str, Any] = json.loads(results.read_bytes()) if results.exists() else {}
    timed = document.get("benchmarks", [])
    document["benchmarks"] = [entry for entry in timed if entry["param"] not in listener.failures]
    return Results(document, listener.failures, listener.skips)


class _Listener:
    def __init__(self) -> None:
        self.problem: str | None = None
        self.failures: dict[str, str] = {}
        self.skips: dict[str, str] = {}

    def pytest_runtest_makereport(self, item: pytest.Function, call: pytest.CallInfo[None]) -> None:
        error = call.excinfo and call.excinfo.value
        if error and call.when == "setup":
            self.problem = str(error)
        elif isinstance(error, pytest.skip.Exception):
            self.skips[item.callspec.id] = str(error)
        elif call.when == "call":
            click.echo(f"{'failed' if error else 'timed'} {item.callspec.id}", err=True)
            if error:
                self.failures[item.callspec.id] = str(error)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.problem = report.longreprtext.splitlines()[-1]
