"""Times the built-in kernel under launch settings near its defaults.

python -m roofproof.tracking.gpu.sweep cuda > sweep.jsonl

It stops with status 1 if a setting is wrong or faults, or if a shape's default cannot run.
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
from roofproof.sanitizer.gpu.hardware import find_gpu
from roofproof.spec.attention.step import Step, shape_of
from roofproof.tracking.timing.timer import CaptureError, TimedCall

if TYPE_CHECKING:
    from roofproof.impl.attention.plan import Tuning

_ONE_SPLIT = 2**30  # no split can have this many tiles


def neighbours(default: "Tuning", short: bool) -> Iterator["Tuning"]:
    """The likeliest gains come first. A setting that takes more memory has fewer `resident`."""
    yield default
    yield default._replace(launches=2)
    yield default._replace(whole_lines=False)
    for tokens_per_row in (4, 2, 64):
        yield default._replace(tokens_per_row=tokens_per_row)
    for resident in (default.resident // 2, max(1, default.resident // 4), default.resident * 2):
        yield default._replace(resident=resident)
    yield default._replace(launches=2, resident=default.resident // 2)
    yield default._replace(fan_in=8)
    for least_tiles in (1, 4, 8):
        yield default._replace(least_tiles=least_tiles)
    yield default._replace(stages=7, resident=min(default.resident, 7))
    yield default._replace(tile=2 * default.tile, resident=default.resident * 2 // 3)
    if default.warps == 1:
        yield default._replace(tile=128, warps=4, resident=2)
    if short:
        yield default._replace(tile=128, warps=4, resident=1, least_tiles=_ONE_SPLIT)


def distinct_launches(step: Step, short: bool) -> list["Tuning"]:
    """The first of the neighbours that give each launch. A CPU rehearses an H200's."""
    # Triton must be imported after the device is chosen.
    from roofproof.impl.attention.launch import target_of
    from roofproof.impl.attention.plan import Target, default_tuning, merge_tree, plan

    shape = shape_of(step)
    batch, pages = step["page_table"].shape
    target = Target(90, find_gpu("h200").multiprocessors)
    if step["qkv"].is_cuda:
        target = target_of(step["qkv"])
    first: dict[object, Tuning] = {}
    for tuning in neighbours(default_tuning(shape), short):
        planned = plan(shape, batch, pages * shape.page_size, target, tuning)
        tree = merge_tree(planned.splits, tuning.fan_in)
        first.setdefault((planned, tree, tuning.warps, tuning.stages), tuning)
    return list(first.values())


def sweep(case: Case, device: str) -> Iterator[dict[str, Any]]:
    """An entry has `seconds`, or else `error`, with `fatal` if that must fail the sweep."""
    from roofproof.impl.attention.launch import run

    step = step_of_shape(case.shape(), device)
    for number, tuning in enumerate(distinct_launches(step, short=case.layer == "sliding")):
        is_the_default = number == 0
        entry = {"shape": case.name, **tuning._asdict()}
        try:
            timed = TimedCall(functools.partial(run, step, tuning=tuning), device)
            seconds = timed.median_seconds(15 if device == "cuda" else 1)
            StepInputs(step).refresh()  # or a merge that read too early would find the right values
            timed.seconds()
            assert_within_bound(step, timed.output)
        except Exception as error:  # too little shared memory is no fault of a neighbour
            is_fatal = isinstance(error, CaptureError | ViolationError) or lost_device(device)
            yield entry | {"error": describe(error), "fatal": bool(is_fatal or is_the_default)}
        else:
            yield entry | {"seconds": seconds}


def main(device: str) -> None:
    # Batches of 16 come last, as the other two bracket them.
    for case in sorted(challenge_cases(device), key=lambda case: case.batch == 16):
        for result in sweep(case, device):
            print(json.dumps(result), flush=True)
            if result.get("fatal"):
                sys.exit(f"{case.name}: {result['error']}")


if __name__ == "__main__":
    main(prepare_device(*sys.argv[1:]))
