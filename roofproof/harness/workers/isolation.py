"""Chooses the process in which a subject runs, so that it cannot break the run or its host."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from roofproof.harness.declaring.law import Law
from roofproof.harness.references import is_imported, reference_to
from roofproof.harness.running.loading import load
from roofproof.harness.running.outcome import Outcome
from roofproof.harness.running.plan import SubjectRef, Trial
from roofproof.harness.running.verdict import run_law
from roofproof.harness.workers.worker import Worker, WorkerDiedError
from roofproof.sanitizer.devices import NeedsInterpreterError, environment_for
from roofproof.spec.errors import BadInputError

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
        outcome = self._outcome(trial)
        if outcome.remarks.lost_device:
            self.close()
        return outcome

    def _outcome(self, trial: Trial) -> Outcome:
        try:
            try:
                return self.call(trial.subject, run, trial)
            except NeedsInterpreterError:
                if not (reference := reference_to(trial.subject.target)):
                    raise
                subject = dataclasses.replace(trial.subject, target=reference)
                return self._in_worker(run, trial._replace(subject=subject))
        except WorkerDiedError as death:
            return _outcome_of(death, trial)

    def call(
        self, subject: SubjectRef, function: Callable[..., _Result], *arguments: Any
    ) -> _Result:
        """Calls a function that loads `subject`, in the process where that subject belongs."""
        if self._in_pytest and (
            subject.kind in (None, "calculator") or is_imported(subject.target)
        ):
            return function(*arguments)
        return self._in_worker(function, *arguments)

    def close(self) -> None:
        self.worker.close()

    def _in_worker(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        try:
            return self.worker.call(function, *arguments)
        except WorkerDiedError as death:
            if death.call and death.call.example is None:
                raise BadInputError(f"{death} while it was being imported") from None
            raise


def _outcome_of(death: WorkerDiedError, trial: Trial) -> Outcome:
    return Outcome(
        name=trial.law.name,
        statement=trial.law.statement,
        subject=trial.subject.name,
        status="failed",
        model=trial.model.name if trial.model else None,
        examples=1 if death.call else 0,
        reason=str(death),
        counterexample=death.call.example if death.call else None,
        blame="subject" if death.call else "roofproof",
        authority=trial.law.authority,
    )


def run(trial: Trial) -> Outcome:
    """In this process."""
    return run_law(trial.law, load(trial.subject), trial.model)


def why_not(ref: SubjectRef, laws: Sequence[Law]) -> dict[str, str | None]:
    """For each law of its kind, what the subject lacks. It is loaded in this process."""
    subject = load(ref)
    forms = (law.form_for(ref.kind) for law in laws if law.applies_to(ref.kind))
    return {form.name: subject.why_skipped(form.needs) for form in forms}
