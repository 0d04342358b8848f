"""Runs a search's steps in worker processes, so that a crash costs only the step that it ends."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from roofproof.exploring.asking import Calculators
from roofproof.exploring.conclusion import SearchResult
from roofproof.harness.running.loading import load_calculator
from roofproof.harness.running.trials import SubjectRef
from roofproof.harness.workers.pool import Pool, usual_pool_size
from roofproof.harness.workers.runner import Runner
from roofproof.harness.workers.worker import WorkerDiedError
from roofproof.text import counted

_Result = TypeVar("_Result")
_QUIET = {"TORCH_CPP_LOG_LEVEL": "ERROR"}  # torch warns at each trace on a fake process group
_STEPS_PER_WORKER = 8  # fewer would not repay its start


class Workers:
    """Close it when done."""

    def __init__(self, subject: SubjectRef) -> None:
        device = subject.settings.device
        self._subject = subject
        self._pool = Pool(usual_pool_size(device), device, environment=_QUIET)
        self._what, self._done, self._total = "", 0, 0

    def status(self) -> str:
        """Empty until a search is under way. Another thread may ask."""
        if not self._what:
            return ""
        calls = sum(runner.worker.calls for runner in self._pool.runners)
        status = f"{counted(calls, 'call')} to the calculator"
        if self._total > 1:
            return f"{self._done} of {self._total} {self._what} done, {status}"
        return status

    def each(
        self, function: Callable[..., _Result], steps: Sequence[tuple[Any, ...]], what: str = ""
    ) -> list[_Result | SearchResult]:
        """`function(calculators, *step)` for each step, or else the crash that it met."""
        self._what, self._done, self._total = what, 0, len(steps)

        def run(runner: Runner, step: tuple[Any, ...]) -> _Result | SearchResult:
            try:
                result: _Result = runner.call(self._subject, _run, self._subject, function, step)
            except WorkerDiedError as death:
                if not death.call:
                    raise
                return SearchResult(
                    examples=1, counterexample=death.call.example, reason=str(death)
                )
            finally:
                self._done += 1
            return result

        return self._pool.map(run, steps, most_workers=1 + len(steps) // _STEPS_PER_WORKER)

    def close(self) -> None:
        self._pool.close()


def _run(subject: SubjectRef, function: Callable[..., _Result], step: tuple[Any, ...]) -> _Result:
    return function(Calculators(load_calculator(subject)), *step)
