"""Every check on every launch, for as long as any code runs on the simulated GPU.

`running_session` switches it all on. Within that, `session.observing(observed)` marks out one test:
it gets a budget of its own, and `observed` gathers what its launches show.
"""

import contextlib
import dataclasses
import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import torch

from roofproof.compat.patch import applied
from roofproof.compat.torch_autocast import autocast_as_on_cuda
from roofproof.sanitizer import watcher
from roofproof.sanitizer.barriers import lacks_a_barrier
from roofproof.sanitizer.budget import DEFAULT_BUDGET, Budget
from roofproof.sanitizer.checks.base import Check
from roofproof.sanitizer.checks.bounds import AccessesOutsideViews, WildAccesses
from roofproof.sanitizer.checks.dependents import EarlyAccesses
from roofproof.sanitizer.checks.offsets import WrappedOffsets
from roofproof.sanitizer.checks.races import Races
from roofproof.sanitizer.checks.reach import OffsetLimits
from roofproof.sanitizer.checks.scratch import (
    UnwrittenAccumulators,
    UnwrittenOutputs,
    UsedUnwrittenReads,
)
from roofproof.sanitizer.checks.void import VoidMemory
from roofproof.sanitizer.devices import interpreting_every_kernel
from roofproof.sanitizer.findings import Finding, SourceLine
from roofproof.sanitizer.fitting import require_triton_to_fit
from roofproof.sanitizer.gpu import graphs
from roofproof.sanitizer.gpu.hardware import Gpu
from roofproof.sanitizer.gpu.simulation import simulated_gpu
from roofproof.sanitizer.gpu.threads import in_new_threads_too
from roofproof.sanitizer.host import HostOperations
from roofproof.sanitizer.interpreter.following import followed_marks
from roofproof.sanitizer.interpreter.numbers import position_independent_sums
from roofproof.sanitizer.interpreter.patched import patched_interpreter
from roofproof.sanitizer.limits import noting_errors
from roofproof.sanitizer.rehearsing import Rehearsing
from roofproof.sanitizer.sampling import Rehearsal, Sampling
from roofproof.sanitizer.schedules import Autotuning
from roofproof.sanitizer.tags import Argument, PointerTagger
from roofproof.sanitizer.tracer import Tracer, checking
from roofproof.sanitizer.void_comparisons import lenient_comparisons
from roofproof.sanitizer.void_storages import VoidStorages
from roofproof.sanitizer.watcher import Mask

current_session: ContextVar["Session | None"] = ContextVar("current_session", default=None)


@dataclasses.dataclass
class Observed:
    """What one test's launches showed. Its size depends on its kernels, and not on its launches."""

    on_launch: Callable[[], None] | None = None  # called after each
    launches: Counter[str] = dataclasses.field(default_factory=Counter)  # by kernel
    sampled_launches: Counter[str] = dataclasses.field(default_factory=Counter)
    findings: dict[object, Finding] = dataclasses.field(default_factory=dict)
    void_because: str | None = None  # if this is set, the test's own assertions say nothing
    stopped_because: str | None = None  # if this is set, its later launches did not run
    was_misled: bool = False  # void values reached its Python, and may have made it raise anything
    void_lines: set[SourceLine] = dataclasses.field(default_factory=set)  # which read such values

    def add(self, finding: Finding) -> None:
        key = finding.kind, finding.kernel, finding.file, finding.line, finding.tensor
        earlier = self.findings.setdefault(key, finding)
        if earlier.autotune_config and not finding.autotune_config:
            self.findings[key] = finding

    def take_in_the_launches_of(self, inner: "Observed") -> None:
        self.launches.update(inner.launches)
        self.sampled_launches.update(inner.sampled_launches)
        self.void_because = self.void_because or inner.void_because


@contextlib.contextmanager
def running_session(gpu: Gpu, budget: float = DEFAULT_BUDGET) -> Iterator["Session"]:
    """Afterwards, torch and Triton are as they were."""
    session = Session(gpu, budget)
    with contextlib.ExitStack() as stack:
        stack.enter_context(interpreting_every_kernel())
        require_triton_to_fit()
        stack.enter_context(patched_interpreter())
        # The marks come last, since they must see the result of each other patch.
        stack.enter_context(applied(autocast_as_on_cuda, position_independent_sums, followed_marks))
        stack.enter_context(simulated_gpu(gpu))
        stack.enter_context(session.watching())
        stack.enter_context(in_new_threads_too())
        stack.callback(current_session.reset, current_session.set(session))
        yield session


