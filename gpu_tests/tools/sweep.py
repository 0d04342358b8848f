"""Times the built-in kernel under launch settings near its defaults.

python -m roofproof.gpu_tests.tools.sweep cuda > sweep.jsonl
"""

import functools
import json
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from roofproof.compat.devices import prepare_device
from roofproof.gpu_tests.support.cases import Case, cases
from roofproof.gpu_tests.support.timing import Timed
from roofproof.properties.fused_step.steps import assert_within_bound
from roofproof.properties.harness.errors import describe
from roofproof.spec.attention.step import shape_of

if TYPE_CHECKING:
    from roofproof.impl.attention.plan import Tuning

_ONE_LAUNCH = 2**30  # no split can have this many tiles, so there is nothing to merge


def neighbours(default: "Tuning", short: bool) -> Iterator["Tuning"]:
    yield default
    for resident in (default.resident // 2, default.resident * 3 // 2, default.resident * 2):
        yield default._replace(resident=resident)
    for least_tiles in (1, 4, 8):
        yield default._replace(least_tiles=least_tiles)
    yield default._replace(stages=7)
    yield default._replace(tile=2 * default.tile, resident=default.resident * 2 // 3)
    if short:
        yield default._replace(tile=128, warps=4, least_tiles=_ONE_LAUNCH)
    if default.warps == 1:
        yield default._replace(tile=128, warps=4, resident=2)


def sweep(case: Case, device: str) -> Iterator[dict[str, Any]]:
    # Triton must be imported after the device is chosen.
    from roofproof.impl.attention.launch import run
    from roofproof.impl.attention.plan import default_tuning

    step = case.make_step(device)
    for tuning in neighbours(default_tuning(shape_of(step)), short=case.layer == "sliding"):
        entry = {"shape": case.name, **tuning._asdict()}
        try:
            timed = Timed(functools.partial(run, step, tuning=tuning), device)
            seconds = timed.median_seconds(15 if device == "cuda" else 1)
            assert_within_bound(step, timed.output)
        except Exception as error:  # such as too little shared memory
            yield entry | {"error": describe(error)}
        else:
            yield entry | {"seconds": seconds}


if __name__ == "__main__":
    chosen = prepare_device(*sys.argv[1:])
    for each in cases(chosen):
        for result in sweep(each, chosen):
            print(json.dumps(result), flush=True)
