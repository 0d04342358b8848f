"""What every kernel has in common as a subject: its device, its watcher and its autotuning."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import torch

from roofproof.contracts.subject import Subject
from roofproof.harness.errors import DeviceLostError, LimitError, ViolationError
from roofproof.sanitizer.checks.bounds import Bounds, Tuning
from roofproof.sanitizer.devices import (
    NeedsInterpreterError,
    faithful_to_a_gpu,
    lacked_the_interpreter,
    lost_device,
)
from roofproof.sanitizer.limits import limit_behind
from roofproof.sanitizer.watcher import watched_by
from roofproof.spec.arguments import show

LARGEST_SAVED_POOL = 2**27
_CONFIGS_PER_EXAMPLE = 4
_Watcher = TypeVar("_Watcher", bound=Bounds)


@dataclass
class DeviceSubject(Subject):
    launches: int = field(default=0, init=False)  # of Triton kernels, in the interpreter
    _tuning: Tuning = field(default_factory=Tuning, init=False)
    _watcher: Bounds | None = field(default=None, init=False)
    _stray: str | None = field(default=None, init=False)  # in the example being tried

    default_timeout: ClassVar[float] = 120  # it may have to compile, or be interpreted

    def lacks(self, need: str) -> str | None:
        if need == "interpreter" and self.settings.device != "cpu":
            return "it watches Triton's interpreter: run it with --device cpu"
        return None

    def running(self) -> contextlib.AbstractContextManager[None]:
        return faithful_to_a_gpu(self.settings.device)

    @contextlib.contextmanager
    def watched(self, watcher: _Watcher) -> Iterator[_Watcher]:
        """Outside this, a call gets a watcher that only keeps it from corrupting memory."""
        self._watcher = watcher
        try:
            yield watcher
        finally:
            self._watcher = None

    def in_each_variant(self, judge: Callable[[], None]) -> None:
        """Each autotune config is a kernel. A law's first example meets all of them, so that a
        saved one fails again, and each later example meets the next few."""
        tuning, runs = self._tuning, 0
        is_first = tuning.most_configs == 1
        if lost := lost_device(self.settings.device):
            raise LimitError(f"an earlier fault has ended CUDA in this process ({lost})")
        while runs < (tuning.most_configs if is_first else self._few_configs):
            self._stray, tuning.chosen = None, {}
            try:
                self._blamed_for_a_fault(judge)
            except AssertionError as error:  # amended in place, since its type says who is to blame
                notes = [f"with autotune config {each}" for each in tuning.chosen]
                notes += [f"it also strays: {self._stray}"] * bool(self._stray)
                error.args = ("; ".join([str(error), *notes]),) if notes else error.args
                raise
            runs, tuning.turn = runs + 1, tuning.turn + 1

    def _blamed_for_a_fault(self, judge: Callable[[], None]) -> None:
        """A GPU reports a fault late, to whatever runs next."""
        try:
            judge()
        except Exception as error:
            if lost := lost_device(self.settings.device):
                raise DeviceLostError(f"{self.name} faulted on the GPU: {lost}") from error
            raise

    @property
    def _few_configs(self) -> int:
        return min(self._tuning.most_configs, _CONFIGS_PER_EXAMPLE)

    def call(self, name: str, call: Callable[[], Any]) -> Any:
        watcher = self._watcher or Bounds()
        watcher.tuning = self._tuning

        def watched() -> Any:
            with watched_by(watcher), watcher.host():
                return call()

        try:
            result = super().call(name, watched)
        except ViolationError as error:
            if self.settings.device == "cpu" and error.__cause__:
                _raise_if_not_the_kernels(name, error.__cause__)
            raise
        finally:
            self.launches += watcher.launches
            self._stray = self._stray or (None if self._watcher else watcher.wild_read)
        if watcher.wild_write and not self._watcher:
            raise ViolationError(watcher.wild_write)
        return result

    def checked(
        self,
        output: object,
        sizes: tuple[int, ...],
        dtype: torch.dtype = torch.bfloat16,
        role: str = "",
    ) -> torch.Tensor:
        if self.settings.device == "cuda":
            self.call(self.name, torch.cuda.synchronize)  # a fault in the launch surfaces here
        if not isinstance(output, torch.Tensor):
            raise ViolationError(f"{self.name} returned {show(output)}, not a tensor{role}")
        got = (output.dtype, list(output.shape), output.device.type)
        want = (dtype, list(sizes), self.settings.device)
        if got != want:
            message = "{} returned {} {} on {}, not {} {} on {}"
            raise ViolationError(message.format(self.name, *got, *want) + role)
        return output.detach().clone()  # a kernel may reuse its output buffer


def _raise_if_not_the_kernels(name: str, error: BaseException) -> None:
    if lacked_the_interpreter(error):
        raise NeedsInterpreterError(
            f"{name} is a Triton kernel, and this process imported Triton for a GPU. "
            'Name it by a string, such as "mykernel.py:step", or set TRITON_INTERPRET=1'
        ) from None
    if limit := limit_behind(error):
        raise LimitError(f"{name} cannot be run on a CPU: {limit}") from None
