"""Runs a request under pytest. Subjects run in xdist's workers, and cannot take this one down."""

import dataclasses
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import pytest

from roofproof.checking import journal
from roofproof.checking.isolated import run_pytest
from roofproof.checking.progress import showing_progress
from roofproof.checking.request import LAW_PACKAGES, Request, all_laws
from roofproof.properties.harness.known import read_known_failures
from roofproof.properties.harness.settings import Outcome
from roofproof.spec.errors import BadInputError

_USUAL_JOBS = 2  # each worker holds its own torch and transformers


def run(request: Request, jobs: int | None, fail_fast: bool, junit: str | None) -> list[Outcome]:
    if request.known_failures:  # a mistake in it should not wait for the workers to start
        read_known_failures(request.known_failures, all_laws())
    one_test = len(request.laws) == 1 and len(request.models) < 2
    jobs = jobs or (1 if one_test else min(_USUAL_JOBS, os.cpu_count() or 1))
    options = [
        *("-p", "xdist.plugin", "--dist=worksteal", "--max-worker-restart=100000"),
        f"--numprocesses={jobs}",
        *(["--exitfirst"] if fail_fast else []),
        *([f"--junitxml={Path(junit).absolute()}"] if junit else []),
    ]
    with tempfile.TemporaryDirectory() as scratch, showing_progress() as show:
        listener = _Listener(scratch, show)
        request = dataclasses.replace(request, journal_folder=scratch)
        status = run_pytest(request, LAW_PACKAGES, options, listener, scratch)
    return listener.results(status, fail_fast)


class _Listener:
    def __init__(self, journal_folder: str, show: Callable[[Outcome, int], None]) -> None:
        self._journal_folder, self._show = journal_folder, show
        self._tests: Sequence[str] | None = None
        self._outcomes: dict[str, Outcome] = {}
        self._problem: str | None = None

    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._tests = ids

    def pytest_testnodedown(self, error: object) -> None:
        if error and self._tests is None:
            self._problem = "the subject ended the process while it was being imported"
            pytest.exit(self._problem)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._problem = report.longreprtext.splitlines()[-1]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        reported = dict(report.user_properties).get("outcome")
        if report.when == "call" and isinstance(reported, dict):
            self._add(report.nodeid, Outcome(**reported))
        elif report.failed and (last := journal.last_words(self._journal_folder, report.nodeid)):
            self._add(report.nodeid, last)
        elif report.failed:
            self._problem = f"{report.nodeid} could not run: {report.longreprtext.splitlines()[-1]}"

    def _add(self, test: str, outcome: Outcome) -> None:
        self._outcomes[test] = outcome
        self._show(outcome, len(self._tests or ()))

    def results(self, status: int, fail_fast: bool) -> list[Outcome]:
        if self._problem:
            raise BadInputError(self._problem)
        if self._tests is not None and not self._tests:
            raise BadInputError("none of the laws asked for is about the subjects named")
        outcomes = [self._outcomes[test] for test in self._tests or () if test in self._outcomes]
        stopped_early = fail_fast and any(outcome.status == "failed" for outcome in outcomes)
        if not stopped_early and (self._tests is None or len(outcomes) < len(self._tests)):
            if status == pytest.ExitCode.INTERRUPTED:
                raise KeyboardInterrupt
            raise RuntimeError(f"pytest ended with {status!r} before every law had run")
        return outcomes
