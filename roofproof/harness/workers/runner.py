"""Chooses the process in which a subject runs, so that it cannot break the run or its host."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from roofproof.harness.declaring.law import Law
from roofproof.harness.references import is_imported, reference_to
from roofproof.harness.running.loading import load
from roofproof.harness.running.outcome import Outcome
from roofproof.harness.running.trials import SubjectRef, Trial
from roofproof.harness.workers.worker import Worker, WorkerDiedError
from roofproof.sanitizer.devices import NeedsInterpreterError, environment_for
from roofproof.spec.errors import BadInputError
from roofproof.spec.kinds import KERNEL_KINDS

_Result = TypeVar("_Result")


class Runner:
    """Runs trials, one at a time. Close it when done; it can be used again afterwards.

    For a command, every subject runs in a worker. `in_pytest`, the user's fixtures and debugger
    should reach the subject, so a calculator runs in this process. So does a kernel that the user
    has already imported, unless it turns out to need Triton's interpreter. That cannot be switched
    off again, so it is only ever switched on in a worker.
    """

    def __init__(
        self,
        device: str,
        *,
        in_pytest: bool = False,
        silent: bool = False,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._in_pytest = in_pytest
        self.worker = Worker({**environment_for(device), **(environment or {})}, silent=silent)

    def run(self, trial: Trial) -> Outcome:
        try:
            outcome = self._run_where_it_can(trial)
        except WorkerDiedError as death:
            return _outcome_of(death, trial)
        if outcome.remarks.lost_device:
            self.close()
        return outcome

    def call(
        self, subject: SubjectRef, function: Callable[..., _Result], *arguments: Any
    ) -> _Result:
        """Calls a function that loads `subject`, in the process where that subject belongs."""
        if self._in_pytest and (subject.kind not in KERNEL_KINDS or is_imported(subject.target)):
            return function(*arguments)
        return self._in_worker(function, *arguments)

    def close(self) -> None:
        self.worker.close()

    def _run_where_it_can(self, trial: Trial) -> Outcome:
        try:
            return self.call(trial.subject, run, trial)
        except NeedsInterpreterError:
            reference = reference_to(trial.subject.target)
            if reference is None:
                raise
            subject = dataclasses.replace(trial.subject, target=reference)
            return self._in_worker(run, trial._replace(subject=subject))

    def _in_worker(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        try:
            return self.worker.call(function, *arguments)
        except WorkerDiedError as death:
            if death.call and death.call.example is None:
                raise BadInputError(f"{death} while it was being imported") from None
            raise


def _outcome_of(death: WorkerDiedError, trial: Trial) -> Outcome:
    outcome = Outcome.of(trial.law, trial.subject.name, trial.model, "failed")
    outcome.reason = str(death)
    if death.call:
        outcome.blame, outcome.examples, outcome.counterexample = "subject", 1, death.call.example
    else:
        outcome.blame = "roofproof"
    return outcome


def run(trial: Trial) -> Outcome:
    """In this process."""
    # It imports the oracles, which `explore` and `bench` can start without.
    from roofproof.harness.running.verdict import run_law

    return run_law(trial.law, load(trial.subject), trial.model, trial.subject.known_failures)


def what_it_lacks(ref: SubjectRef, laws: Sequence[Law]) -> dict[str, str | None]:
    """For each law, why it must be skipped, or None. The subject is loaded in this process."""
    subject = load(ref)
    return {law.name: subject.why_skipped(law.needs) for law in laws}
