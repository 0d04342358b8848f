"""Runs the torch operations around a test's launches, within its budget.

A test that is sized for a GPU has inputs and a reference that are as much too large as its
launches. So an operation that does not fit the budget is skipped, and gives zeros. They are void,
as is a sampled launch's output, and so is whatever torch computes from them.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from roofproof.sanitizer import budget as costs
from roofproof.sanitizer.empties import EmptyAllocations
from roofproof.sanitizer.garbage import Run
from roofproof.sanitizer.gpu.narrow_floats import (
    adds_narrow_floats,
    computed_in_fp32,
    may_add_narrow_floats,
)
from roofproof.sanitizer.host_reads import noticed_conversions
from roofproof.sanitizer.host_work import work_of
from roofproof.sanitizer.sampling import Sampling
from roofproof.sanitizer.torch_memory import (
    HostWatcher,
    is_a_view,
    is_an_empty,
    overwrites,
    tensors_in,
    tensors_read_by,
    unfilled_results,
    written_by,
    zeros_like_meta,
)
from roofproof.sanitizer.void_answers import (
    ASKED_WITHIN_TORCH,
    QUESTIONS,
    hoped_for,
    note_a_void_read,
)
from roofproof.sanitizer.void_storages import USES_AN_EARLIER_SAMPLE, VoidStorages

_aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_META_REFUSALS = (RuntimeError, IndexError, AssertionError, ValueError)
# These make a tensor from a list or from numpy, and from a file.
_FROM_THE_HOSTS_DATA = (_aten.lift_fresh.default, _aten.set_.source_Storage_storage_offset)
# Amounts of work, as `Budget` counts it.
_OVERDRAFT = 1.0  # so that a test that has run in full can still compare its results
_LARGE_EMPTY = 1e-2  # is mapped, at the price that it cannot be resized
_LARGE_ZEROS = 0.2  # likewise
_MOST_FOR_INDICES = 0.5  # integers are computed if at all possible, since addresses depend on them


class _Traits(NamedTuple):
    """Of an operation. They are looked up once, since a test's reference may run a million."""

    is_composite: bool  # such an operation reaches a mode only in inference mode
    is_a_view: bool
    is_an_empty: bool
    gives_zeros: bool
    adds_in_fp32: bool
    overwrites: bool
    is_a_question: bool
    sizes_depend_on_values: bool


@functools.cache
def _traits_of(op: Any) -> _Traits | None:
    """None for an operation that is not torch's own."""
    if getattr(op, "namespace", None) != "aten" or not torch._C._dispatch_has_kernel(op.name()):
        return None
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    name = op.overloadpacket.__name__
    return _Traits(
        is_composite=has_kernel(_COMPOSITE) and not has_kernel(torch._C.DispatchKey.CPU),
        is_a_view=is_a_view(op) and op is not _aten.resize_.default,
        is_an_empty=is_an_empty(op),
        gives_zeros=name in ("zeros", "zeros_like", "new_zeros"),
        adds_in_fp32=may_add_narrow_floats(op),
        overwrites=overwrites(op),
        is_a_question=op in QUESTIONS,
        sizes_depend_on_values=torch.Tag.dynamic_output_shape in op.tags,
    )


