"""The pool of workers that `check` and `explore` run in."""

import contextlib
import itertools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from typing import TypeVar

import psutil

from roofproof.harness.running.loading import require_patches_to_fit
from roofproof.harness.running.outcome import Outcome
from roofproof.harness.running.trials import Trial
from roofproof.harness.workers.runner import Runner
from roofproof.harness.workers.worker import KEEPING_FREED_MEMORY
from roofproof.spec.kinds import KERNEL_KINDS

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_BYTES_PER_WORKER = 2 * 10**9  # each holds its own torch and transformers
_MOST_WORKERS_ON_A_GPU = 2  # they share its memory, and some laws take gigabytes of it
_POLL_SECONDS = 0.05


class Pool:
    """Runners, each with a worker process that starts when it is first needed. Close it after."""

    def __init__(
        self,
        size: int,
        device: str,
        *,
        silent: bool = False,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        # The tensors are small, so torch's own threads would mostly spin on cores that others need.
        threads = os.environ.get("OMP_NUM_THREADS", "1")
        variables = {"OMP_NUM_THREADS": threads, **(environment or {})}
        self.runners = [Runner(device, silent=silent, environment=variables) for _ in range(size)]

    def map(
        self,
        task: Callable[[Runner, _Item], _Result],
        items: Sequence[_Item],
        *,
        most_workers: int | None = None,
        order: Callable[[_Item], int] = lambda _: 0,
        in_stretches: bool = True,
        on_result: Callable[[_Result], object] | None = None,
        stops_the_rest: Callable[[_Result], bool] | None = None,
    ) -> list[_Result]:
        """The tasks start in `order`, and their results are in the order of the items.

        An exception in any task ends them all, and so does a result that `stops_the_rest`. Unless
        the work is shared out `in_stretches`, each worker takes the next task of all.
        """
        runners = self.runners[:most_workers]
        indices = sorted(range(len(items)), key=lambda n: order(items[n]))
        queue = _WorkQueue(indices, len(runners) if in_stretches else 1)
        results: dict[int, _Result] = {}
        is_abandoned = threading.Event()

        def work(number: int) -> None:
            while (index := queue.next_for(number if in_stretches else 0)) is not None:
                result = task(runners[number], items[index])
                if is_abandoned.is_set():  # its worker was killed, so the result means nothing
                    return
                results[index] = result
                if on_result:
                    on_result(result)
                if stops_the_rest and stops_the_rest(result):
                    queue.clear()
                    is_abandoned.set()

        with ThreadPoolExecutor(len(runners)) as threads:
            running = [threads.submit(work, number) for number in range(len(runners))]
            try:
                unfinished = set(running)
                # It polls, so that Ctrl-C gets through on every system.
                while unfinished and not is_abandoned.is_set():
                    finished, unfinished = wait(unfinished, _POLL_SECONDS, FIRST_EXCEPTION)
                    for each in finished:
                        each.result()
            finally:  # after bad input or Ctrl-C, the other workers' results are of no use
                is_abandoned.set()
                queue.clear()
                while wait(running, _POLL_SECONDS).not_done:
                    for runner in runners:
                        runner.kill()
        return [results[index] for index in sorted(results)]

    def close(self) -> None:
        with ThreadPoolExecutor(len(self.runners)) as threads:  # each may take a second to exit
            list(threads.map(Runner.close, self.runners))


class _WorkQueue:
    """Each worker has a stretch of adjacent items, since those ask the oracles the same questions.
    One that has finished its own takes from the far end of the longest stretch that is left."""

    def __init__(self, indices: Sequence[int], workers: int) -> None:
        ends = [math.ceil(len(indices) * number / workers) for number in range(workers + 1)]
        self._stretches = [deque(indices[start:end]) for start, end in itertools.pairwise(ends)]
        self._lock = threading.Lock()

    def next_for(self, worker: int) -> int | None:
        with self._lock:
            if own := self._stretches[worker]:
                return own.popleft()
            if longest := max(self._stretches, key=len):
                return longest.pop()
            return None

    def clear(self) -> None:
        with self._lock:
            for stretch in self._stretches:
                stretch.clear()


def run_trials(
    trials: Sequence[Trial],
    *,
    jobs: int | None = None,
    fail_fast: bool = False,
    on_outcome: Callable[[Outcome], object] | None = None,
) -> list[Outcome]:
    """The outcomes are in the order of the trials."""
    device = trials[0].subject.settings.device
    size = min(jobs or usual_pool_size(device), len(trials))
    one_of_each_kind = {trial.subject.kind: trial.subject for trial in trials}
    prepared: set[Runner] = set()

    def run(runner: Runner, trial: Trial) -> Outcome:
        # A misfit should end the run at its start, and not after minutes of other subjects' laws.
        if runner is pool.runners[-1] and runner not in prepared:
            prepared.add(runner)
            for subject in one_of_each_kind.values():
                runner.call(subject, require_patches_to_fit, subject)
        return runner.run(trial)

    def run_together(runner: Runner, places: Sequence[int]) -> dict[int, Outcome]:
        outcomes: dict[int, Outcome] = {}
        for place in places:
            outcomes[place] = run(runner, trials[place])
            if stops_the_rest(outcomes):
                break
        return outcomes

    def stops_the_rest(outcomes: Mapping[int, Outcome]) -> bool:
        return fail_fast and any(each.status == "failed" for each in outcomes.values())

    def announce(outcomes: Mapping[int, Outcome]) -> None:
        if on_outcome:
            for outcome in outcomes.values():
                on_outcome(outcome)

    are_kernels = one_of_each_kind.keys() <= KERNEL_KINDS.keys()
    environment = KEEPING_FREED_MEMORY if are_kernels else None
    with contextlib.closing(Pool(size, device, silent=True, environment=environment)) as pool:
        groups = pool.map(
            run_together,
            _sharing_their_calls(trials),
            order=lambda places: _place_in_the_queue(trials[places[0]]),
            in_stretches=not are_kernels,  # whose laws share no oracle, and have an order
            on_result=announce,
            stops_the_rest=stops_the_rest,
        )
    by_place = {place: outcome for group in groups for place, outcome in group.items()}
    return [by_place[place] for place in sorted(by_place)]


def _sharing_their_calls(trials: Sequence[Trial]) -> list[list[int]]:
    """The places of the trials that draw the same examples. One worker runs them all."""
    groups: dict[object, list[int]] = {}
    for place, (law, subject, model) in enumerate(trials):
        groups.setdefault((law.salt, id(subject), id(model)), []).append(place)
    return list(groups.values())


def _place_in_the_queue(trial: Trial) -> int:
    """Trials that draw the same configs stay together, since the first asks the oracles for all."""
    shares_configs = "config" in trial.law.domains and trial.law.effort != "few examples"
    return 0 if trial.model or shares_configs else 1


def usual_pool_size(device: str) -> int:
    """One worker for each free core, as far as the memory goes."""
    busy = psutil.cpu_percent(interval=0.1, percpu=True)
    cores = _allowed_cores()
    idle = len(cores) - sum(busy[core] for core in cores if core < len(busy)) / 100
    limits = [round(idle), psutil.virtual_memory().available // _BYTES_PER_WORKER]
    limits.append(most_workers())
    if device == "cuda":
        limits.append(_MOST_WORKERS_ON_A_GPU)
    return max(1, int(min(limits)))


def most_workers() -> int:
    """That this process may have, however busy the machine is."""
    return max(1, min([len(_allowed_cores()), *_limits_of_the_container()]))


def _allowed_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _limits_of_the_container() -> list[int]:
    """A CI job may see all of its host's cores and memory, and be allowed only a little."""
    limits = []
    with contextlib.suppress(OSError, ValueError):  # there is no such file, or it says "max"
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_bytes().split()
        limits.append(round(int(quota) / int(period)))
    with contextlib.suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_bytes()) // _BYTES_PER_WORKER)
    return limits
