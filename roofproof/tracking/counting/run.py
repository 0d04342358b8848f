"""Counts a kernel on each shape in turn, and stops at the first on which it is wrong."""

import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

from roofproof.contracts.shapes import NamedShape
from roofproof.harness.running.plan import SubjectRef
from roofproof.harness.workers.isolation import Runner
from roofproof.harness.workers.worker import WorkerDiedError
from roofproof.sanitizer.absent_gpu import H200
from roofproof.spec.errors import BadInputError
from roofproof.tracking.counting.launches import Interpreted, Uncounted, compile_launches, interpret

if TYPE_CHECKING:
    from roofproof.sanitizer.triton_compile import Compiled

_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    # glibc would give each large tensor back to the system, and a fifth of the time goes on that.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**32),
}


class Costs(NamedTuple):
    shapes: list[dict[str, Any]]
    failures: dict[str, str]  # reasons, by shape
    skips: dict[str, str]
    notes: list[str]


def count_shapes(
    kernel: SubjectRef, shapes: Sequence[NamedShape], on_shape: Callable[[str], object] = str
) -> Costs:
    costs = Costs([], {}, {}, [])
    interpreter, compiler = (
        Runner("cpu", silent=True, environment=_ENVIRONMENT | {"TRITON_INTERPRET": on})
        for on in "10"
    )
    with (
        contextlib.closing(interpreter),
        contextlib.closing(compiler),
        ThreadPoolExecutor(1) as pool,
    ):
        compiling = [pool.submit(_ask, compiler, compile_launches, kernel, each) for each in shapes]
        try:
            for shape, compiled in zip(shapes, compiling, strict=True):
                counted = _ask(interpreter, interpret, kernel, shape)
                if isinstance(counted, Interpreted) and (large := _too_large(compiled.result())):
                    counted = _ask(interpreter, interpret, kernel, shape, large)
                if isinstance(counted, Interpreted):
                    costs.notes.extend(note for note in counted.notes if note not in costs.notes)
                    counted = _with_resources(kernel.name, counted, compiled.result())
                if isinstance(counted, dict):
                    costs.shapes.append(counted)
                    on_shape(shape.name)
                elif counted.is_a_failure:
                    return Costs([], {shape.name: counted.reason}, costs.skips, costs.notes)
                else:
                    costs.skips[shape.name] = counted.reason
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            compiler.worker.kill()
    return costs


def _ask(runner: Runner, function: Callable[..., Any], kernel: SubjectRef, *arguments: Any) -> Any:
    try:
        return runner.call(kernel, function, kernel, *arguments)
    except WorkerDiedError as death:
        return Uncounted(str(death), is_a_failure=True)


def _too_large(launches: "list[Compiled] | Uncounted") -> list[str]:
    compiled = [] if isinstance(launches, Uncounted) else launches
    return [config for each in compiled for config in each.passed_over]


def _with_resources(
    name: str, counted: Interpreted, launches: "list[Compiled] | Uncounted"
) -> dict[str, Any] | Uncounted:
    if isinstance(launches, Uncounted):
        return launches
    if (programs := [each.programs for each in launches]) != counted.programs:
        raise BadInputError(
            f"{name} launches {counted.programs} programs in the interpreter and {programs} when "
            "compiled, so its counts would not be a GPU's. Plan by torch.cuda's answers alone"
        )
    resources = {
        figure: max(getattr(each, figure) for each in launches)
        for figure in ("registers", "spill_bytes", "shared_bytes")
    }
    if (shared := resources["shared_bytes"]) > (most := H200.shared_memory_per_block_optin):
        reason = f"{name} needs {shared:,} bytes of shared memory, and an H200 allows {most:,}"
        return Uncounted(reason, is_a_failure=True)
    launched = [*(each.name for each in launches), *counted.figures["launched"]]
    return counted.figures | resources | {"launched": launched}
