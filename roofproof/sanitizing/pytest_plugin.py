"""Runs pytest on the simulated GPU. The command loads it with `-p`, and so do xdist's workers.

A test that is sampled or cannot be run is a skip to pytest, with a word of its own. A finding does
not fail its test, since hundreds may reach the same one: the command reports it once.
"""

import contextlib
import functools
from collections.abc import Generator, Iterator
from typing import Any

import hypothesis
import pytest

from roofproof.sanitizer.void_storages import USES_AN_EARLIER_SAMPLE
from roofproof.sanitizing.outcomes import why_not_run
from roofproof.sanitizing.recorder import Recorder, session_for_the_command
from roofproof.sanitizing.records import (
    OUTSIDE_ANY_TEST,
    Record,
    RunSettings,
    Status,
    append_record,
)

_ATTRIBUTE = "roofproof_status"  # of a report; xdist passes on any attribute that is text
_LETTERS = {"sampled": "~", "not run": "?"}


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """The first hook that is called: other plug-ins and conftest.py may look for a GPU."""
    pluginmanager.register(_Sanitizing(RunSettings.from_environment()))


class _Sanitizing:
    def __init__(self, settings: RunSettings) -> None:
        self._folder = settings.folder
        self._stack = contextlib.ExitStack()
        self._session = self._stack.enter_context(session_for_the_command(settings))
        self._recorder = Recorder(self._session, self._folder, OUTSIDE_ANY_TEST)
        self._stack.enter_context(self._recorder.recording())
        # The fixtures and modules that read void values, and may keep them for several tests.
        self._hold_void_values: set[object] = set()
        # The interpreter is far slower than any deadline that was meant for a GPU.
        patient = {"deadline": None, "suppress_health_check": [hypothesis.HealthCheck.too_slow]}
        hypothesis.settings.register_profile("roofproof-sanitize", hypothesis.settings(), **patient)
        hypothesis.settings.load_profile("roofproof-sanitize")

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        self._stack.close()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        with self._noting_void_reads(collector.path):
            report = yield
        raised = getattr(getattr(report, "call", None), "excinfo", None)
        if report.failed and raised and (gap := why_not_run(raised.value, [])):
            append_record(self._folder, report.nodeid, Record(report.nodeid, "not run", gap))
            report.outcome, report.longrepr = "skipped", (str(collector.path), 0, gap)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
        with self._noting_void_reads(fixturedef.argname):
            return (yield)

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        self._hold_void_values.discard(fixturedef.argname)

    @contextlib.contextmanager
    def _noting_void_reads(self, holder: object) -> Iterator[None]:
        """Once a void value is a number or a numpy array, nothing shows where it goes."""
        before = dict(self._session.sampling.void_reads)
        yield
        if self._session.sampling.void_reads != before:
            self._hold_void_values.add(holder)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._recorder = Recorder(self._session, self._folder, item.nodeid)
        with self._recorder.recording():
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        """Each example of a Hypothesis test has a budget of its own."""
        given = getattr(getattr(item, "obj", None), "hypothesis", None)
        if given is None:
            return (yield)
        test = given.inner_test

        @functools.wraps(test)
        def example(*arguments: Any, **options: Any) -> Any:
            self._session.renew_budget()
            try:
                return test(*arguments, **options)
            except AssertionError:
                if not self._session.sampling.budget.void_because:
                    self._session.observed.void_because = None  # this one ran in full
                    raise
                return None

        given.inner_test = example
        try:
            return (yield)
        finally:
            given.inner_test = test

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        self._session.note_sampling()  # first, since the report may print void tensors
        report = yield
        if report.when == "setup":
            self._recorder.start_again()
            if self._hold_void_values & {item.path, *getattr(item, "fixturenames", ())}:
                self._session.sampling.budget.void(USES_AN_EARLIER_SAMPLE)
                self._session.sampling.has_misled_the_host = True
        if report.passed and report.when != "call":
            return report
        error = call.excinfo.value if call.excinfo else None
        status: Status = report.outcome
        reason = ""
        if report.skipped and hasattr(report, "wasxfail"):
            status, reason = "xfailed", report.wasxfail
        elif isinstance(report.longrepr, tuple):
            error, reason = None, report.longrepr[2].removeprefix("Skipped: ")
            if self._recorder.observed.void_because:
                status = "passed"  # whatever made it skip, some of it was sampled
        status = self._recorder.judge(status, error, reason)
        if status in _LETTERS:
            vars(report).pop("wasxfail", None)
            setattr(report, _ATTRIBUTE, status)
            why = f"{status}: {self._recorder.record.reason}"
            report.outcome = "skipped"
            report.longrepr = str(item.path), (item.location[1] or 0) + 1, why
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        status = getattr(report, _ATTRIBUTE, None)
        return (status, _LETTERS[status], status.upper()) if status else None
