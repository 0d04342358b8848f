"""A pytest plug-in that gives the verdict on a whole run of laws, as `check` does.

Under pytest-xdist no worker sees a whole run, and the controller imports no test. So each law's
test sends its outcome along with its report, and the process that receives the reports judges
them. pytest loads this module for every project, so it imports nothing until a law has run.

PYTEST_DONT_REWRITE: it has no assertions, and `law_tests` may import it before pytest does.
"""

import abc
import base64
import pickle
import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

if TYPE_CHECKING:
    from roofproof.harness.options import CheckOptions
    from roofproof.harness.running.gate import Gate
    from roofproof.harness.running.outcome import Outcome
    from roofproof.harness.running.trials import Expectations

_JUDGE = "roofproof-judge"
_ATTRIBUTE = "roofproof_trial"  # of a TestReport; xdist passes on any attribute that is text


class TrialMessage(NamedTuple):
    """What a law's test tells the judge: once when it starts, and again with its outcome."""

    run: str  # the same in every process
    options: "CheckOptions"
    expectations: "Expectations"
    selected: int  # how many of the run's tests pytest has selected
    place: int  # among the run's trials
    outcome: "Outcome | None" = None


MESSAGE = pytest.StashKey[TrialMessage]()


class LawParameter(abc.ABC):
    """A test with a parameter of this type runs a law."""

    @abc.abstractmethod
    def start(self, item: pytest.Item) -> None:
        """Puts the test's first message in its stash."""


def law_parameter_of(item: pytest.Item) -> LawParameter | None:
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return next((each for each in parameters if isinstance(each, LawParameter)), None)


def pytest_runtest_setup(item: pytest.Item) -> None:
    """So that the judge also hears of a test that goes on to crash its process."""
    if parameter := law_parameter_of(item):
        parameter.start(item)


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Judge(), _JUDGE)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput[_JUDGE] = True


def require_the_judge(config: pytest.Config) -> None:
    """pytest may have been told not to load plug-ins by itself."""
    if not config.pluginmanager.is_registered(sys.modules[__name__]):
        config.pluginmanager.register(sys.modules[__name__], __name__)
    if hasattr(config, "workerinput") and _JUDGE not in config.workerinput:
        pytest.fail(f"under pytest-xdist, the laws need `-p {__name__}`", pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    is_skipped_by_the_user = report.when == "setup" and report.skipped
    if MESSAGE in item.stash and report.when != "teardown" and not is_skipped_by_the_user:
        setattr(report, _ATTRIBUTE, base64.b64encode(pickle.dumps(item.stash[MESSAGE])).decode())
    return report


class _Run:
    def __init__(self, first: TrialMessage) -> None:
        self.options, self.expectations = first.options, first.expectations
        self.selected = first.selected
        # By test and by worker, since `--dist each` runs every test on every worker.
        self.messages: dict[tuple[str, object], TrialMessage] = {}
        self.gate: Gate | None = None

    @property
    def is_complete(self) -> bool:
        ended = {test for (test, _), message in self.messages.items() if message.outcome}
        return len(ended) >= self.selected

    def judge(self, *, was_interrupted: bool = False) -> "Gate":
        from roofproof.harness.reporting.files import write_known_failures, write_summary
        from roofproof.harness.running.gate import Gate, judge_run
        from roofproof.spec.errors import BadInputError

        in_order = sorted(self.messages.values(), key=lambda message: message.place)
        outcomes = [message.outcome for message in in_order if message.outcome]
        problems = [
            f"{test} ended with no verdict."
            for (test, _), message in self.messages.items()
            if not message.outcome
        ]
        if was_interrupted:
            problems.append("The run was interrupted.")
        gate = Gate(outcomes, [])
        try:
            gate = judge_run(self.expectations, outcomes)
            if not problems:
                write_known_failures(gate, self.expectations, self.options)
        except BadInputError as error:
            problems.append(str(error))
        gate.problems.extend(problems)
        try:
            write_summary(gate, self.options)
        except BadInputError as error:
            gate.problems.append(str(error))
        self.gate = gate
        return gate


class _Judge:
    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """A run's last test also fails if the run does, so that every kind of report shows it."""
        if not hasattr(report, _ATTRIBUTE):
            return
        message: TrialMessage = pickle.loads(base64.b64decode(getattr(report, _ATTRIBUTE)))
        delattr(report, _ATTRIBUTE)
        run = self._runs.setdefault(message.run, _Run(message))
        run.gate = None
        run.messages[report.nodeid, getattr(report, "node", None)] = message
        if message.outcome and run.is_complete:
            gate = run.judge()
            if gate.objections and not report.failed:
                report.outcome = "failed"
                report.longrepr = "\n".join(gate.objections + gate.warnings)
                vars(report).pop("wasxfail", None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """A run is cut short by -x, by Ctrl-C, or by a test that crashed its process."""
        was_interrupted = session.exitstatus == pytest.ExitCode.INTERRUPTED
        for run in self._runs.values():
            gate = run.gate or run.judge(was_interrupted=was_interrupted and not session.shouldstop)
            if not gate.objections:
                continue
            if session.exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
            # The run failed as a whole, so `--last-failed` must run all of it again.
            if last_failed := session.config.pluginmanager.get_plugin("lfplugin"):
                last_failed.lastfailed.update({test: True for test, _ in run.messages})

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self._runs:
            return
        from roofproof.harness.reporting.report import overview
        from roofproof.text import printable

        terminalreporter.section("roofproof")
        for run in self._runs.values():
            if run.gate:
                verbose = terminalreporter.verbosity > 0
                for line in overview(run.gate, run.options, verbose=verbose):
                    terminalreporter.write_line(printable(line))
