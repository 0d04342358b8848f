"""The trials of one request as pytest runs them, with the verdict on the whole run at the end."""

import functools
import os
import warnings
from typing import Any

import pytest

from roofproof.commands.check import replay_command, request_options
from roofproof.commands.outputs import prepare_outputs
from roofproof.harness.reporting.report import explain_failure
from roofproof.harness.running.gate import judge_run
from roofproof.harness.running.outcome import Outcome
from roofproof.harness.running.plan import Trial, plan
from roofproof.harness.workers.isolation import Runner
from roofproof.harness.workers.worker import in_a_worker
from roofproof.request import read_request
from roofproof.results import summary_markdown, write_known_failures
from roofproof.spec.writing import write_file


class PytestRun:
    """`options` are those of `check`. `expected` is how many trials make the whole run."""

    def __init__(self, options: dict[str, Any]) -> None:
        if not in_a_worker():  # which imports the test module for a kernel that is in it
            prepare_outputs("check", options)
        self.request, self._options = read_request(**request_options(options)), options
        self.trials, self.runner = plan(self.request), Runner(self.request.device, in_pytest=True)
        self.expected, self._outcomes = len(self.trials), list[Outcome]()

    def run(self, trial: Trial) -> None:
        """Ends the current test as the law ended. The last one also fails if the run does."""
        outcome = self.runner.run(trial)
        self._outcomes.append(outcome)
        own, problems = [*self.request.warnings, *outcome.remarks.warnings], list[str]()
        if len(self._outcomes) == self.expected:
            own, problems = self._finish()
        elif self.request.strict and own and "PYTEST_XDIST_WORKER" in os.environ:
            problems = ["strict fails the check for any warning."]  # no worker sees the whole run
        for warning in own:
            warnings.warn(warning, stacklevel=1)
        if problems and outcome.status != "failed":
            pytest.fail("\n".join([*problems, *own]), pytrace=False)
        conclude(outcome, self._options["seed"])

    def _finish(self) -> tuple[list[str], list[str]]:
        gate, options = judge_run(self.request, self._outcomes), self._options
        self._outcomes = []
        if file := options.get("write_known"):
            write_known_failures(gate, self.request, options.get("known_failures"), file)
        if file := options.get("summary"):
            named = {key: getattr(value, "__name__", value) for key, value in options.items()}
            replay = functools.partial(replay_command, named)
            write_file(file, summary_markdown(gate, replay))
        return gate.warnings, gate.problems


def conclude(outcome: Outcome, seed: int = 0) -> None:
    if outcome.status == "failed":
        pytest.fail("\n".join([*explain_failure(outcome), f"  seed: {seed}"]), pytrace=False)
    if outcome.status == "known":
        pytest.xfail(outcome.reason or "")
    if outcome.status == "skipped":
        pytest.skip(f"{outcome.name}: {outcome.reason}")
