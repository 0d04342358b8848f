"""Passes each value's marks on to whatever is computed from it, and counts that work.

`is_void` holds for a whole block. `unwritten` is kept for each element, since a kernel may load a
whole tile and then discard the part that nothing wrote.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from roofproof.compat.patch import patch
from roofproof.sanitizer import budget, watcher
from roofproof.sanitizer.interpreter import offsets
from roofproof.sanitizer.interpreter.launch import changing_tensor_methods
from roofproof.sanitizer.marks import INDEX, NO_MARKS, VOID, Marks, Unwritten, mark, marks_of
from roofproof.sanitizer.watcher import Mask

_Builder, _Handle = interpreter.InterpreterBuilder, interpreter.TensorHandle
_Follower = Callable[[Any, Any, tuple[Any, ...], Any], None]  # builder, operation, its arguments
_REPEATING = ("create_splat", "create_broadcast")
_REARRANGING = ("create_expand_dims", "create_reshape", "create_trans", "create_unsplat")
_REARRANGING_SEVERAL = ("create_cat", "create_join", "create_split")
# These load or store through `create_masked_load` and `create_masked_store`.
_INDIRECT = ("create_load", "create_store", "create_tensor_pointer_", "create_descriptor_")


@patch("triton")
def followed_marks() -> Iterator[Any]:
    """The interpreter does not say where a value came from, or how much it has computed."""
    for name in dir(_Builder):
        if name.startswith("create_") and not name.startswith(_INDIRECT):
            yield mock.patch.object(_Builder, name, _followed(name, getattr(_Builder, name)))
    for operations in (interpreter.ReduceOps, interpreter.ScanOps):
        yield mock.patch.object(operations, "apply_impl", _along_an_axis(operations.apply_impl))
    for name in ("BlockPointerHandle", "TensorDescHandle"):
        if block := getattr(interpreter, name, None):  # Triton 3.8 has only the second
            followed = _from_a_block_pointer(block.materialize_pointers)
            yield mock.patch.object(block, "materialize_pointers", followed)
    yield changing_tensor_methods(_follow_tensor_methods)


def _followed(name: str, operation: Any) -> Callable[..., Any]:
    follow = _follower_of(name)
    starts_marks = follow in (_follow_a_load, _follow_a_read, _follow_a_program_id)
    is_always_followed = starts_marks or name == "create_mul"
    is_a_product = name.startswith("create_dot")

    def followed(builder: Any, *arguments: Any, **named: Any) -> Any:
        try:
            result = operation(builder, *arguments, **named)
        except (AssertionError, IndexError):
            if any(marks_of(each).is_void for each in _handles_in(arguments)):
                watcher.current.get().branches_on(VOID)
            raise
        work = budget.PER_OPERATION
        if type(result) is _Handle:
            work += result.data.size * budget.PER_ELEMENT
            if is_a_product:
                work += 4 * result.data.size * arguments[0].data.shape[-1] * budget.PER_FLOP
        watcher.current.get().works(work)
        if result is not None and (is_always_followed or _any_is_marked(arguments)):
            follow(builder, operation, arguments, result)
        return result

    return followed


def _any_is_marked(arguments: Sequence[Any]) -> bool:
    for each in arguments:
        if type(each) is list:
            if _any_is_marked(each):
                return True
        elif getattr(each, "attr", None):
            return True
    return False


def _follower_of(name: str) -> _Follower:
    if name == "create_get_program_id":
        return _follow_a_program_id
    if name == "create_masked_load":
        return _follow_a_load
    if name.startswith("create_atomic_"):
        return _follow_a_read
    if name in _REPEATING:
        return _follow_a_repetition
    if name in _REARRANGING + _REARRANGING_SEVERAL:
        return _follow_a_rearrangement
    if name == "create_inline_asm":
        return _follow_assembly
    if name in ("create_make_block_ptr", "create_advance", "create_make_tensor_descriptor"):
        return _follow_a_block_pointer
    return _following_arithmetic(name)


def _handles_in(arguments: Sequence[Any]) -> list[Any]:
    handles = []
    for each in arguments:
        if type(each) is _Handle:
            handles.append(each)
        elif type(each) is list:
            handles.extend(_handles_in(each))
    return handles


def _is_an_integer(handle: Any) -> bool:
    """Or a pointer. bf16 and FP8 are kept as integers too, but as narrow ones."""
    dtype = handle.data.dtype
    return bool(dtype.kind == "i" or (dtype.kind == "u" and dtype.itemsize >= 4))


def _follow_a_program_id(builder: Any, operation: Any, arguments: Any, result: Any) -> None:
    mark(result, INDEX)


def _follow_a_read(builder: Any, operation: Any, arguments: Any, result: Any) -> None:
    marks = watcher.current.get().marks_of_the_last_read()
    if _is_an_integer(result):
        marks = marks._replace(step=1)
    if marks is not NO_MARKS:
        mark(result, marks)


def _follow_a_load(builder: Any, operation: Any, arguments: Any, result: Any) -> None:
    """Each element that is masked takes the marks of `other`."""
    _follow_a_read(builder, operation, arguments, result)
    _, mask, other, *_ = arguments
    own, others = marks_of(result), marks_of(other)
    if not (others.is_void or others.unwritten):
        return
    is_masked = ~np.asarray(getattr(mask, "data", mask), bool)
    unwritten = _first_unwritten([own, others])
    if unwritten:
        unwritten = _if_any(_unwritten_in(result) | (_unwritten_in(other) & is_masked), unwritten)
    is_void = own.is_void or (others.is_void and bool(is_masked.any()))
    mark(result, own._replace(is_void=is_void, unwritten=unwritten))


def _follow_a_repetition(builder: Any, operation: Any, arguments: Any, result: Any) -> None:
    """The values of a term stay as they are, since numpy will broadcast them."""
    marks = marks_of(_handles_in(arguments)[0])
    if marks.unwritten:
        elements = np.broadcast_to(marks.unwritten.elements, result.data.shape)
        marks = marks._replace(unwritten=marks.unwritten._replace(elements=elements))
    mark(result, marks)


def _follow_a_rearrangement(builder: Any, operation: Any, arguments: Any, result: Any) -> None:
    """The same operation moves the marks, so that each stays with its element."""
    handles = _handles_in(arguments)
    given = [marks_of(each) for each in handles]
    results = result if isinstance(result, tuple) else (result,)

    def moved(*arrays: Any) -> list[Any]:
        stand_ins = (_Handle(array, tl.int64) for array in arrays)
        outcome = operation(
            builder, *(next(stand_ins) if type(a) is _Handle else a for a in arguments)
        )
        return [each.data for each in (outcome if isinstance(outcome, tuple) else (outcome,))]

    marks = Marks(any(each.is_void for each in given), None, max(each.step for each in given))
    if len(handles) == len(results) == 1 and given[0].terms:
        shape = handles[0].data.shape
        terms = (
            term
            if term.values.size == 1
            else term._replace(values=moved(np.broadcast_to(term.values, shape))[0])
            for term in given[0].terms
        )
        marks = marks._replace(terms=tuple(terms))
    if unwritten := _first_unwritten(given):
        for each, elements in zip(results, moved(*map(_unwritten_in, handles)), strict=True):
            mark(each, marks._replace(unwritten=_if_any(elements, unwritten)))
    else:
        for each in results:
            mark(each, marks)


def _following_arithmetic(name: str) -> _Follower:
    offset_of = offsets.RULES.get(name, offsets.other_index)

    def follow(builder: Any, operation: Any, arguments: Any, result: Any) -> None:
        if type(result) is not _Handle:
            return
        operands = _handles_in(arguments)
        given = [marks_of(each) for each in operands]
        is_void, unwritten = False, None
        for each in given:
            is_void = is_void or each.is_void
            unwritten = unwritten or each.unwritten
        if unwritten:
            is_a_choice = name == "create_select" and not given[0].unwritten
            source = _first_unwritten(given) if is_a_choice else None
            source = source or unwritten._replace(copied_from=None)
            unwritten = _if_any(_unwritten_results(name, operands, result), source)
        step, terms = offset_of(result, operands, given) if _is_an_integer(result) else (0, ())
        if is_void or unwritten or step or terms:
            result.attr["marks"] = Marks(is_void, unwritten, step, terms)

    return follow


def _unwritten_results(name: str, operands: Sequence[Any], result: Any) -> Mask:
    shape, unwritten = result.data.shape, [_unwritten_in(each) for each in operands]
    elements: Any
    if name == "create_select":
        elements = unwritten[0] | np.where(operands[0].data, unwritten[1], unwritten[2])
    elif name == "create_dot":
        rows, columns = unwritten[0].any(-1, keepdims=True), unwritten[1].any(-2, keepdims=True)
        elements = rows | columns | unwritten[2]
    elif name == "create_gather":
        axis = next((n for n, size in enumerate(shape) if size != unwritten[0].shape[n]), None)
        elements = unwritten[0].any(axis, keepdims=True) | unwritten[1]
    elif name == "create_histogram":
        is_counted = operands[1].data if len(operands) > 1 else True
        elements = (unwritten[0] & is_counted).any() | np.any(unwritten[1:])
    elif all(each.shape == shape for each in unwritten) and name != "create_dot_scaled":
        elements = np.logical_or.reduce(unwritten)
    else:
        elements = np.True_
    # An integer 0 decides a product alone. A float's does not, since the garbage may be a NaN.
    if name in ("create_and", "create_mul") or (name == "create_or" and result.data.dtype == bool):
        for operand, own in zip(operands, unwritten, strict=True):
            elements = elements & (own | (operand.data != (name == "create_or")))
    return np.broadcast_to(elements, shape)


def _follow_assembly(builder: Any, operation: Any, arguments: Any, result: Any) -> None:
    _, _, operands, types, *_ = arguments
    follow = _following_arithmetic("create_inline_asm")
    for number in range(len(types)):
        follow(builder, operation, (operands,), result.get_result(number))


def _follow_a_block_pointer(builder: Any, operation: Any, arguments: Any, result: Any) -> None:
    """Its offsets are copies with no marks, so the pointer itself keeps theirs."""
    base, *others = arguments
    marks = marks_of(base)
    if any(marks_of(each).is_void for each in _handles_in(others)):
        marks = marks._replace(is_void=True)
    if hasattr(result, "offsets"):
        moves = others[0] if len(others) == 1 else others[2]  # `advance`, or `make_block_ptr`
        for offset, stride in zip(moves, result.strides, strict=True):
            own, elements = marks_of(offset), abs(int(stride.data.item()))
            step, terms = offsets.offset_from(result.base, marks, own, elements)
            marks = marks._replace(step=step, terms=terms)
    mark(result, marks)


def _from_a_block_pointer(materialize: Any) -> Callable[..., Any]:
    def followed(block: Any, *arguments: Any, **named: Any) -> Any:
        pointers, mask = materialize(block, *arguments, **named)
        marks = marks_of(block)
        if any(marks_of(each).is_void for each in _handles_in(arguments)):
            marks = marks._replace(is_void=True)
        mark(pointers, marks)
        return pointers, mask

    return followed


def _along_an_axis(apply: Any) -> Callable[..., Any]:
    """A reduction or a scan. Its combining function runs on blocks that have no marks."""

    def followed(operation: Any, blocks: Any, *rest: Any, **named: Any) -> Any:
        handles = [each.handle for each in blocks]
        given = [marks_of(each) for each in handles]
        bare = tuple(tl.tensor(_Handle(b.handle.data, b.handle.dtype), b.type) for b in blocks)
        results = apply(operation, bare, *rest, **named)
        work = 4 * budget.PER_OPERATION + 2 * handles[0].data.size * budget.PER_ELEMENT
        watcher.current.get().works(work)
        is_void, unwritten = any(each.is_void for each in given), _first_unwritten(given)
        for result in results if isinstance(results, list | tuple) else [results]:
            marks = Marks(is_void, step=int(_is_an_integer(result.handle)))
            if unwritten:
                elements = np.logical_or.reduce([_unwritten_in(each) for each in handles])
                elements = _spread(operation, elements).reshape(result.handle.data.shape)
                marks = marks._replace(unwritten=Unwritten(elements, unwritten.read))
            if marks != NO_MARKS:
                mark(result.handle, marks)
        return results

    return followed


def _spread(operation: Any, elements: Mask) -> Any:
    if isinstance(operation, interpreter.ReduceOps):
        return elements.any(operation.axis, keepdims=True)
    if not operation.reverse:
        return np.logical_or.accumulate(elements, operation.axis)
    backward = np.logical_or.accumulate(np.flip(elements, operation.axis), operation.axis)
    return np.flip(backward, operation.axis)


def _follow_tensor_methods(tensor: Any, scope: Any) -> None:
    """These bypass the builder."""
    for name in ("__bool__", "__index__"):
        scope.set_attr(tensor, name, _deciding(getattr(tensor, name)))
    scope.set_attr(tensor, "T", property(_transposed))


def _deciding(convert: Any) -> Callable[[Any], Any]:
    def converted(tensor: Any) -> Any:
        # Triton writes `if other` to ask whether a load was given one.
        if sys._getframe(1).f_globals.get("__name__") != "triton.language.semantic":
            watcher.current.get().branches_on(marks_of(tensor.handle))
        return convert(tensor)

    return converted


def _transposed(block: Any) -> Any:
    *outer, rows, columns = range(len(block.shape))
    return tl.permute(block, (*outer, columns, rows))


def _first_unwritten(given: Sequence[Marks]) -> Unwritten | None:
    """It counts as a copy only if all of them are copies from one allocation."""
    sources = [each.unwritten for each in given if each.unwritten]
    if len({each.copied_from for each in sources}) > 1:
        return sources[0]._replace(copied_from=None)
    return sources[0] if sources else None


def _unwritten_in(handle: Any) -> Mask:
    unwritten = marks_of(handle).unwritten
    return unwritten.elements if unwritten else np.zeros(handle.data.shape, bool)


def _if_any(elements: Mask, source: Unwritten) -> Unwritten | None:
    return source._replace(elements=elements) if elements.any() else None