class HostOperations(HostWatcher):
    supports_higher_order_operators = True  # such as flex attention

    def __init__(
        self,
        sampling: Sampling,
        void: VoidStorages,
        empties: EmptyAllocations,
        on_work: Callable[[], None],
        on_read: Callable[[list[torch.Tensor]], None],
    ) -> None:
        """`on_read` is given the tensors that decide a number or a truth for the test's Python."""
        super().__init__()
        self._sampling = sampling
        self._void = void
        self._empties = empties
        self._on_work = on_work
        self._on_read = on_read

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with noticed_conversions(self._sampling, self._void, self._empties), self:
            yield

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if types and any(map(_dispatches_for_itself, types)):
            return NotImplemented  # the subclass runs it, through operations that come back here
        traits = _traits_of(op)
        with torch._C.DisableTorchFunction():
            if traits and traits.is_composite:
                with self:
                    return op._op_dk(_COMPOSITE, *args, **kwargs)
            if traits and traits.is_a_view:
                self._sampling.budget.spent += costs.PER_TORCH_VIEW
                result = op._op(*args, **kwargs)
                if self._sampling.has_given_void_arrays and op in _FROM_THE_HOSTS_DATA:
                    self._make_void([result])
                return result
            tensors = tensors_in([*args, *kwargs.values()])
            if traits is None:  # a collective, for one, does not declare what it writes
                for tensor in tensors:
                    self._empties.forget(tensor)
            if not (traits and _are_plain(tensors, kwargs)):
                return self._passed_on(op, args, kwargs, tensors)
            if traits.is_an_empty:
                result = self._zeroed(op, args, kwargs, tensors)
                self._empties.add(result)
                return result
            self._on_work()
            if traits.gives_zeros and self._is_too_large_to_fill(op, args, kwargs, tensors):
                return unfilled_results(op, args, kwargs, zeros_like_meta)
            return self._computed(op, traits, args, kwargs, tensors)

    def _is_too_large_to_fill(
        self, op: Any, args: Any, kwargs: Any, tensors: list[torch.Tensor]
    ) -> bool:
        affordable = min(_LARGE_ZEROS, self._sampling.budget.left)
        return _is_large(op, args, kwargs, tensors) and work_of(op)(args, tensors) > affordable

    def _passed_on(self, op: Any, args: Any, kwargs: Any, tensors: list[torch.Tensor]) -> Any:
        result = op(*args, **kwargs)
        if any(map(self._void.has_any_in, tensors)):
            self._make_void([result])
        return result

    def _zeroed(self, op: Any, args: Any, kwargs: Any, tensors: list[torch.Tensor]) -> Any:
        """Recycled memory would make a run depend on what ran before it."""
        if _is_large(op, args, kwargs, tensors):
            return unfilled_results(op, args, kwargs, zeros_like_meta)
        result = op(*args, **kwargs)
        result.untyped_storage().fill_(0)
        return result

    def _computed(
        self, op: Any, traits: _Traits, args: Any, kwargs: Any, tensors: list[torch.Tensor]
    ) -> Any:
        budget = self._sampling.budget
        is_void = bool(self._void) and any(
            map(self._void.has_any_in, tensors_read_by(op, args, kwargs))
        )
        if is_void:
            budget.void(USES_AN_EARLIER_SAMPLE)
            answer = hoped_for(op, args[0], self._sampling) if traits.is_a_question else None
            if answer is not None:
                return answer
            if traits.sizes_depend_on_values:
                self._sampling.has_misled_the_host = True
                if any(map(self._void.has_any_in, _deciding_the_size(op, args, kwargs))):
                    note_a_void_read(self._sampling, is_an_integer=True)  # the result's size

        work = work_of(op)(args, tensors)
        is_widened = traits.adds_in_fp32 and adds_narrow_floats(op, args)
        if is_widened:
            work += costs.PER_WIDENED_ELEMENT * sum(each.numel() for each in tensors)
        if work > budget.never_skipped and not budget.allows(work, overdraft=_OVERDRAFT):
            result = self._skipped(op, args, kwargs, tensors, work, is_void)
            if result is not None:
                budget.void(f"torch's {op.overloadpacket.__name__} did not fit the budget")
                budget.spent += 4 * costs.PER_TORCH_OPERATION
                self._make_void([result, written_by(op, args, kwargs)])
                return result

        def run(args: Any, kwargs: dict[str, Any]) -> Any:
            budget.spent += work
            return computed_in_fp32(op, args, kwargs) if is_widened else op._op(*args, **kwargs)

        if is_void:
            return self._from_void_operands(op, args, kwargs, run)
        if traits.is_a_question and op not in ASKED_WITHIN_TORCH:
            self._on_read(tensors)
            return run(args, kwargs)
        result = self._empties.following(op, args, kwargs, run)
        if traits.overwrites:
            self._void.mend(args[0])
        return result

    def _from_void_operands(self, op: Any, args: Any, kwargs: Any, run: Run) -> Any:
        try:
            result = run(args, kwargs)
        except (RuntimeError, IndexError):
            # If it would have run on the meta device, its arguments' values are the cause.
            with contextlib.suppress(*_META_REFUSALS):
                unfilled_results(op, args, kwargs, zeros_like_meta)
                self._sampling.has_misled_the_host = True
            raise
        self._make_void([result, written_by(op, args, kwargs)])
        return result

    def _skipped(
        self,
        op: Any,
        args: Any,
        kwargs: Any,
        inputs: list[torch.Tensor],
        work: float,
        is_void: bool,
    ) -> Any:
        """Its results, or None if it must run after all."""
        try:
            result = unfilled_results(op, args, kwargs, zeros_like_meta)
        except _META_REFUSALS:
            return None
        has_floats = any(each.is_floating_point() for each in tensors_in([inputs, result]))
        return result if has_floats or is_void or work > _MOST_FOR_INDICES else None

    def _make_void(self, values: Sequence[Any]) -> None:
        for tensor in filter(torch._C._has_storage, tensors_in(values)):
            self._void.add(tensor.untyped_storage())


def _dispatches_for_itself(subclass: Any) -> bool:
    return subclass.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _deciding_the_size(op: Any, args: Any, kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The operands on whose values the size of an operation's result depends."""
    if op.overloadpacket in (_aten.index, _aten.masked_select):
        return [each for each in tensors_in(args[1:]) if each.dtype in (torch.bool, torch.uint8)]
    is_given = "output_size" in kwargs  # to `repeat_interleave`
    return [] if is_given else tensors_in(args[:1])


def _is_large(op: Any, args: Any, kwargs: Any, tensors: list[torch.Tensor]) -> bool:
    return work_of(op)(args, tensors) > _LARGE_EMPTY and "out" not in kwargs


def _are_plain(tensors: list[torch.Tensor], kwargs: dict[str, Any]) -> bool:
    """Dense and in the CPU's memory, as the result will be."""
    device, layout = kwargs.get("device"), kwargs.get("layout")
    is_asked_for = (device is None or device.type == "cpu") and layout in (None, torch.strided)
    return is_asked_for and all(each.is_cpu and each.layout is torch.strided for each in tensors)
