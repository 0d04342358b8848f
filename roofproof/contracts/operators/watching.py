"""One call of an operator under all of the sanitizer's checks, at any size.

A call that is too large to interpret is sampled, as a test is under `sanitize`: its large tensors
are mapped and never filled, and nothing is concluded from values that were left out.
"""

import contextlib
import dataclasses
import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from roofproof.contracts.operators.calls import Call, upstream_for
from roofproof.contracts.operators.nesting import Arguments, Tensors, tensors_of
from roofproof.contracts.operators.subject import Operator
from roofproof.harness.errors import (
    DeclinedError,
    NotApplicableError,
    RaisedError,
    ViolationError,
)
from roofproof.sanitizer.checks.atomics import AtomicsLog
from roofproof.sanitizer.checks.base import Check, TracedAccess
from roofproof.sanitizer.checks.grids import OversizedGrids
from roofproof.sanitizer.checks.spans import Place, UnseenArguments
from roofproof.sanitizer.findings import Finding, SourceLine, running_line
from roofproof.sanitizer.gpu.hardware import find_gpu
from roofproof.sanitizer.tags import Argument
from roofproof.sanitizer.torch_memory import is_out_of_memory
from roofproof.spec.operators.declaration import DeclarationError, Sizes

if TYPE_CHECKING:  # it imports Triton, which listing the laws must not
    from roofproof.sanitizer.session import Session

# Amounts of work, as `sanitizer/budget.py` counts it.
_PER_EXAMPLE = 0.03
_FOR_AN_INPUT = 0.2  # up to which a float is computed, since an index may be drawn from it
_MOST_COMPARED_BYTES = 2**24
_MOST_KEPT = 4096
_UNMAPPABLE = 2**10  # times the GPU's memory, as a guess


@dataclasses.dataclass
class Observation:
    """All that one call showed. Each law of memory safety reads its own part."""

    findings: list[Finding] = dataclasses.field(default_factory=list)
    unwritten: list[str] = dataclasses.field(default_factory=list)  # of what it returned
    changed: list[str] = dataclasses.field(default_factory=list)  # of its undeclared arguments
    integers: Tensors = dataclasses.field(default_factory=dict)  # among its outputs
    unseen: dict[Place, int] = dataclasses.field(default_factory=dict)  # see `checks/spans.py`
    error: Exception | None = None  # that ended it
    launches: int = 0
    work: float = _PER_EXAMPLE
    is_sampled: bool = False
    stopped_because: str | None = None  # if this is set, its later launches did not run
    depends_on_order: bool = False  # its programs may signal to each other
    excess: float = 0.0  # its tensors over the GPU's memory, if they do not fit
    autotune_configs: Sequence[str] = ()


class MisledError(NotApplicableError):
    """The host's Python has used values that sampling left out."""


class _DoesNotFit(BaseException):
    def __init__(self, excess: float) -> None:
        self.excess = excess


# Several laws draw the same examples, and each call shows all that any of them needs.
_kept: dict[tuple[Any, ...], tuple[Observation, object]] = {}


def observed(op: Operator, sizes: Sizes, seed: int, upstream: str, budget: float) -> Observation:
    key = id(op.target), op.settings.gpu, json.dumps(sizes), seed, upstream, budget
    if key not in _kept:
        if len(_kept) >= _MOST_KEPT:
            _kept.clear()
        _kept[key] = observe(op, sizes, seed, upstream, budget), op.target  # which keeps its id
    observation, _ = _kept[key]
    observation.integers.clear()
    op.autotune_configs[:] = observation.autotune_configs
    return observation


def observe(
    op: Operator,
    sizes: Sizes,
    seed: int,
    upstream: str,
    budget: float,
    *,
    checks: Sequence[Check] = (),
    prepare: Callable[[Arguments], None] | None = None,
) -> Observation:
    """`prepare` may change the inputs in place."""
    from roofproof.sanitizer.session import Observed, running_session

    gpu, seen, observation = find_gpu(op.settings.gpu), Observed(), Observation()
    accesses, grids = _Accesses(gpu.memory_bytes), OversizedGrids()
    unseen, atomics = UnseenArguments(), AtomicsLog()
    with running_session(gpu, budget) as session:
        try:
            arguments = _inputs(op, session, sizes, seed, observation)
            accesses.require_to_fit(list(tensors_of(arguments).values()))
            if prepare:
                prepare(arguments)
            with session.observing(seen), op.watched(accesses, grids, unseen, atomics, *checks):
                try:
                    _run(op, session, arguments, upstream, seed, accesses, observation)
                finally:
                    observation.work += session.sampling.budget.spent
        except _DoesNotFit as error:
            observation.excess = error.excess
        except (ViolationError, DeclinedError, NotApplicableError, DeclarationError) as error:
            if isinstance(error.__cause__, _DoesNotFit):
                observation.excess = error.__cause__.excess
            elif is_out_of_memory(error):
                observation.excess = _UNMAPPABLE
            elif isinstance(error, RaisedError) and seen.was_misled:
                observation.error = MisledError(f"only a sample of it ran, and {error}")
            elif isinstance(error, DeclarationError):
                raise
            else:
                observation.error = _without_frames(error)
    observation.findings = [*seen.findings.values(), *grids.findings]
    observation.unseen = unseen.elements
    observation.launches = seen.launches.total()
    observation.is_sampled |= bool(seen.void_because or observation.excess)
    if observation.is_sampled:
        atomics.undo()  # or a counter that the operator keeps would be left half way
    observation.stopped_because = seen.stopped_because
    observation.depends_on_order = accesses.may_signal
    observation.autotune_configs = list(op.autotune_configs)
    return observation


