"""Follows the parts of an offset that are computed in 32 bits, for `checks/reach.py`.

A term begins as a 32-bit product, such as `row * stride`, or as a sum that a loop carries. It takes
in whatever is added to it in 32 bits. Once it is widened it can no longer overflow, so later
arithmetic only scales it. So does a division, which comes too late to prevent the overflow.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from roofproof.sanitizer.findings import running_line
from roofproof.sanitizer.marks import Marks, Term, mark, marks_of

Offset = tuple[int, tuple[Term, ...]]  # the `step` and `terms` of a result's marks
Rule = Callable[[Any, Sequence[Any], Sequence[Marks]], Offset]  # from it, its operands, and theirs


def _is_narrow(handle: Any) -> bool:
    return bool(handle.data.dtype.itemsize == 4)


def _largest(data: Any) -> int:
    return abs(int(data.item())) if data.size == 1 else int(np.abs(data).max())


def _new_term(result: Any, step: int) -> tuple[Term, ...]:
    return (Term(result.data, 1, step, _largest(result.data), running_line()),)


def mark_a_running_sum(total: Any) -> None:
    marks = marks_of(total)
    if _is_narrow(total) and not marks.terms:
        step = max(1, marks.step)
        mark(total, marks._replace(step=step, terms=_new_term(total, step)))


def _scaled(terms: tuple[Term, ...], factor: int | Fraction) -> tuple[Term, ...]:
    return tuple(term._replace(scale=term.scale * factor) for term in terms)


def _joined(first: tuple[Term, ...], second: tuple[Term, ...]) -> tuple[Term, ...]:
    """A pointer that a loop advances would otherwise gain a term on each turn. Of a row's term and
    a column's on one line, the row's is kept."""
    if not (first and second):
        return first or second
    rising = sorted((*first, *second), key=lambda term: term.step)
    return tuple({(term.line, term.scale): term for term in rising}.values())


def _multiplied(result: Any, marks: Sequence[Marks], factors: Sequence[Any]) -> Offset:
    """`factors` holds what each operand is multiplied by."""
    step, terms = 0, tuple[Term, ...]()
    for own, factor in zip(marks, factors, strict=True):
        if own.step or own.terms:
            largest = _largest(factor)
            step = max(step, own.step * max(1, largest))
            terms += _scaled(own.terms, largest)
    if _is_narrow(result) and (step or result.data.size > 1):
        return step, _new_term(result, step)
    return step, terms


def _product(result: Any, operands: Sequence[Any], marks: Sequence[Marks]) -> Offset:
    return _multiplied(result, marks, [operands[1].data, operands[0].data])


def _shift(result: Any, operands: Sequence[Any], marks: Sequence[Marks]) -> Offset:
    return _multiplied(result, marks[:1], [np.int64(1) << operands[1].data.astype(np.int64)])


def _divided(dividend: Marks, divisor: Marks, by: int) -> Offset:
    terms = _scaled(dividend.terms, Fraction(1, by)) if by and not divisor.step else ()
    return int(bool(dividend.step or divisor.step)), terms


def _quotient(result: Any, operands: Sequence[Any], marks: Sequence[Marks]) -> Offset:
    return _divided(marks[0], marks[1], _largest(operands[1].data))


def _right_shift(result: Any, operands: Sequence[Any], marks: Sequence[Marks]) -> Offset:
    return _divided(marks[0], marks[1], 1 << min(64, _largest(operands[1].data)))


def _sum(result: Any, operands: Sequence[Any], marks: Sequence[Marks]) -> Offset:
    """Also for a choice between two values, which are the last two operands."""
    first, second = marks[-2:]
    step, terms = max(first.step, second.step), _joined(first.terms, second.terms)
    if terms and _is_narrow(result) and (whole := [term for term in terms if term.scale >= 1]):
        main = max(whole, key=lambda term: (term.product, term.step))
        return step, (Term(result.data, 1, main.step, main.product, main.line),)
    return step, terms


def _cast(result: Any, operands: Sequence[Any], marks: Sequence[Marks]) -> Offset:
    own = marks[0]
    if own.step > 1 and _is_narrow(result) and operands[0].data.dtype.itemsize == 8:
        return own.step, _new_term(result, own.step)
    return own.step, own.terms


def _pointer(result: Any, operands: Sequence[Any], marks: Sequence[Marks]) -> Offset:
    return offset_from(operands[0], marks[0], marks[1], 1)


def offset_from(pointer: Any, base: Marks, offset: Marks, stride: int) -> Offset:
    factor = stride * max(1, pointer.get_element_ty().primitive_bitwidth // 8)
    return max(base.step, offset.step * factor), _joined(base.terms, _scaled(offset.terms, factor))


def other_index(result: Any, operands: Sequence[Any], marks: Sequence[Marks]) -> Offset:
    """A remainder, say, moves when its operands do, and starts afresh."""
    return int(any(each.step for each in marks)), ()


RULES: dict[str, Rule] = {
    "create_mul": _product,
    "create_shl": _shift,
    "create_sdiv": _quotient,
    "create_udiv": _quotient,
    "create_ashr": _right_shift,
    "create_lshr": _right_shift,
    "create_add": _sum,
    "create_sub": _sum,
    "create_select": _sum,
    "create_minsi": _sum,
    "create_maxsi": _sum,
    "create_int_cast": _cast,
    "create_bitcast": _cast,
    "create_addptr": _pointer,
}
