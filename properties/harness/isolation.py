"""Chooses the process in which a subject runs, so that it cannot break the run or its host."""

import contextlib
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from roofproof.compat.devices import environment_for, is_interpreted
from roofproof.properties.harness.declaration import Law
from roofproof.properties.harness.loading import load
from roofproof.properties.harness.outcome import Outcome
from roofproof.properties.harness.plan import SubjectRef, Trial
from roofproof.properties.harness.verdict import run_law
from roofproof.properties.harness.worker import Worker, WorkerDiedError, call_in_fork
from roofproof.spec.errors import BadInputError

_Result = TypeVar("_Result")
_DEFAULT_JOBS = 2  # each worker holds its own torch and transformers


class Runner:
    """Runs trials, one at a time. Close it when done; it can be used again afterwards.

    For a command, every subject runs in a worker. `in_pytest`, a calculator runs in this process,
    where a debugger and coverage can see it. A kernel never does if it needs Triton's interpreter,
    which cannot be switched off again.
    """

    def __init__(
        self,
        device: str,
        *,
        in_pytest: bool = False,
        silent: bool = False,
        threads: int | None = None,
    ) -> None:
        self._device, self._in_pytest = device, in_pytest
        limits = {"OMP_NUM_THREADS": str(threads)} if threads else {}
        self.worker = Worker(environment_for(device) | limits, silent=silent)

    def run(self, trial: Trial) -> Outcome:
        try:
            return self.call(trial.subject, run, trial)
        except WorkerDiedError as death:
            law, subject, model = trial
            return Outcome(
                name=law.name,
                statement=law.statement,
                subject=subject.name,
                status="failed",
                model=model.name if model else None,
                examples=1 if death.call else 0,
                reason=str(death),
                counterexample=death.call.example if death.call else None,
                blame="subject" if death.call else "roofproof",
                authority=law.authority,
            )

    def call(
        self, subject: SubjectRef, function: Callable[..., _Result], *arguments: Any
    ) -> _Result:
        """Calls a function that loads `subject`, in the process where that subject belongs."""
        try:
            if self._in_pytest and subject.kind in (None, "calculator"):
                return function(*arguments)
            if isinstance(subject.target, str | None):
                return self.worker.call(function, *arguments)
            if is_interpreted(self._device):  # an object cannot be sent to a fresh interpreter
                return call_in_fork(lambda: function(*arguments), environment_for(self._device))
            return function(*arguments)
        except WorkerDiedError as death:
            if death.call and death.call.example is None:
                raise BadInputError(f"{death} while it was being imported") from None
            raise

    def close(self) -> None:
        self.worker.close()


def run(trial: Trial) -> Outcome:
    """In this process."""
    return run_law(trial.law, load(trial.subject), trial.model)


def can_run(ref: SubjectRef, laws: Sequence[Law]) -> bool:
    """Whether the subject has what any of the laws needs. It is loaded in this process."""
    subject = load(ref)
    return any(law.applies_to(ref.kind) and not subject.why_skipped(law.needs) for law in laws)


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
    schedule, outcomes = _Schedule(len(trials), jobs), dict[int, Outcome]()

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
    """Each worker takes a run of adjacent trials, and then takes from the end of the longest."""

    def __init__(self, trials: int, workers: int) -> None:
        ends = [trials * number // workers for number in range(workers + 1)]
        self._runs = [deque(range(start, end)) for start, end in itertools.pairwise(ends)]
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
