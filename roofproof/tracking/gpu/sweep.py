"""Times the built-in kernel under each of its settings, and under launches near its default.

python -m roofproof.tracking.gpu.sweep cuda > sweep.jsonl

Its status is 1 if any launch is wrong or faults, or if a named setting cannot run.
"""

import functools
import json
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from roofproof.contracts.fused_step import StepInputs, step_of_shape
from roofproof.contracts.fused_step_judging import assert_within_bound
from roofproof.contracts.shapes import Case, challenge_cases
from roofproof.harness.errors import ViolationError, describe
from roofproof.sanitizer.devices import lost_device, prepare_device
from roofproof.tracking.gpu.compiling import compile_on_all_cores, stand_in
from roofproof.tracking.gpu.settings import SETTINGS, Setting
from roofproof.tracking.timing.machine import ceilings
from roofproof.tracking.timing.timer import CaptureError, TimedCall

if TYPE_CHECKING:
    from roofproof.impl.attention.tuning import Tuning

_ROUNDS = {"cuda": 41, "cpu": 1}


def neighbours(default: "Tuning") -> Iterator[dict[str, Any]]:
    """Other ways to cut up the work."""
    for factor in (0.5, 0.75, 1.5, 2):
        yield {"most_splits": max(1, round(factor * default.most_splits))}
    for tile in (default.tile // 2, default.tile * 2):
        yield {"tile": tile}
    yield {"stages": default.stages + 2}
    yield {"prefetched": 0 if default.prefetched else 256}


def settings_to_time(case: Case, device: str) -> dict[str, Setting]:
    """By name. Of those that give the same launches, only the first."""
    # Triton must be imported after the device is chosen.
    from roofproof.impl.attention.launch import planned, tuned

    step = stand_in(case.shape(), device)
    named = {"default": Setting(), **SETTINGS}
    for changes in neighbours(tuned(step)):
        named[", ".join(f"{key}={value}" for key, value in changes.items())] = Setting(**changes)
    first: dict[object, str] = {}
    for name, setting in named.items():
        if device == "cuda" or name != "gluon":
            first.setdefault(planned(step, **setting.changes), name)
    return {name: named[name] for name in first.values()}


def sweep(case: Case, device: str) -> Iterator[dict[str, Any]]:
    """An entry has `seconds`, or else `error`, with `fatal` if that must fail the sweep."""
    step = step_of_shape(case.shape(), device)
    for name, setting in settings_to_time(case, device).items():
        entry = {"shape": case.name, "setting": name}
        try:
            timed = TimedCall(functools.partial(setting, step), device)
            seconds = timed.median_seconds(_ROUNDS[device])
            StepInputs(step).refresh()  # or a merge that read too early would find the right values
            timed.seconds()
            assert_within_bound(step, timed.output)
        except Exception as error:  # too little shared memory is no fault of a neighbour
            is_fatal = isinstance(error, CaptureError | ViolationError) or lost_device(device)
            is_promised = name == "default" or name in SETTINGS
            yield entry | {"error": describe(error), "fatal": bool(is_fatal or is_promised)}
        else:
            yield entry | {"seconds": seconds, "replay_seconds": ceilings(device).replay_seconds}


def main(device: str) -> None:
    cases = challenge_cases(device)
    if device == "cuda":
        compile_on_all_cores(
            (case.shape(), setting.changes)
            for case in cases
            for setting in settings_to_time(case, device).values()
        )
    failures = []
    for result in (result for case in cases for result in sweep(case, device)):
        print(json.dumps(result), flush=True)
        if result.get("fatal"):
            failures.append(f"{result['shape']}, {result['setting']}: {result['error']}")
            if lost_device(device):
                break
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main(prepare_device(*sys.argv[1:]))
