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
        own = dict(environment or {})
        self.worker = Worker(environment_for(device) | own, silent=silent)
        # Where the other laws run on a GPU, those of memory safety run here.
        no_gpu = environment_for("cpu") | {"CUDA_VISIBLE_DEVICES": ""}
        self._interpreter = Worker(own | no_gpu, silent=silent)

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
        self._interpreter.close()

    def kill(self) -> None:
        """Another thread may call this, to end a trial that is under way."""
        self.worker.kill()
        self._interpreter.kill()

    def _run_where_it_can(self, trial: Trial) -> Outcome:
        try:
            return self.call(trial.subject, run, trial)
        except NeedsInterpreterError:
            reference = reference_to(trial.subject.target)
            if trial.subject.settings.device == "cuda":
                return self._run_without_the_gpu(trial, reference)
            if reference is None:
                raise
            subject = dataclasses.replace(trial.subject, target=reference)
            return self._in_worker(run, trial._replace(subject=subject))

    def _run_without_the_gpu(self, trial: Trial, reference: str | None) -> Outcome:
        why = 'another process cannot import it. Name it by a string, such as "mykernel.py:step"'
        if reference:
            settings = dataclasses.replace(
                trial.subject.settings, device="cpu", has_a_real_gpu=True
            )
            subject = dataclasses.replace(trial.subject, target=reference, settings=settings)
            try:
                return self._interpreter.call(run, trial._replace(subject=subject))
            except (BadInputError, WorkerDiedError) as error:
                why = str(error)
        outcome = Outcome.of(trial.law, trial.subject.name, trial.model, "skipped")
        outcome.reason = f"{trial.subject.name} cannot be run in Triton's interpreter: {why}"
        outcome.remarks.unsupported["code that needs a GPU"] = outcome.reason
        return outcome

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
