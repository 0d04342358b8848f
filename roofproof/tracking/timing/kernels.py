"""Times a kernel in alternation with its rivals, so that it has nothing to gain by cheating.

The contents change before every round, and some timed outputs are judged. So an output that was
kept from an earlier call is wrong, and so is one that a thread or a stream has yet to write.
"""

import contextlib
import functools
import math
import secrets
import statistics
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from roofproof.contracts.attention_judging import assert_answer_within_bound
from roofproof.contracts.kernel import Inputs, KernelContract, KernelShape
from roofproof.contracts.subject import Subject
from roofproof.harness.errors import DeclinedError, ViolationError, describe
from roofproof.harness.guard import Call, announced
from roofproof.sanitizer.devices import lost_device
from roofproof.spec.attention.problem import Attended, Problem
from roofproof.tracking.timing.benchmark import Benchmark, rounds_for
from roofproof.tracking.timing.machine import ceilings, clocks
from roofproof.tracking.timing.peers import Peer, peers
from roofproof.tracking.timing.timer import (
    CaptureError,
    TimedCall,
    assert_above_floor,
    assert_timers_are_untouched,
)

_SECONDS_FOR_A_PEER = 120  # it may have to compile
_SUSPICIOUSLY_QUICK = 0.97
_EIGHT_BIT_ROUNDING = {"q": "cache", "p": "cache"}  # as FlashAttention-3 does


class RetryOptions(NamedTuple):
    """What a fresh worker must do differently, after CUDA became unusable in the last one."""

    why_no_graph: str = ""  # if it is set, nothing is timed as a graph replay
    peers_left_out: Mapping[str, str] = {}  # each with its reason

    def merged_with(self, more: "RetryOptions") -> "RetryOptions":
        return RetryOptions(
            self.why_no_graph or more.why_no_graph, {**self.peers_left_out, **more.peers_left_out}
        )


FIRST_TRY = RetryOptions()


class RetryError(Exception):
    """This process can time nothing more. A fresh one may succeed, with these options."""

    def __init__(self, options: RetryOptions) -> None:
        super().__init__(options.why_no_graph or "; ".join(options.peers_left_out.values()))
        self.options = options


class KernelBenchmark(Benchmark):
    """One shape. Each round times the peers, the kernel, and any kernel that it is `versus`."""

    group = "attention"
    test = "test_attention"

    def __init__(
        self,
        kernel: KernelContract,
        shape: KernelShape,
        versus: KernelContract | None = None,
        retry: RetryOptions = FIRST_TRY,
    ) -> None:
        self.name = shape.name
        self._device = kernel.settings.device
        self._fingerprint = saved_fingerprint(kernel, shape)
        self._graph = not retry.why_no_graph
        self._inputs = kernel.make_inputs(shape)
        self._work = self._inputs.work()
        self._contenders = [self._contender(kernel)]
        self._peers: dict[str, TimedCall] = {}
        self._left_out = dict(retry.peers_left_out)
        if problem := self._inputs.attention_problem():
            self._add_peers(problem)
        if versus:
            self._add_versus(versus)

        warm_up = sum(each.run(must_judge=False) for each in self._contenders)
        warm_up += sum(self._time_peer(name) for name in self._peers)
        self.rounds = rounds_for(warm_up)
        self._judged_rounds = {secrets.randbelow(self.rounds), self.rounds - 1}
        self._peer_samples: dict[str, list[float]] = {name: [] for name in self._peers}

    def run_round(self) -> float:
        ours = self._contenders[0]
        number = len(ours.samples)
        for name, samples in self._peer_samples.items():
            samples.append(self._time_peer(name))
        must_judge = number % self.rounds in self._judged_rounds  # a shape in doubt runs more
        # Neither kernel always goes first.
        in_order = self._contenders[::-1] if number % 2 else self._contenders
        for contender in in_order:
            self._inputs.refresh()
            contender.samples.append(contender.run(must_judge=must_judge))
        return ours.samples[-1]

    def figures(self) -> dict[str, Any]:
        best = ceilings(self._device)
        seconds = statistics.median(self._contenders[0].samples)
        figures = clocks(self._device) | {
            "floor_seconds": self._work.floor_seconds(best.bandwidth, best.peak_flops),
            "share_of_copy_bandwidth": self._work.bytes / seconds / best.copy_bandwidth,
            "peers": {name: statistics.median(each) for name, each in self._peer_samples.items()},
            "peers_left_out": self._left_out,
            "eager": not self._graph,
        }
        if len(self._contenders) > 1:
            figures["versus"] = _versus_figures(*self._contenders)
        if self._fingerprint:
            figures["fingerprint"] = self._fingerprint
        return figures

    def _contender(self, kernel: KernelContract) -> "_Contender":
        best = ceilings(self._device)
        # No sound time is under this, even with FP8 products.
        least_seconds = self._work.floor_seconds(best.bandwidth, 2 * best.peak_flops)
        if not self._inputs.has_a_certain_floor:
            least_seconds = 0.0
        return _Contender(kernel, self._inputs, least_seconds, graph=self._graph)

    def _add_versus(self, other: KernelContract) -> None:
        try:
            other.require_covers(self._inputs)
            self._contenders.append(self._contender(other))
        except DeclinedError as error:
            self._left_out[other.name] = str(error)
        except ViolationError as error:
            raise ViolationError(f"under --versus, {error}") from error.__cause__

    def _add_peers(self, problem: Problem) -> None:
        """Those that are installed, and right on this problem."""
        for name, peer in peers(self._device).items():
            if name in self._left_out:
                continue
            try:
                with _calling_a_peer(name, self._device):
                    self._peers[name] = self._checked_peer(peer, problem)
            except RetryError:
                raise
            except ModuleNotFoundError as error:
                self._left_out[name] = f"{error.name} is not installed"
            except (DeclinedError, ViolationError) as error:
                self._left_out[name] = str(error)
            except Exception as error:
                self._left_out[name] = describe(error)

    def _checked_peer(self, peer: Peer, problem: Problem) -> TimedCall:
        attend, as_output = peer(problem)
        timed = TimedCall(attend, self._device, graph=self._graph)
        timed.seconds()
        rounding = _EIGHT_BIT_ROUNDING if problem.k_cache.itemsize == 1 else {}
        assert_answer_within_bound(problem, Attended(as_output(timed.output), None), rounding)
        return timed

    def _time_peer(self, name: str) -> float:
        with _calling_a_peer(name, self._device):
            return self._peers[name].seconds()


