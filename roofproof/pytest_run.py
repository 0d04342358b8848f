"""Runs the trials of one request as pytest's tests. `pytest_verdict.py` judges the whole run."""

import dataclasses
import os
import warnings
import zlib
from typing import Any

import pytest

from roofproof.commands.outputs import prepare_outputs
from roofproof.harness.guard import in_a_worker
from roofproof.harness.options import CheckOptions, subject_name
from roofproof.harness.reporting.report import explain_failure
from roofproof.harness.running.trials import Trial
from roofproof.harness.workers.runner import Runner
from roofproof.pytest_verdict import (
    MESSAGE,
    LawParameter,
    TrialMessage,
    law_parameter_of,
    require_the_judge,
)
from roofproof.request import FAILURES_FOLDER, read_request


def seed_of_the_session(seed: Any) -> Any:
    """Each of xdist's workers must draw the same examples, also where the seed is `random`."""
    session = os.environ.get("PYTEST_XDIST_TESTRUNUID")
    if session and str(seed).lower() == "random":
        return zlib.crc32(session.encode()) % 10**9
    return seed


class PytestRun:
    def __init__(self, options: CheckOptions, *, is_in_a_test_file: bool = False) -> None:
        if not in_a_worker():  # which imports the test module for a kernel that is in it
            prepare_outputs("check", options.as_keywords())
        # A bare `pytest` on the built-in subjects leaves no files behind.
        self.request = read_request(options, FAILURES_FOLDER if options.subjects else None)
        if is_in_a_test_file:  # a `write_known` left there would excuse every new bug on every run
            expectations = dataclasses.replace(self.request.expectations, may_excuse_more=False)
            self.request = self.request._replace(expectations=expectations)
        self.runner = Runner(self.request.device, in_pytest=True)
        self.planned = [PlannedTrial(self, place) for place in range(len(self.request.trials))]
        names = {kind: subject_name(subject) for kind, subject in options.subjects.items()}
        self.options = dataclasses.replace(options, subjects=names)  # so that it can be pickled
        self._selected: list[pytest.Item] = []

    def selected_tests(self, session: pytest.Session) -> list[pytest.Item]:
        """Those that `-k` and the like have left. Each of xdist's workers has the same."""
        if not self._selected or self._selected[0].session is not session:
            own = set(self.planned)
            self._selected = [item for item in session.items if law_parameter_of(item) in own]
        return self._selected


@dataclasses.dataclass(frozen=True, eq=False)
class PlannedTrial(LawParameter):
    run: PytestRun
    place: int

    @property
    def trial(self) -> Trial:
        return self.run.request.trials[self.place]

    def start(self, item: pytest.Item) -> None:
        selected = self.run.selected_tests(item.session)
        item.stash[MESSAGE] = TrialMessage(
            run=selected[0].nodeid,
            options=self.run.options,
            expectations=self.run.request.expectations,
            selected=len(selected),
            place=self.place,
        )

    def run_as(self, item: pytest.Item) -> None:
        """Ends the test as its law ended."""
        require_the_judge(item.config)
        self.start(item)
        outcome = self.run.runner.run(self.trial)
        item.stash[MESSAGE] = item.stash[MESSAGE]._replace(outcome=outcome)
        for warning in outcome.remarks.warnings:
            warnings.warn(warning, stacklevel=1)
        if outcome.status == "failed":
            lines = [*explain_failure(outcome), f"  seed: {self.run.options.seed}"]
            pytest.fail("\n".join(lines), pytrace=False)
        if outcome.status == "known":
            pytest.xfail(outcome.reason or "")
        if outcome.status == "skipped":
            pytest.skip(f"{outcome.name}: {outcome.reason}")
