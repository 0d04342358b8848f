"""What every kernel has in common as a subject: its device, its checks and its autotuning."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import torch

from roofproof.contracts.subject import Subject
from roofproof.harness.errors import (
    DeclinedError,
    DeviceLostError,
    LimitError,
    UnsupportedError,
    ViolationError,
)
from roofproof.harness.settings import Settings
from roofproof.sanitizer.checks.base import Check
from roofproof.sanitizer.checks.bounds import WildAccesses
from roofproof.sanitizer.checks.counts import LaunchCounter
from roofproof.sanitizer.devices import (
    NeedsInterpreterError,
    faithful_to_a_gpu,
    lacked_the_interpreter,
    lost_device,
)
from roofproof.sanitizer.findings import Finding
from roofproof.sanitizer.gpu.hardware import find_gpu
from roofproof.sanitizer.gpu.simulation import simulated_gpu
from roofproof.sanitizer.limits import limit_behind, noting_errors
from roofproof.sanitizer.schedules import Autotuning, RotatingConfigs, Schedule
from roofproof.sanitizer.torch_memory import poisoned_allocations
from roofproof.sanitizer.tracer import checking
from roofproof.spec.arguments import show

LARGEST_SAVED_POOL = 2**27
_CONFIGS_PER_EXAMPLE = 4


class _Watch(NamedTuple):
    checks: tuple[Check, ...] = ()
    schedule: Schedule | None = None
    autotuning: Autotuning | None = None


@dataclass
class DeviceSubject(Subject):
    _counter: LaunchCounter = field(default_factory=LaunchCounter, init=False)
    _configs: RotatingConfigs = field(default_factory=RotatingConfigs, init=False)
    _autotuning: Autotuning | None = field(default=None, init=False)  # of the example being tried
    _watch: _Watch = field(default=_Watch(), init=False)
    _wild_read: Finding | None = field(default=None, init=False)  # in the example being tried

    default_timeout: ClassVar[float] = 120  # it may have to compile, or be interpreted

    @classmethod
    def surroundings(cls, settings: Settings) -> contextlib.AbstractContextManager[None]:
        """Entered around the kernel's own code alone: its import, and each call."""
        if settings.device == "cpu":
            return simulated_gpu(find_gpu(settings.gpu))
        return contextlib.nullcontext()

    @classmethod
    @contextlib.contextmanager
    def around_its_import(cls, settings: Settings) -> Iterator[None]:
        """It may launch kernels there. A workspace that it allocates there holds NaN, so that a
        read before a write shows."""
        with faithful_to_a_gpu(settings.device), cls.surroundings(settings), poisoned_allocations():
            yield

    def running(self) -> contextlib.AbstractContextManager[None]:
        return faithful_to_a_gpu(self.settings.device)

    @property
    def launches(self) -> int:
        """How many Triton launches the interpreter has run for it."""
        return self._counter.launches

    @contextlib.contextmanager
    def watched(
        self, *checks: Check, schedule: Schedule | None = None, autotuning: Autotuning | None = None
    ) -> Iterator[None]:
        """Within this, each call of the kernel runs under `checking`, and the caller judges what
        is found. Outside it, a call fails if it writes outside an allocation. It nests."""
        outer = self._watch
        self._watch = _Watch(
            outer.checks + checks, schedule or outer.schedule, autotuning or outer.autotuning
        )
        try:
            yield
        finally:
            self._watch = outer

    def in_each_variant(self, judge: Callable[[], None]) -> None:
        """Each autotune config is a kernel. A law's first example meets all of them, so that a
        saved one fails again, and each later example meets the next few."""
        is_first = self._configs.most_configs == 1
        runs = 0
        # `most_configs` grows as the first run launches its kernels.
        while runs < self._configs.most_configs and (is_first or runs < _CONFIGS_PER_EXAMPLE):
            self._judge_under(self._configs, judge)
            runs += 1
            self._configs.advance()

    @property
    def autotune_configs(self) -> list[str]:
        """Those that have run in the example being tried."""
        return (self._autotuning or self._configs).chosen

    def _judge_under(self, autotuning: Autotuning, judge: Callable[[], None]) -> None:
        if lost := lost_device(self.settings.device):
            raise LimitError(f"an earlier fault has ended CUDA in this process ({lost})")
        self._wild_read, self._autotuning = None, autotuning
        autotuning.chosen.clear()
        try:
            self._blamed_for_a_fault(judge)
        except AssertionError as error:  # amended in place, since its type says who is to blame
            if notes := self._notes():
                error.args = ("; ".join([str(error), *notes]),)
            raise

    def _notes(self) -> list[str]:
        configs = " and ".join(filter(None, self.autotune_configs))
        notes = [f"with autotune config {configs}"] if configs else []
        if self._wild_read:
            notes.append(f"it also strays: {self._wild_read}")
        return notes

    def _blamed_for_a_fault(self, judge: Callable[[], None]) -> None:
        """A GPU reports a fault late, to whatever runs next."""
        try:
            judge()
        except Exception as error:
            if lost := lost_device(self.settings.device):
                raise DeviceLostError(f"{self.name} faulted on the GPU: {lost}") from error
            raise

    def call(self, name: str, call: Callable[[], Any]) -> Any:
        checks, schedule, autotuning = self._watch
        wild = WildAccesses()

        def checked_call() -> Any:
            with checking(
                self._counter,
                *(checks or [wild]),
                schedule=schedule,
                autotuning=autotuning or self._autotuning or self._configs,
            ):
                return call()

        try:
            with noting_errors() as errors, self.surroundings(self.settings):
                result = super().call(name, checked_call)
        except (ViolationError, DeclinedError) as error:
            if self.settings.device == "cpu":
                _raise_if_not_the_kernels(name, [*errors, *filter(None, [error.__cause__])])
            raise
        finally:
            # A wild read may be harmless, so it is mentioned only if the example then fails.
            self._wild_read = self._wild_read or wild.first("wild read")
        if wild_write := wild.first("wild write"):
            raise ViolationError(str(wild_write))
        _raise_if_not_the_kernels(name, errors)  # which it has caught
        return result

    def wait_for_the_device(self) -> None:
        """A fault in a launch surfaces here."""
        if self.settings.device == "cuda":
            self.call(self.name, torch.cuda.synchronize)

    def checked(
        self,
        output: object,
        sizes: tuple[int, ...],
        dtype: torch.dtype = torch.bfloat16,
        role: str = "",
    ) -> torch.Tensor:
        self.wait_for_the_device()
        if not isinstance(output, torch.Tensor):
            raise ViolationError(f"{self.name} returned {show(output)}, not a tensor{role}")
        got = (output.dtype, list(output.shape), output.device.type)
        want = (dtype, list(sizes), self.settings.device)
        if got != want:
            message = "{} returned {} {} on {}, not {} {} on {}"
            raise ViolationError(message.format(self.name, *got, *want) + role)
        return output.detach().clone()  # a kernel may reuse its output buffer


def _raise_if_not_the_kernels(name: str, errors: list[BaseException]) -> None:
    for error in errors:
        if lacked_the_interpreter(error):
            raise NeedsInterpreterError(
                f"{name} is a Triton kernel, and this process imported Triton for a GPU. "
                'Name it by a string, such as "mykernel.py:step", or set TRITON_INTERPRET=1'
            ) from None
        if limit := limit_behind(error):
            message = f"{name} cannot be run on a CPU: {limit.message}"
            raise UnsupportedError(limit.feature, message) from None
