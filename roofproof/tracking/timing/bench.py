"""Runs the benchmarks one at a time in a worker, and outlives whatever a kernel does to that."""

import contextlib
import datetime
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pytest_benchmark
from pytest_benchmark.utils import get_commit_info

from roofproof.compat.versions import compatibility_warnings
from roofproof.contracts.kernel import KernelShape
from roofproof.harness.errors import DeclinedError, NotApplicableError, ViolationError, describe
from roofproof.harness.running.trials import SubjectRef
from roofproof.harness.workers.runner import Runner
from roofproof.harness.workers.worker import WorkerDiedError
from roofproof.spec.errors import BadInputError
from roofproof.tracking.loading import load_kernel
from roofproof.tracking.timing.benchmark import Benchmark, measure
from roofproof.tracking.timing.kernels import (
    FIRST_TRY,
    KernelBenchmark,
    RetryError,
    RetryOptions,
    peer_called_by,
    saved_fingerprint,
)
from roofproof.tracking.timing.machine import describe_host, describe_machine, prepare_timing


class BenchPlan(NamedTuple):
    kernel: SubjectRef
    reference: str  # the kernel as the user named it
    shapes: Sequence[KernelShape] = ()
    steps: Sequence[str] = ()
    versus: SubjectRef | None = None


class _Attempt(NamedTuple):
    """How one try at a benchmark ended. One of the first four is set."""

    entry: dict[str, Any] | None = None
    failure: str | None = None
    skip: str | None = None
    retry: RetryOptions | None = None
    warnings: Sequence[str] = ()


class Bench:
    """What has been timed is here at any moment, so an interrupted run loses nothing."""

    def __init__(self, plan: BenchPlan, runner: Runner) -> None:
        self.plan = plan
        self._runner = runner
        self.machine_info, self.fingerprints = runner.call(plan.kernel, _prepare, plan)
        self.entries: list[dict[str, Any]] = []
        self.failures: dict[str, str] = {}  # reasons, by name
        self.skips: dict[str, str] = {}
        self.retry = FIRST_TRY  # once an option is needed, it holds for the rest of the run
        self.warnings: Sequence[str] = ()

    @property
    def device(self) -> str:
        return str(self.machine_info["roofproof"]["device"])

    def run(self, progress: Callable[[str], object]) -> None:
        for shape in self.plan.shapes:
            self._record(shape.name, self._with_retries(_time_shape, shape), progress)
        for step in self.plan.steps:
            self._record(step, self._with_retries(_time_step, step), progress)

    def as_saved(self) -> dict[str, Any]:
        """The run, as pytest-benchmark would write it."""
        return {
            "machine_info": self.machine_info,
            "commit_info": get_commit_info(),
            "benchmarks": self.entries,
            "datetime": datetime.datetime.now(datetime.UTC).isoformat(),
            "version": pytest_benchmark.__version__,
        }

    def _with_retries(self, time_it: Callable[..., _Attempt], what: object) -> _Attempt:
        while True:
            try:
                attempt = self._runner.call(self.plan.kernel, time_it, self.plan, what, self.retry)
            except WorkerDiedError as death:
                attempt = _after_a_death(death)
            if attempt.retry is None:
                return attempt
            self.retry = self.retry.merged_with(attempt.retry)
            self._runner.close()

    def _record(self, name: str, attempt: _Attempt, progress: Callable[[str], object]) -> None:
        self.warnings = attempt.warnings or self.warnings
        if attempt.entry is not None:
            self.entries.append(attempt.entry)
            progress(f"timed {name}: {attempt.entry['stats']['median'] * 1e6:,.1f} µs")
        elif attempt.skip is not None:
            self.skips[name] = attempt.skip
        else:
            self.failures[name] = str(attempt.failure)
            progress(f"failed {name}")
            if self.plan.kernel.settings.device == "cuda":
                self._runner.close()  # after a fault, nothing else would run in that process


@contextlib.contextmanager
def started(plan: BenchPlan) -> Iterator[Bench]:
    with contextlib.closing(Runner(plan.kernel.settings.device, silent=True)) as runner:
        yield Bench(plan, runner)


def _after_a_death(death: WorkerDiedError) -> _Attempt:
    if peer := peer_called_by(death.call):
        return _Attempt(retry=RetryOptions(peers_left_out={peer: "it crashed, or did not return"}))
    return _Attempt(failure=str(death))


# The rest runs in the worker.


def _prepare(plan: BenchPlan) -> tuple[dict[str, Any], dict[str, str | None]]:
    """Describes the machine, and gives each benchmark's fingerprint. A step has none."""
    device = plan.kernel.settings.device
    machine = describe_host() | {"roofproof": describe_machine(device, plan.reference)}
    fingerprints: dict[str, str | None] = dict.fromkeys(plan.steps)
    if plan.shapes:
        kernel = load_kernel(plan.kernel)
        if plan.versus:
            load_kernel(plan.versus)  # so that a bad one is refused before anything is timed
        for shape in plan.shapes:
            fingerprints[shape.name] = saved_fingerprint(kernel, shape)
    return machine, fingerprints


def _time_shape(plan: BenchPlan, shape: KernelShape, retry: RetryOptions) -> _Attempt:
    prepare_timing(plan.kernel.settings.device)  # the worker may be a fresh one
    kernel = load_kernel(plan.kernel)
    with kernel.running():
        versus = load_kernel(plan.versus) if plan.versus else None
        return _attempt(lambda: KernelBenchmark(kernel, shape, versus, retry))


def _time_step(plan: BenchPlan, name: str, _: RetryOptions) -> _Attempt:
    from roofproof.tracking.timing.steps import step_benchmark  # it imports transformers

    device = plan.kernel.settings.device
    prepare_timing(device)
    return _attempt(lambda: step_benchmark(name, device))


def _attempt(set_up: Callable[[], Benchmark]) -> _Attempt:
    try:
        attempt = _Attempt(entry=measure(set_up()))
    except BadInputError:
        raise
    except RetryError as error:
        attempt = _Attempt(retry=error.options)
    except (DeclinedError, NotApplicableError) as error:
        attempt = _Attempt(skip=str(error))
    except ViolationError as error:
        attempt = _Attempt(failure=str(error))
    except Exception as error:
        attempt = _Attempt(failure=describe(error))
    return attempt._replace(warnings=compatibility_warnings())
