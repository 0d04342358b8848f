"""From what the sanitizer saw of an operator's call to a law's verdict."""

import functools
from collections.abc import Callable, Iterable

from roofproof.contracts.operators.subject import Operator
from roofproof.contracts.operators.watching import (
    MisledError,
    Observation,
    lowered,
    observe,
    observed,
)
from roofproof.harness.errors import (
    LimitError,
    NotApplicableError,
    OutOfReachError,
    RaisedError,
    UnsupportedError,
    ViolationError,
)
from roofproof.properties.kernels.safety import NO_TRITON, Run, leave_the_gpu
from roofproof.sanitizer.checks.spans import SpanningOffsets
from roofproof.sanitizer.findings import FindingKind
from roofproof.spec.operators.declaration import Sizes, described

STRAYS: tuple[FindingKind, ...] = ("wild write", "wild read", "outside the view")
# Work, as `sanitizer/budget.py` counts it. With this little, only the edges of a large launch run.
FOR_A_SAMPLE = 0.1
_FOR_A_SMALL_CALL, _FEW = 10, 5


def plain_call(op: Operator, sizes: Sizes, seed: int, upstream: str) -> Run:
    def run() -> object:
        with op.surroundings(op.settings):
            return tuple(op.results(op.inputs(sizes, seed), upstream, seed).values())

    return run


def require_the_interpreter(op: Operator, seed: int) -> None:
    """On a GPU, the smallest call shows whether there is a Triton kernel to be moved."""
    if op.settings.device == "cuda":
        declaration = op.declaration
        smallest: Sizes = {name: each[:3][-1] for name, each in declaration.ranges.items()} | {
            name: next(iter(each)) for name, each in declaration.choices.items()
        }
        leave_the_gpu(op, plain_call(op, smallest, seed, "dense"))


def watched_call(op: Operator, sizes: Sizes, seed: int, upstream: str) -> Observation:
    """For a law that searches the sizes."""
    require_the_interpreter(op, seed)
    seen = observed(op, sizes, seed, upstream, op.allowance_for(sizes))
    if seen.launches or seen.excess or not seen.error:
        op.record(sizes, seen.work, ran_in_full=not seen.is_sampled)
    return seen


def largest_call(
    op: Operator, sizes: Sizes, seed: int, watch: Callable[[Sizes], Observation] | None = None
) -> tuple[Observation, str]:
    """At these sizes, or at the largest below them that can be had. The text then says so."""
    require_the_interpreter(op, seed)
    watch = watch or functools.partial(
        observed, op, seed=seed, upstream="dense", budget=FOR_A_SAMPLE
    )
    fitting: Sizes | None = sizes
    why = "more would not fit the GPU's memory"
    while fitting is not None:
        seen = watch(fitting)
        if type(seen.error) is NotApplicableError:
            why = "`inputs` rules out more"
        elif not seen.excess:
            op.record(sizes, seen.work, ran_in_full=not seen.is_sampled)
            _say_what_was_left_out(op, seen)
            return seen, "" if fitting == sizes else f", at {described(fitting)}, since {why}"
        fitting = lowered(op, fitting, seen.excess or 2)
    if seen.error:
        raise _copy_of(seen.error)
    raise LimitError(f"the tensors of {op.name} do not fit the GPU's memory at {described(sizes)}")


def _say_what_was_left_out(op: Operator, seen: Observation) -> None:
    if isinstance(seen.error, MisledError) and not of_kinds(seen, *STRAYS, "wrapped offset"):
        raise UnsupportedError("production size", f"at the largest sizes, {seen.error}")
    if seen.stopped_because:
        op.note(
            f"At the largest sizes of {op.name}, no launch ran after {seen.stopped_because}. "
            "The later ones' offsets were judged from a small call, and their grids were not."
        )


def foretold_wraps(op: Operator, sizes: Sizes, seed: int, seen: Observation) -> list[str]:
    """In the large tensors that the sample was not seen to access."""
    if not seen.unseen:
        return []
    small, spanning = dict(sizes), SpanningOffsets()
    for name, values in op.declaration.ranges.items():
        small[name] = min(int(sizes[name]), values[:_FEW][-1])
    observe(op, small, seed, "dense", _FOR_A_SMALL_CALL, checks=[spanning])
    return [str(each) for each in spanning.wraps_in(seen.unseen)]


def of_kinds(seen: Observation, *kinds: FindingKind) -> list[str]:
    """In the order of the kinds."""
    return [str(each) for kind in kinds for each in seen.findings if each.kind == kind]


def assert_none(
    op: Operator, seen: Observation, faults: Iterable[str], *, needs_triton: bool = True
) -> None:
    """A finding comes before an error, since it is the cause and names the line."""
    for fault in faults:
        raise ViolationError(fault)
    if isinstance(seen.error, RaisedError) and op.settings.has_a_real_gpu:
        # The other laws show whether it raises on the GPU too.
        raise UnsupportedError("code that needs a GPU", f"on a CPU, {seen.error}")
    if seen.error:
        raise _copy_of(seen.error)
    if seen.excess:
        raise OutOfReachError("its tensors do not fit the GPU's memory")
    if needs_triton and not seen.launches:
        raise OutOfReachError(NO_TRITON)


def _copy_of(error: Exception) -> Exception:
    """Several laws raise it, and each adds its notes."""
    twin = type(error).__new__(type(error), *error.args)
    vars(twin).update(vars(error))
    return twin