def lowered(op: Operator, sizes: Sizes, excess: float) -> Sizes | None:
    """Halves the largest sizes that are ranges, once for each factor of 2. None if none can be."""
    ranges, smaller = op.declaration.ranges, dict(sizes)
    for _ in range(math.ceil(math.log2(excess))):
        if not (names := [name for name in ranges if smaller[name] != ranges[name][0]]):
            break
        name = max(names, key=lambda each: int(smaller[each]))
        smaller[name] = ranges[name][(ranges[name].index(int(smaller[name])) - 1) // 2]
    return smaller if smaller != sizes else None


def _inputs(
    op: Operator, session: "Session", sizes: Sizes, seed: int, observation: Observation
) -> Arguments:
    from roofproof.sanitizer.session import Observed

    budget, seen = session.sampling.budget, Observed()
    usual, budget.never_skipped = budget.never_skipped, _FOR_AN_INPUT
    unfilled = "`inputs` reads the values of a tensor that is too large to fill"
    try:
        with session.observing(seen):
            arguments = op.inputs(sizes, seed)
            observation.work += budget.spent
    except DeclarationError as error:
        if seen.was_misled and not is_out_of_memory(error):
            raise MisledError(f"{unfilled}, and {error}") from None
        raise
    finally:
        budget.never_skipped = usual
    observation.is_sampled = bool(seen.void_because)
    if seen.stopped_because:  # a float, such as a scale, decides no address
        raise MisledError(unfilled)
    return arguments


def _run(
    op: Operator,
    session: "Session",
    arguments: Arguments,
    upstream: str,
    seed: int,
    accesses: "_Accesses",
    observation: Observation,
) -> None:
    writes = op.declaration.writes
    kept = tensors_of({name: x for name, x in arguments.items() if name not in writes})
    written = [
        each.untyped_storage() for each in tensors_of({k: arguments[k] for k in writes}).values()
    ]
    with _unwatched():
        before = {
            name: _bits(tensor)
            for name, tensor in kept.items()
            if tensor.nbytes <= _MOST_COMPARED_BYTES
            if not any(tensor.untyped_storage() is each for each in written)
        }

    def look_at(results: Tensors, when: str) -> None:
        for name, result in results.items():
            if left_out := session.unwritten_in(result):
                observation.unwritten.append(_left_out(name, *left_out))
        with _unwatched():
            for name, bits in before.items():
                if not np.array_equal(bits, _bits(kept[name])):
                    line = accesses.first_stores.get(kept[name].untyped_storage().data_ptr())
                    what = f"{when} changes {name}, which `writes` does not name"
                    observation.changed.append(f"{line}: {what}" if line else what)

    call = op.forward(arguments)
    look_at(call.outputs, op.name)
    observation.integers = _integers_of(call, session)
    gradients = op.backward(call, upstream_for(call.differentiable, upstream, seed))
    look_at(gradients, "the backward pass")


def _integers_of(call: Call, session: "Session") -> Tensors:
    with _unwatched():
        return {
            name: output.clone()
            for name, output in (call.outputs | call.written).items()
            if output.dtype in (torch.int16, torch.int32, torch.int64)
            if output.nbytes <= _MOST_COMPARED_BYTES and not session.is_void(output)
        }


def _left_out(name: str, elements: Any, store: Finding | None) -> str:
    first = [int(each) for each in np.unravel_index(elements.argmax(), elements.shape)]
    what = f"nothing writes {elements.sum():,} of the {elements.size:,} elements of {name}"
    what += f", such as {first}" if first else ""
    return f"{SourceLine(store.file, store.line)}: {what}" if store else what


@contextlib.contextmanager
def _unwatched() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def _bits(tensor: Tensor) -> Any:
    copy = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
    return np.from_dlpack(copy.reshape(-1).view(torch.uint8))


def _without_frames(error: Exception) -> Exception:
    """They hold the call's tensors."""
    cause: BaseException | None = error
    while cause:
        cause.__traceback__ = None
        cause = cause.__cause__ or cause.__context__
    return error


class _Accesses(Check):
    """Notes where each tensor is first written, and ends a call that no GPU could hold."""

    def __init__(self, most_bytes: int) -> None:
        super().__init__()
        self._most_bytes = most_bytes
        self._of_the_launch: list[Tensor] = []
        self.first_stores: dict[int, SourceLine] = {}  # by where the allocation starts
        self.may_signal = False

    def require_to_fit(self, tensors: Sequence[Tensor]) -> None:
        storages = {id(each): each for each in (tensor.untyped_storage() for tensor in tensors)}
        size = sum(each.nbytes() for each in storages.values())
        if size > self._most_bytes:
            raise _DoesNotFit(size / self._most_bytes)

    @contextlib.contextmanager
    def around_launch(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._of_the_launch.clear()

    def on_argument(self, argument: Argument) -> None:
        self._of_the_launch.append(argument.tensor)
        self.require_to_fit(self._of_the_launch)

    def on_access(self, traced: TracedAccess) -> None:
        access = traced.access
        self.may_signal |= access.is_atomic and not access.adds_floats
        if access.writes and traced.argument and traced.addresses.size:
            start = traced.argument.allocation.start
            if start not in self.first_stores:
                self.first_stores[start] = running_line()
