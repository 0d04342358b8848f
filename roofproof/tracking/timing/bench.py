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

_REPEATS_IN_DOUBT = 4  # which halves the error of a median


class BenchPlan(NamedTuple):
    kernel: SubjectRef
    reference: str  # the kernel as the user named it
    shapes: Sequence[KernelShape] = ()
    steps: Sequence[str] = ()
    versus: SubjectRef | None = None
    commit: str | None = None  # as the user named it

    @property
    def groups(self) -> list[str]:
        """Those that it times, as a saved run calls them."""
        parts = {KernelBenchmark.group: self.shapes, "steps": self.steps}
        return [group for group, benchmarks in parts.items() if benchmarks]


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
        self.entries: dict[str, dict[str, Any]] = {}
        self.timed_again: list[str] = []
        self.failures: dict[str, str] = {}  # reasons, by name
        self.skips: dict[str, str] = {}
        self.retry = FIRST_TRY  # once an option is needed, it holds for the rest of the run
        self.warnings: Sequence[str] = ()

    @property
    def device(self) -> str:
        return str(self.machine_info["roofproof"]["device"])

    def run(self, progress: Callable[[str], object]) -> None:
        for name in [*(shape.name for shape in self.plan.shapes), *self.plan.steps]:
            self._record(name, self._with_retries(name, repeats=1), progress)

    def time_again(self, name: str, progress: Callable[[str], object]) -> None:
        """In more rounds, which replace the first ones: those may have met a burst of noise."""
        attempt = self._with_retries(name, _REPEATS_IN_DOUBT)
        if attempt.entry is None:
            del self.entries[name]
        self.timed_again.append(name)
        self._record(name, attempt, progress)

    def as_saved(self) -> dict[str, Any]:
        """The run, as pytest-benchmark would write it."""
        commit = get_commit_info()
        if self.plan.commit:
            commit["id"] = self.plan.commit
        return {
            "machine_info": self.machine_info,
            "commit_info": commit,
            "benchmarks": list(self.entries.values()),
            "datetime": datetime.datetime.now(datetime.UTC).isoformat(),
            "version": pytest_benchmark.__version__,
        }

    def _with_retries(self, name: str, repeats: int) -> _Attempt:
        while True:
            try:
                attempt = self._runner.call(
                    self.plan.kernel, _time, self.plan, name, self.retry, repeats
                )
            except WorkerDiedError as death:
                attempt = _after_a_death(death)
            if attempt.retry is None:
                return attempt
            self.retry = self.retry.merged_with(attempt.retry)
            self._runner.close()

    def _record(self, name: str, attempt: _Attempt, progress: Callable[[str], object]) -> None:
        self.warnings = attempt.warnings or self.warnings
        if attempt.entry is not None:
            self.entries[name] = attempt.entry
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


def _time(plan: BenchPlan, name: str, retry: RetryOptions, repeats: int) -> _Attempt:
    device = plan.kernel.settings.device
    prepare_timing(device)  # the worker may be a fresh one
    if name in plan.steps:
        from roofproof.tracking.timing.steps import step_benchmark  # it imports transformers

        return _attempt(lambda: step_benchmark(name, device), repeats)
    (shape,) = (each for each in plan.shapes if each.name == name)
    kernel = load_kernel(plan.kernel)
    with kernel.running():
        versus = load_kernel(plan.versus) if plan.versus else None
        return _attempt(lambda: KernelBenchmark(kernel, shape, versus, retry), repeats)


def _attempt(set_up: Callable[[], Benchmark], repeats: int) -> _Attempt:
    try:
        attempt = _Attempt(entry=measure(set_up(), repeats))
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
