"""Runs benchmarks under pytest, with none of the user's settings and no files left behind."""

import contextlib
import io
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import pytest

from roofproof.harness.errors import (
    DeclinedError,
    NotApplicableError,
    ViolationError,
    describe,
)
from roofproof.spec.errors import BadInputError
from roofproof.tracking.timing.fixtures import BenchmarkFixtures
from roofproof.tracking.timing.retries import SetbackError, Setbacks

_ENVIRONMENT = {
    "PYTEST_ADDOPTS": "",
    "PYTEST_PLUGINS": "",
    "PYTEST_XDIST_WORKER": "",  # pytest-benchmark would take itself for a worker, and not time
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
}
_FILES = ("attention", "steps")


class Results(NamedTuple):
    document: dict[str, Any]  # pytest-benchmark's `benchmarks`, for those that passed
    failures: dict[str, str]  # reasons, by name
    skips: dict[str, str]
    setbacks: Setbacks | None = None  # a fresh worker may succeed with these


def run_benchmarks(fixtures: BenchmarkFixtures, selection: str) -> Results:
    """`selection` is an expression for pytest's -k, with `attention` or `steps` in it."""
    listener, support = _Listener(), Path(__file__).parent
    tests = support.parents[1] / "gpu_tests"
    files = [tests / f"test_{name}.py" for name in _FILES if name in selection]
    with tempfile.TemporaryDirectory() as scratch:
        arguments = [
            *map(str, files or [tests]),
            *("-c", str(support / "pytest.ini"), "-k", selection),
            *("-p", "pytest_benchmark.plugin", "-p", "no:cacheprovider", "--assert=plain"),
            f"--rootdir={support.parents[1]}",
            f"--confcutdir={support.parents[1]}",
            f"--basetemp={scratch}/pytest",
            f"--benchmark-storage={scratch}",
            *("--benchmark-quiet", "--tb=no"),  # a traceback would print tensors of a dead device
        ]
        with (
            mock.patch.dict(os.environ, _ENVIRONMENT, HYPOTHESIS_STORAGE_DIRECTORY=scratch),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            status = pytest.main(arguments, plugins=[fixtures, listener])
    if listener.problem:
        raise listener.problem
    if status == pytest.ExitCode.NO_TESTS_COLLECTED:
        raise BadInputError(f"no benchmark's name matches {selection!r}")
    return listener.results


class _Listener:
    def __init__(self) -> None:
        self.problem: BaseException | None = None  # which kept the benchmarks from running
        self.results = Results({"benchmarks": []}, {}, {})

    def pytest_runtest_makereport(self, item: pytest.Function, call: pytest.CallInfo[None]) -> None:
        error, results = call.excinfo and call.excinfo.value, self.results
        shape = item.callspec.params.get("shape")
        name = getattr(shape, "name", item.callspec.id)  # pytest escapes a user's name
        if isinstance(error, BadInputError) or (error and call.when == "setup"):
            self.problem = error
        elif isinstance(error, SetbackError):
            self.results = results._replace(setbacks=error.setbacks)
        elif isinstance(error, pytest.skip.Exception | DeclinedError | NotApplicableError):
            results.skips[name] = str(error)
        elif error:
            is_typed = isinstance(error, ViolationError)
            results.failures[name] = str(error) if is_typed else describe(error)
        elif call.when == "call":
            fixture: Any = item.funcargs["benchmark"]
            entry = fixture.stats.as_dict(include_data=True)
            results.document["benchmarks"].append(entry | {"param": name, "params": None})

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.problem = RuntimeError(report.longreprtext)