class Session:
    def __init__(self, gpu: Gpu, budget: float) -> None:
        self.gpu = gpu
        self.sampling = Sampling(Budget(budget))
        self._void = VoidStorages()
        self._unwritten = UsedUnwrittenReads()
        self._races = Races()
        self._early = EarlyAccesses()
        self._outputs = UnwrittenOutputs(self._unwritten.allocations)
        self._checks = [
            *self._address_checks(self._races),
            self._unwritten,
            self._outputs,
            self._early,
        ]
        self.observed = Observed()
        self._autotuning = Rehearsing(self._rehearse)
        self._lacks_a_barrier: dict[tuple[SourceLine, SourceLine], bool] = {}

    def _address_checks(self, races: Races) -> list[Check]:
        return [
            WildAccesses(),
            AccessesOutsideViews(),
            _WrapsInLargeTensors(),
            OffsetLimits(self.gpu.memory_bytes),
            races,
        ]

    def _void_memory(self, sampling: Sampling) -> VoidMemory:
        return VoidMemory(self._void, sampling, self._unwritten.allocations)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        empties = self._unwritten.allocations
        host = HostOperations(
            self.sampling, self._void, empties, self._early.on_other_work, self._on_host_read
        )
        checks = [_AroundLaunches(self._on_launch), self._void_memory(self.sampling), *self._checks]
        with (
            host.watching(),
            lenient_comparisons(self.sampling.budget),
            checking(*checks, schedule=self.sampling, autotuning=self._autotuning),
        ):
            yield

    @contextlib.contextmanager
    def observing(self, observed: Observed) -> Iterator[None]:
        """Gives a test a new budget. If this nests, only the inner one sees the launches."""
        self.renew_budget()
        outer, self.observed = self.observed, observed
        try:
            yield
        finally:
            self.renew_budget()
            self.observed = outer

    def renew_budget(self) -> None:
        self.note_sampling()
        self.sampling.renew()
        self._autotuning.renew()
        self._early.on_other_work()

    def note_sampling(self) -> None:
        """Brings what `observed` says of sampling up to date."""
        observed = self.observed
        observed.void_because = observed.void_because or self.sampling.budget.void_because
        observed.stopped_because = observed.stopped_because or self.sampling.stopped_because
        observed.was_misled |= self.sampling.has_misled_the_host
        observed.void_lines.update(self.sampling.void_reads)

    def is_void(self, tensor: torch.Tensor) -> bool:
        with torch._C.DisableTorchFunction():
            return self._void.has_any_in(tensor)

    def unwritten_in(self, tensor: torch.Tensor) -> tuple[Mask, Finding | None] | None:
        """Its elements that nothing has written, and a kernel's store that left them out."""
        if self.is_void(tensor) or self.sampling.has_misled_the_host:
            return None
        allocations = self._unwritten.allocations
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            elements = allocations.unwritten_in([tensor]).get(id(tensor))
            if elements is None:
                return None
            return elements, allocations.store_that_left_out([tensor])

    def _on_launch(self, kernel: str) -> None:
        findings = [finding for check in self._checks for finding in check.take_findings()]
        findings.extend(self._missing_barriers())
        observed = self.observed
        for finding in findings:
            observed.add(finding)
        if self.sampling.ran_a_program:
            observed.launches[kernel] += 1
            if self.sampling.is_sampling:
                observed.sampled_launches[kernel] += 1
        if observed.on_launch:
            observed.on_launch()

    def _on_host_read(self, tensors: list[torch.Tensor]) -> None:
        # A test that void values have misled may have left out the launch that writes the rest.
        if not self.sampling.has_misled_the_host and (finding := self._outputs.used_in(tensors)):
            self.observed.add(finding)

    def _missing_barriers(self) -> Iterator[Finding]:
        unfenced = self._races.unfenced_stores
        while unfenced:
            lines, store = unfenced.popitem()
            if lines not in self._lacks_a_barrier:
                self._lacks_a_barrier[lines] = False
                with contextlib.suppress(Exception):  # it is only a note, so not worth a gap
                    self._lacks_a_barrier[lines] = lacks_a_barrier(store.launch, *lines, self.gpu)
            if self._lacks_a_barrier[lines]:
                yield dataclasses.replace(store.finding, kind="missing barrier")

    def _rehearse(self, launch: Callable[[], Any], config: str) -> float:
        if self.sampling.stopped_because or graphs.capture.get():
            return math.inf
        rehearsal, checks = Rehearsal(), self._address_checks(Races())
        checks.append(UnwrittenAccumulators(self._unwritten.allocations, self._void))
        every = [_AroundLaunches(lambda _: None), self._void_memory(rehearsal), *checks]
        tracer = Tracer(every, rehearsal, Autotuning(), PointerTagger())
        # The autotuner, too, passes over a config that does not compile.
        with watcher.watched_by(tracer), noting_errors(), contextlib.suppress(Exception):
            launch()
        for check in checks:
            for finding in check.take_findings():
                self.observed.add(dataclasses.replace(finding, autotune_config=config))
        return rehearsal.budget.spent


class _AroundLaunches(Check):
    """It comes first among the checks, so that they have all ended the launch when it does."""

    def __init__(self, on_end: Callable[[str], None]) -> None:
        super().__init__()
        self._on_end = on_end

    @contextlib.contextmanager
    def around_launch(self) -> Iterator[None]:
        # The interpreter uses torch too, and numpy warns where a GPU would quietly give NaN.
        with (
            torch._C._DisableTorchDispatch(),
            warnings.catch_warnings(action="ignore", category=RuntimeWarning),
        ):
            try:
                yield
            finally:
                self._on_end(watcher.running_kernel())


class _WrapsInLargeTensors(WrappedOffsets):
    """Following overflow is slow, and only a tensor of 2 GiB or more can need such an offset."""

    def around_call(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def around_launch(self) -> contextlib.AbstractContextManager[Any]:
        self._launch = contextlib.ExitStack()
        return self._launch

    def on_argument(self, argument: Argument) -> None:
        if len(argument.allocation) >= 2**31:
            self._launch.enter_context(super().around_call())
