"""Runs a command's trials in several workers at once."""

import contextlib
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from roofproof.harness.running.loading import load, require_patches_to_fit
from roofproof.harness.running.outcome import Outcome
from roofproof.harness.running.plan import Trial
from roofproof.harness.running.sweep import Sweep
from roofproof.harness.workers.isolation import Runner
from roofproof.harness.workers.worker import WorkerDiedError
from roofproof.spec.errors import BadInputError

_DEFAULT_JOBS = 2  # each worker holds its own torch and transformers


def run_all(
    trials: Sequence[Trial],
    *,
    jobs: int | None = None,
    fail_fast: bool = False,
    on_outcome: Callable[[Outcome], object] = str,
) -> list[Outcome]:
    """The outcomes are in the order of the trials."""
    cores = os.cpu_count() or 1
    jobs = min(jobs or min(_DEFAULT_JOBS, cores), len(trials) + any(map(_can_be_helped, trials)))
    schedule, outcomes, helping = _Schedule(trials, jobs), dict[int, Outcome](), set[Runner]()

    def work(number: int, runner: Runner) -> None:
        with contextlib.closing(runner):
            if number == jobs - 1:  # at the start, and not after minutes of other subjects' laws
                for subject in {trial.subject.kind: trial.subject for trial in trials}.values():
                    runner.call(subject, require_patches_to_fit, subject)
            while (index := schedule.next_for(number)) is not None:
                outcome = runner.run(trials[index])
                if schedule.is_abandoned:
                    return
                outcomes[index] = outcome
                on_outcome(outcome)
                if fail_fast and outcome.status == "failed":
                    schedule.stop()
            helping.add(runner)
            for trial in [*filter(_can_be_helped, schedule.under_way())][:1]:
                with contextlib.suppress(WorkerDiedError, BadInputError):
                    runner.call(trial.subject, _ask_ahead, trial)
            helping.remove(runner)

    with ThreadPoolExecutor(jobs) as threads:
        environment = {"OMP_NUM_THREADS": str(max(1, cores // jobs))}
        device = trials[0].subject.settings.device
        runners = [Runner(device, silent=True, environment=environment) for _ in range(jobs)]
        running = [threads.submit(work, *each) for each in enumerate(runners)]
        try:
            while True:
                ended, others = wait(running, 0.05, FIRST_EXCEPTION)
                for each in ended:
                    each.result()
                if not others:
                    break
                for runner in () if schedule.under_way() else [*helping]:
                    runner.worker.kill()
        finally:  # after bad input or Ctrl-C, the other workers' trials are of no use
            schedule.stop(abandon=True)
            while wait(running, timeout=0.05).not_done:
                for runner in runners:
                    runner.worker.kill()
    return [outcomes[index] for index in sorted(outcomes)]


def _can_be_helped(trial: Trial) -> bool:
    return trial.law.effort == "every key" and not trial.model


def _ask_ahead(trial: Trial) -> None:
    """An idle worker takes another's sweep from its far end, only to ask the oracles."""
    law, subject = trial.law, load(trial.subject)
    sweep = Sweep(law, subject.settings, subject.settings.seed)
    families = law.models.families(subject.settings.families) if law.models else ()
    for family in () if subject.why_skipped(law.needs) else reversed(families):
        with contextlib.suppress(Exception):  # the verdict is the other worker's to give
            for config, turn in sweep.configs_of(family, len(families)):
                law.judge(subject, sweep.example({"config": config}, turn))


class _Schedule:
    """Each worker takes a run of adjacent trials, and then takes from the end of the longest.

    The calculators' trials that share configs come first and stay together, since the first of
    them asks the oracles for all. Those that share little are left for whoever is free.
    """

    def __init__(self, trials: Sequence[Trial], workers: int) -> None:
        order = sorted(range(len(trials)), key=lambda index: _shares_little(trials[index]))
        ends = [len(trials) * number // workers for number in range(workers + 1)]
        sharing = sum(not _shares_little(trial) for trial in trials)
        if workers == 2 and sharing and not trials[-1].model:
            ends[1] = sharing
        self._runs = [deque(order[start:end]) for start, end in itertools.pairwise(ends)]
        self._trials, self._lock, self.is_abandoned = trials, threading.Lock(), False
        self._current: list[int | None] = [None] * workers

    def next_for(self, worker: int) -> int | None:
        with self._lock:
            own, longest = self._runs[worker], max(self._runs, key=len)
            self._current[worker] = own.popleft() if own else longest.pop() if longest else None
            return self._current[worker]

    def under_way(self) -> list[Trial]:
        return [self._trials[index] for index in self._current if index is not None]

    def stop(self, *, abandon: bool = False) -> None:
        """No further trial starts. With `abandon`, those under way are not reported either."""
        with self._lock:
            self.is_abandoned |= abandon
            for waiting in self._runs:
                waiting.clear()


def _shares_little(trial: Trial) -> bool:
    is_quick_on_many = trial.law.models is not None and trial.law.effort != "few examples"
    return not (trial.model or is_quick_on_many)
