"""Runs a search's steps in worker processes, so that a crash costs only the step that it ends."""

import os
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from roofproof.exploring.asking import Calculators
from roofproof.exploring.conclusion import SearchResult as Finding
from roofproof.harness.running.loading import load_calculator
from roofproof.harness.running.plan import SubjectRef
from roofproof.harness.workers.isolation import Runner
from roofproof.harness.workers.worker import WorkerDiedError
from roofproof.text import counted

_Result = TypeVar("_Result")
_MOST_WORKERS = 2  # each may hold its own torch and transformers
_QUIET = {"TORCH_CPP_LOG_LEVEL": "ERROR"}  # torch warns at each trace on a fake process group
_STEPS_PER_WORKER = 8  # fewer would not repay its start


class Workers:
    """Close it when done."""

    def __init__(self, subject: SubjectRef) -> None:
        self._subject, count = subject, min(_MOST_WORKERS, os.cpu_count() or 1)
        self._runners = [Runner(subject.settings.device, environment=_QUIET) for _ in range(count)]
        self._what, self._done, self._total = "", 0, 0

    def status(self) -> str:
        """Empty until a search is under way. Another thread may ask."""
        calls = sum(runner.worker.calls for runner in self._runners)
        steps = f"{self._done} of {self._total} {self._what} done, " * (self._total > 1)
        return f"{steps}{counted(calls, 'call')} to the calculator" if self._what else ""

    def each(
        self, function: Callable[..., _Result], steps: Sequence[tuple[Any, ...]], what: str = ""
    ) -> list[_Result | Finding]:
        """`function(calculators, *step)` for each step, or else the crash that it met."""
        self._what, self._done, self._total = what, 0, len(steps)
        runners, idle = self._runners[: 1 + len(steps) // _STEPS_PER_WORKER], queue.Queue[Runner]()
        for runner in runners:
            idle.put(runner)

        def run(step: tuple[Any, ...]) -> _Result | Finding:
            runner = idle.get()
            try:
                reply: _Result = runner.call(self._subject, _run, self._subject, function, step)
            except WorkerDiedError as death:
                if not death.call:
                    raise
                return Finding(examples=1, counterexample=death.call.example, reason=str(death))
            finally:
                self._done += 1
                idle.put(runner)
            return reply

        with ThreadPoolExecutor(len(runners)) as threads:
            running = [threads.submit(run, step) for step in steps]
            try:
                return [each.result() for each in running]
            finally:  # after bad input or Ctrl-C, the other steps are of no use
                while wait([each for each in running if not each.cancel()], 0.05).not_done:
                    for runner in runners:
                        runner.worker.kill()

    def close(self) -> None:
        for runner in self._runners:
            runner.close()


def _run(subject: SubjectRef, function: Callable[..., _Result], step: tuple[Any, ...]) -> _Result:
    return function(Calculators(load_calculator(subject)), *step)
