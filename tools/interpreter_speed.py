"""Prints how much faster vLLM's unified kernel is interpreted as the laws run it, bounds watched.

The baseline has only the mends that this kernel needs to be right, and two that skip repeated work.
"""

import contextlib
import statistics
import sys
import time
from collections.abc import Callable

from roofproof.compat.patch import applied
from roofproof.properties.strategies.problems import paged, random_contents
from roofproof.properties.strategies.ragged import Workload
from roofproof.sanitizer.devices import prepare_device
from roofproof.sanitizer.gpu.hardware import find_gpu
from roofproof.sanitizer.gpu.simulation import simulated_gpu
from roofproof.sanitizer.tracer import checking
from roofproof.spec.attention.problem import as_bits

WORKLOADS = (
    Workload([1, 8, 37], [300, 90, 100], 2, 4, window=64, softcap=5.0),
    Workload([1, 1], [700, 40], 2, 8, 128, 128, cache="e4m3", k_scale=0.5, v_scale=0.25),
)


def main() -> None:
    prepare_device("cpu")
    with simulated_gpu(find_gpu()):
        from vllm_attention import unified

    from roofproof.sanitizer.interpreter import language, numbers, speed
    from roofproof.sanitizer.interpreter.patched import patched_interpreter

    problems = [paged(random_contents(each), "zero") for each in WORKLOADS]

    def timed(*contexts: Callable[[], contextlib.AbstractContextManager[None]]) -> float:
        with contextlib.ExitStack() as stack:
            stack.enter_context(simulated_gpu(find_gpu()))
            for context in contexts:
                stack.enter_context(context())
            started = time.process_time()
            options = ({k: v for k, v in p._asdict().items() if v is not None} for p in problems)
            outputs = [unified(*[o.pop(name) for name in [*o][:6]], **o) for o in options]
            seconds = time.process_time() - started
        results.add(b"".join(as_bits(each).numpy().tobytes() for each in outputs))
        return seconds

    def baseline() -> contextlib.AbstractContextManager[None]:
        return applied(
            numbers.float_conversion,
            numbers.bf16_arithmetic,
            language.run_time_loop_bounds,
            speed.no_unreported_overflow_checks,
            speed.language_patched_once_per_launch,
        )

    results = set[bytes]()
    ratios = [timed(baseline) / timed(patched_interpreter, checking) for _ in range(7)]
    if len(results) > 1:
        sys.exit("The two interpreters give different bits, so their times mean nothing.")
    print(statistics.median(ratios))


if __name__ == "__main__":
    main()
