"""Chooses the process in which a subject runs, so that it cannot break the run or its host."""

import contextlib
import dataclasses
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from roofproof.compat.devices import NeedsInterpreterError, environment_for
from roofproof.properties.harness.declaration import Law
from roofproof.properties.harness.loading import load
from roofproof.properties.harness.outcome import Outcome
from roofproof.properties.harness.plan import SubjectRef, Trial
from roofproof.properties.harness.references import is_imported, reference_to
from roofproof.properties.harness.verdict import run_law
from roofproof.properties.harness.worker import Worker, WorkerDiedError
from roofproof.spec.errors import BadInputError

_Result = TypeVar("_Result")
_DEFAULT_JOBS = 2  # each worker holds its own torch and transformers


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
        threads: int | None = None,
    ) -> None:
        self._in_pytest = in_pytest
        limits = {"OMP_NUM_THREADS": str(threads)} if threads else {}
        self.worker = Worker(environment_for(device) | limits, silent=silent)

    def run(self, trial: Trial) -> Outcome:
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
    return {law.name: subject.why_skipped(law.needs) for law in laws if law.applies_to(ref.kind)}


def run_all(
    trials: Sequence[Trial],
    *,
    jobs: int | None = None,
    fail_fast: bool = False,
    on_outcome: Callable[[Outcome], object] = str,
) -> list[Outcome]:
    """In several workers at once. The outcomes are in the order of the trials."""
    cores = os.cpu_count() or 1
    jobs = min(jobs or min(_DEFAULT_JOBS, cores), len(trials))
    device = trials[0].subject.settings.device
    runners = [Runner(device, silent=True, threads=max(1, cores // jobs)) for _ in range(jobs)]
    schedule, outcomes = _Schedule(trials, jobs), dict[int, Outcome]()

    def work(number: int, runner: Runner) -> None:
        with contextlib.closing(runner):
            while (index := schedule.next_for(number)) is not None:
                outcome = runner.run(trials[index])
                if schedule.is_abandoned:
                    return
                outcomes[index] = outcome
                on_outcome(outcome)
                if fail_fast and outcome.status == "failed":
                    schedule.stop()

    with ThreadPoolExecutor(jobs) as threads:
        running = [threads.submit(work, *each) for each in enumerate(runners)]
        try:
            for ended in wait(running, return_when=FIRST_EXCEPTION).done:
                ended.result()
        finally:  # after bad input or Ctrl-C, the other workers' trials are of no use
            schedule.stop(abandon=True)
            while wait(running, timeout=0.05).not_done:
                for runner in runners:
                    runner.worker.kill()
    return [outcomes[index] for index in sorted(outcomes)]


class _Schedule:
    """Each worker takes a run of adjacent trials, and then takes from the end of the longest.

    A worker remembers the oracles' answers. So the calculators' trials that share configs come
    first and stay together, and those that share nothing are left for whoever is free.
    """

    def __init__(self, trials: Sequence[Trial], workers: int) -> None:
        order = sorted(range(len(trials)), key=lambda index: _shares_little(trials[index]))
        ends = [len(trials) * number // workers for number in range(workers + 1)]
        if workers == 2 and not trials[-1].model and any(map(_is_of_a_calculator, trials)):
            ends[1] = sum(not _shares_little(trial) for trial in trials)
        self._runs = [deque(order[start:end]) for start, end in itertools.pairwise(ends)]
        self._lock, self.is_abandoned = threading.Lock(), False

    def next_for(self, worker: int) -> int | None:
        with self._lock:
            if self._runs[worker]:
                return self._runs[worker].popleft()
            longest = max(self._runs, key=len)
            return longest.pop() if longest else None

    def stop(self, *, abandon: bool = False) -> None:
        """No further trial starts. With `abandon`, those under way are not reported either."""
        with self._lock:
            self.is_abandoned |= abandon
            for waiting in self._runs:
                waiting.clear()


def _is_of_a_calculator(trial: Trial) -> bool:
    return trial.subject.kind == "calculator"


def _shares_little(trial: Trial) -> bool:
    is_quick_on_many = trial.law.models is not None and trial.law.effort != "few examples"
    return not (trial.model or (_is_of_a_calculator(trial) and is_quick_on_many))
