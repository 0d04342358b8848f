"""Counts a kernel on each shape in turn, and stops at the first on which it is wrong."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

from roofproof.contracts.kernel import KernelShape
from roofproof.harness.running.trials import SubjectRef
from roofproof.harness.workers.runner import Runner
from roofproof.harness.workers.worker import KEEPING_FREED_MEMORY, WorkerDiedError
from roofproof.sanitizer.gpu.hardware import find_gpu
from roofproof.spec.errors import BadInputError
from roofproof.tracking.counting.breakdown import RESOURCES, by_launch, by_line
from roofproof.tracking.counting.launches import (
    Interpreted,
    LeftOut,
    Uncounted,
    compile_launches,
    interpret,
)
from roofproof.tracking.counting.sources import LineCount, by_text

if TYPE_CHECKING:
    from roofproof.sanitizer.triton_compile import Compiled

_ENVIRONMENT = {"OMP_NUM_THREADS": "1", **KEEPING_FREED_MEMORY}


class Costs(NamedTuple):
    shapes: list[dict[str, Any]]
    failures: dict[str, str]  # reasons, by shape
    skips: dict[str, str]
    notes: list[str]
    lines: dict[str, list[LineCount]]  # by shape


class _Counted(NamedTuple):
    figures: dict[str, Any]
    lines: list[LineCount]
    notes: list[str]


def count_shapes(
    kernel: SubjectRef, shapes: Sequence[KernelShape], on_shape: Callable[[str], object] = str
) -> Costs:
    """One worker compiles all the shapes ahead, while another interprets them."""
    costs = Costs([], {}, {}, [], {})
    with workers() as (interpreter, compiler), _compiling(compiler, kernel, shapes) as compiling:
        for shape, compiled in zip(shapes, compiling, strict=True):
            counted = _count_shape(interpreter, kernel, shape, compiled)
            if isinstance(counted, _Counted):
                costs.shapes.append(counted.figures)
                costs.lines[shape.name] = counted.lines
                costs.notes.extend(note for note in counted.notes if note not in costs.notes)
                on_shape(shape.name)
            elif counted.is_a_failure:
                return Costs([], {shape.name: counted.reason}, costs.skips, costs.notes, {})
            else:
                costs.skips[shape.name] = counted.reason
    return costs


@contextlib.contextmanager
def workers() -> Iterator[tuple[Runner, Runner]]:
    """One to interpret and one to compile, since Triton does only one of those in a process."""
    interpreter = Runner("cpu", silent=True, environment=_ENVIRONMENT | {"TRITON_INTERPRET": "1"})
    compiler = Runner("cpu", silent=True, environment=_ENVIRONMENT | {"TRITON_INTERPRET": "0"})
    with contextlib.closing(interpreter), contextlib.closing(compiler):
        yield interpreter, compiler


@contextlib.contextmanager
def _compiling(
    compiler: Runner, kernel: SubjectRef, shapes: Sequence[KernelShape]
) -> Iterator[list[Future[Any]]]:
    with ThreadPoolExecutor(1) as thread:
        futures = [thread.submit(_ask, compiler, compile_launches, kernel, each) for each in shapes]
        try:
            yield futures
        finally:
            thread.shutdown(wait=False, cancel_futures=True)
            if not all(each.done() for each in futures):
                compiler.worker.kill()


def _count_shape(
    interpreter: Runner, kernel: SubjectRef, shape: KernelShape, compiled: Future[Any]
) -> _Counted | Uncounted:
    """It does not wait for the compiler, but counts again if that has left something out."""
    early = compiled.result() if compiled.done() else []
    known = LeftOut.of([] if isinstance(early, Uncounted) else early)
    counted: Interpreted | Uncounted = _ask(interpreter, interpret, kernel, shape, known)
    if isinstance(counted, Uncounted):
        return counted
    launches: list[Compiled] | Uncounted = compiled.result()
    if isinstance(launches, Uncounted):
        return launches
    if (left_out := LeftOut.of(launches)) != known:
        counted = _ask(interpreter, interpret, kernel, shape, left_out)
        if isinstance(counted, Uncounted):
            return counted
    return _with_resources(kernel, counted, launches)


def _ask(runner: Runner, function: Callable[..., Any], kernel: SubjectRef, *arguments: Any) -> Any:
    try:
        return runner.call(kernel, function, kernel, *arguments)
    except WorkerDiedError as death:
        return Uncounted(str(death), is_a_failure=True)


def _with_resources(
    kernel: SubjectRef, counted: Interpreted, launches: "list[Compiled]"
) -> _Counted | Uncounted:
    name, gpu = kernel.name, find_gpu(kernel.settings.gpu)
    interpreted = [each.programs for each in counted.triton]
    if (programs := [each.programs for each in launches]) != interpreted:
        raise BadInputError(
            f"{name} launches {interpreted} programs in the interpreter and {programs} when "
            "compiled, so its counts would not be a GPU's. Plan by torch.cuda's answers alone"
        )
    resources = {figure: max(getattr(each, figure) for each in launches) for figure in RESOURCES}
    if (shared := resources["shared_bytes"]) > (most := gpu.most_shared_bytes):
        allows = f"the {gpu.name.upper()} allows {most:,}"
        reason = f"{name} needs {shared:,} bytes of shared memory, and {allows}"
        return Uncounted(reason, is_a_failure=True)
    lines = by_line(counted, launches)
    details = {
        "launched": [each.name for each in launches] + [each.name for each in counted.torch],
        "by_launch": [each._asdict() for each in by_launch(counted, launches, gpu)],
        "by_line": by_text(lines),
    }
    return _Counted(counted.figures | resources | details, lines, counted.notes)
