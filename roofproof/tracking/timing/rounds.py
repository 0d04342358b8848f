"""Times a kernel in turn with its rivals, in a way that leaves it nothing to gain by cheating.

The contents change before every round, and some timed outputs are judged. So an output that was
kept from an earlier call is wrong, and so is one that a thread or a stream has yet to write.
"""

import contextlib
import functools
import math
import secrets
import statistics
from collections.abc import Iterator
from typing import Any

import torch
from scipy import stats
from torch.utils._pytree import tree_leaves, tree_map_only

from roofproof.contracts.attention_judging import assert_answer_within_bound
from roofproof.contracts.device import DeviceSubject
from roofproof.contracts.inputs import Inputs
from roofproof.contracts.subject import Subject
from roofproof.harness.errors import DeclinedError, ViolationError, describe
from roofproof.harness.guard import Call, announced
from roofproof.sanitizer.devices import lost_device
from roofproof.spec.attention.problem import Attended, Problem
from roofproof.tracking.timing import timer
from roofproof.tracking.timing.peers import Peer, peers
from roofproof.tracking.timing.retries import PEER_CALL, SetbackError, Setbacks
from roofproof.tracking.timing.timer import CaptureError, Timed

_SECONDS_FOR_A_PEER = 120  # it may have to compile
_SUSPICIOUSLY_QUICK = 0.97
_EIGHT_BIT_ROUNDING = {"q": "cache", "p": "cache"}  # as FlashAttention-3 does


class Contender:
    """A user's kernel. It is judged once before it is timed."""

    def __init__(
        self, kernel: DeviceSubject, inputs: Inputs, floor_seconds: float, *, graph: bool
    ) -> None:
        self._kernel, self._inputs, self._floor_seconds = kernel, inputs, floor_seconds
        self.samples: list[float] = []
        self._quickest_judged = math.inf
        call = functools.partial(inputs.call, kernel)
        inputs.judge(kernel, self._plain(kernel.call(kernel.name, call)))
        try:
            self._timed = self._guarded(lambda: Timed(call, kernel.settings.device, graph=graph))
        except ViolationError as error:
            if isinstance(error.__cause__, CaptureError):
                why = f"{kernel.name} cannot be captured in a CUDA graph ({error.__cause__})"
                raise SetbackError(Setbacks(eager=why)) from None
            raise

    def run(self, *, is_judged: bool) -> float:
        seconds, output = self._guarded(self._seconds_and_output)
        timer.assert_above_floor(seconds, self._floor_seconds)
        timer.assert_timers_are_untouched(self._kernel.name)
        self._plain(self._timed.output)
        # A round that skips its work is a quick one.
        if is_judged or seconds < _SUSPICIOUSLY_QUICK * self._quickest_judged:
            self._quickest_judged = min(seconds, self._quickest_judged)
            try:
                self._inputs.judge(self._kernel, output)
            except ViolationError as error:
                raise ViolationError(f"as timed, on fresh contents, {error}") from None
        return float(seconds)

    def _seconds_and_output(self) -> tuple[float, Any]:
        """The output is copied at once, before a thread could finish it."""
        seconds = self._timed.seconds()
        return seconds, tree_map_only(torch.Tensor, torch.clone, self._timed.output)

    def _guarded(self, call: Any) -> Any:
        """With no watcher, which would be timed too."""
        return Subject.call(self._kernel, self._kernel.name, call)

    def _plain(self, output: Any) -> Any:
        for each in tree_leaves(output):
            if isinstance(each, torch.Tensor) and type(each) is not torch.Tensor:
                raise ViolationError(
                    f"{self._kernel.name} returned a {type(each).__name__}, which could put off "
                    "its work until it is read. Return a plain torch.Tensor"
                )
        return output


def checked_peers(
    problem: Problem, device: str, setbacks: Setbacks
) -> tuple[dict[str, Timed], dict[str, str]]:
    """Those that are right here, and why each of the others is left out."""
    ready, left_out = {}, dict(setbacks.peers)
    for name, peer in peers(device).items():
        if name not in left_out:
            try:
                with _blaming_the_peer(name, device):
                    ready[name] = _checked(peer, problem, device, graph=not setbacks.eager)
            except SetbackError:
                raise
            except ModuleNotFoundError as error:
                left_out[name] = f"{error.name} is not installed"
            except (DeclinedError, ViolationError) as error:
                left_out[name] = str(error)
            except Exception as error:
                left_out[name] = describe(error)
    return ready, left_out


def _checked(peer: Peer, problem: Problem, device: str, *, graph: bool) -> Timed:
    attend, as_output = peer(problem)
    timed = Timed(attend, device, graph=graph)
    timed.seconds()
    rounds = _EIGHT_BIT_ROUNDING if problem.k_cache.itemsize == 1 else {}
    assert_answer_within_bound(problem, Attended(as_output(timed.output), None), rounds)
    return timed


@contextlib.contextmanager
def _blaming_the_peer(name: str, device: str) -> Iterator[None]:
    with announced(Call(PEER_CALL + name, {}, _SECONDS_FOR_A_PEER)):
        try:
            yield
        except Exception as error:
            if isinstance(error, CaptureError) or lost_device(device):
                raise SetbackError(Setbacks(peers={name: describe(error)})) from None
            raise


def time_in_turn(
    benchmark: Any, inputs: Inputs, contenders: list[Contender], ready: dict[str, Timed]
) -> dict[str, float]:
    """The benchmark gets the first contender's times. Returns the peers' medians."""
    samples: dict[str, list[float]] = {name: [] for name in ready}

    def peers_turn(name: str) -> float:
        with _blaming_the_peer(name, ready[name].device):
            return ready[name].seconds()

    first = sum(each.run(is_judged=False) for each in contenders)
    rounds = timer.rounds_for(first + sum(map(peers_turn, ready)))
    judged, turns = {secrets.randbelow(rounds), rounds - 1}, iter(range(rounds))

    def one_round() -> float:
        turn = next(turns)
        for name in ready:
            samples[name].append(peers_turn(name))
        for each in contenders[:: -1 if turn % 2 else 1]:  # so that neither always goes first
            inputs.refresh()
            each.samples.append(each.run(is_judged=turn in judged))
        return contenders[0].samples[-1]

    timer.record_rounds(benchmark, one_round, rounds)
    return {name: statistics.median(times) for name, times in samples.items()}


def versus(ours: Contender, other: Contender) -> dict[str, Any]:
    """The median, over the rounds, of the other's time over ours, and its 95% interval."""
    ratios = [theirs / own for own, theirs in zip(ours.samples, other.samples, strict=True)]
    interval = stats.quantile_test(ratios).confidence_interval(0.95)
    return {
        "seconds": statistics.median(other.samples),
        "ratio": statistics.median(ratios),
        "interval": [float(interval.low), float(interval.high)],
    }
