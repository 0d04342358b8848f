"""Runs the benchmarks one at a time in a worker, and outlives whatever a kernel does to that."""

import contextlib
import datetime
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pytest_benchmark
from pytest_benchmark.plugin import pytest_benchmark_generate_machine_info
from pytest_benchmark.utils import get_commit_info

from roofproof.compat.versions import compatibility_warnings
from roofproof.contracts.inputs import fingerprint
from roofproof.contracts.shapes import NamedShape
from roofproof.harness.running.plan import SubjectRef
from roofproof.harness.workers.isolation import Runner
from roofproof.harness.workers.worker import WorkerDiedError
from roofproof.spec.questions import METHODS
from roofproof.tracking.cases import cases
from roofproof.tracking.timing.fixtures import BenchmarkFixtures, loaded_kernel, prepare_timing
from roofproof.tracking.timing.machine import describe
from roofproof.tracking.timing.retries import PEER_CALL, Setbacks
from roofproof.tracking.timing.session import Results, run_benchmarks

STEPS = (*(f"train-{method}" for method in METHODS), "prefill", "decode")


class Setup(NamedTuple):
    kernel: SubjectRef
    reference: str  # the kernel as the user named it
    shapes: Sequence[NamedShape]
    steps: Sequence[str]
    versus: SubjectRef | None = None


class Bench:
    """What has been timed is here at any moment, so an interrupted run loses nothing."""

    def __init__(self, setup: Setup, runner: Runner) -> None:
        self._setup, self._runner = setup, runner
        self.machine_info, self.fingerprints = runner.call(setup.kernel, _prepare, setup)
        self.entries: list[dict[str, Any]] = []
        self.failures: dict[str, str] = {}  # reasons, by name
        self.skips: dict[str, str] = {}
        self.setbacks, self.warnings = Setbacks(), list[str]()

    @property
    def device(self) -> str:
        return str(self.machine_info["roofproof"]["device"])

    def is_a_shape(self, name: str) -> bool:
        return any(shape.name == name for shape in self._setup.shapes)

    def run(self, progress: Callable[[str], object]) -> None:
        benchmarks: list[NamedShape | str] = [*self._setup.shapes, *self._setup.steps]
        for benchmark in benchmarks:
            name = benchmark if isinstance(benchmark, str) else benchmark.name
            results = self._with_retries(benchmark, name)
            self.failures |= results.failures
            self.skips |= results.skips
            for entry in results.document["benchmarks"]:
                if self.fingerprints[name]:
                    entry["extra_info"]["fingerprint"] = self.fingerprints[name]
                self.entries.append(entry)
                progress(f"timed {name}: {entry['stats']['median'] * 1e6:,.1f} µs")
            if results.failures:
                progress(f"failed {name}")
                if self._setup.kernel.settings.device == "cuda":
                    self._runner.close()  # after a fault, nothing else would run in that process

    def _with_retries(self, benchmark: NamedShape | str, name: str) -> Results:
        while True:
            try:
                results, self.warnings = self._runner.call(
                    self._setup.kernel, _time, self._setup, benchmark, self.setbacks
                )
            except WorkerDiedError as death:
                if not (death.call and death.call.name.startswith(PEER_CALL)):
                    return Results({"benchmarks": []}, {name: str(death)}, {})
                peer = death.call.name.removeprefix(PEER_CALL)
                more = Setbacks(peers={peer: "it crashed, or did not return"})
            else:
                if not results.setbacks:
                    return results
                more = results.setbacks
            self.setbacks = self.setbacks.joined(more)
            self._runner.close()

    def document(self) -> dict[str, Any]:
        """As pytest-benchmark would write it."""
        return {
            "machine_info": self.machine_info,
            "commit_info": get_commit_info(),
            "benchmarks": self.entries,
            "datetime": datetime.datetime.now(datetime.UTC).isoformat(),
            "version": pytest_benchmark.__version__,
        }


@contextlib.contextmanager
def started(setup: Setup) -> Iterator[Bench]:
    with contextlib.closing(Runner(setup.kernel.settings.device, silent=True)) as runner:
        yield Bench(setup, runner)


def _prepare(setup: Setup) -> tuple[dict[str, Any], dict[str, str | None]]:
    """Describes the machine, and loads the kernels. A built-in benchmark has no fingerprint."""
    device = setup.kernel.settings.device
    prepare_timing(device)
    machine = pytest_benchmark_generate_machine_info()
    machine["roofproof"] = {"kernel": setup.reference, **describe(device)}
    fingerprints = dict.fromkeys(setup.steps)
    if setup.shapes:
        kernel, *_ = (loaded_kernel(ref) for ref in (setup.kernel, setup.versus) if ref)
        built_in = [case.shape() for case in cases(device)] if setup.kernel.kind == "kernel" else []
        for shape in setup.shapes:
            fingerprints[shape.name] = None if shape in built_in else fingerprint(shape, kernel)
    return machine, fingerprints


def _time(
    setup: Setup, benchmark: NamedShape | str, setbacks: Setbacks
) -> tuple[Results, list[str]]:
    is_a_shape = isinstance(benchmark, NamedShape)
    fixtures = BenchmarkFixtures(
        setup.kernel,
        setup.reference,
        on_a_cpu_too=True,
        shapes=[benchmark] if isinstance(benchmark, NamedShape) else [],
        versus=setup.versus,
        setbacks=setbacks,
    )
    results = run_benchmarks(fixtures, "attention" if is_a_shape else f"steps and [{benchmark}]")
    return results, compatibility_warnings()