def saved_fingerprint(kernel: KernelContract, shape: KernelShape) -> str | None:
    """A time that counts toward the score is saved with none."""
    if kernel.is_scored and shape in kernel.shapes_to_time(kernel.settings.device):
        return None
    return kernel.fingerprint(shape)


class _Contender:
    """A user's kernel, which is not trusted. It is judged once before it is timed."""

    def __init__(
        self, kernel: KernelContract, inputs: Inputs, least_seconds: float, *, graph: bool
    ) -> None:
        self._kernel = kernel
        self._inputs = inputs
        self._least_seconds = least_seconds
        self._quickest_judged = math.inf
        self.samples: list[float] = []

        call = functools.partial(kernel.call_on, inputs)
        output = kernel.call(kernel.name, call)
        self._assert_plain_tensors(output)
        kernel.judge_output(inputs, output)
        device = kernel.settings.device
        try:
            self._timed: TimedCall = self._guarded(lambda: TimedCall(call, device, graph=graph))
        except ViolationError as error:
            if isinstance(error.__cause__, CaptureError):
                why = f"{kernel.name} cannot be captured in a CUDA graph ({error.__cause__})"
                raise RetryError(RetryOptions(why_no_graph=why)) from None
            raise

    def run(self, *, must_judge: bool) -> float:
        seconds, output = self._guarded(self._seconds_and_output)
        assert_above_floor(seconds, self._least_seconds)
        assert_timers_are_untouched(self._kernel.name)
        self._assert_plain_tensors(self._timed.output)
        # A round that skips its work is a quick one.
        if must_judge or seconds < _SUSPICIOUSLY_QUICK * self._quickest_judged:
            self._quickest_judged = min(seconds, self._quickest_judged)
            try:
                self._kernel.judge_output(self._inputs, output)
            except ViolationError as error:
                raise ViolationError(f"as timed, on fresh contents, {error}") from None
        return float(seconds)

    def _seconds_and_output(self) -> tuple[float, Any]:
        """The output is copied at once, before a thread could finish it."""
        seconds = self._timed.seconds()
        return seconds, tree_map_only(torch.Tensor, torch.clone, self._timed.output)

    def _guarded(self, call: Callable[[], Any]) -> Any:
        """With no watcher, which would be timed too."""
        kernel = self._kernel
        with kernel.surroundings(kernel.settings):
            return Subject.call(kernel, kernel.name, call)

    def _assert_plain_tensors(self, output: Any) -> None:
        for each in tree_leaves(output):
            if isinstance(each, torch.Tensor) and type(each) is not torch.Tensor:
                raise ViolationError(
                    f"{self._kernel.name} returned a {type(each).__name__}, which could put off "
                    "its work until it is read. Return a plain torch.Tensor"
                )


def _versus_figures(ours: _Contender, other: _Contender) -> dict[str, Any]:
    """The median, over the rounds, of the other's time over ours, and its 95% interval."""
    from scipy import stats  # it takes a second to import

    ratios = [theirs / own for own, theirs in zip(ours.samples, other.samples, strict=True)]
    interval = stats.quantile_test(ratios).confidence_interval(0.95)
    return {
        "seconds": statistics.median(other.samples),
        "ratio": statistics.median(ratios),
        "interval": [float(interval.low), float(interval.high)],
    }


@contextlib.contextmanager
def _calling_a_peer(name: str, device: str) -> Iterator[None]:
    """So that a crash, a hang or a fault is blamed on the peer, and not on the user's kernel."""
    with announced(Call(f"the peer {name}", {"peer": name}, _SECONDS_FOR_A_PEER)):
        try:
            yield
        except Exception as error:
            if isinstance(error, CaptureError) or lost_device(device):
                raise RetryError(RetryOptions(peers_left_out={name: describe(error)})) from None
            raise


def peer_called_by(call: Call | None) -> str | None:
    """The peer's name, if a worker announced this call in `_calling_a_peer`."""
    return call.example.get("peer") if call and call.example else None
