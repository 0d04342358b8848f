"""Moves a point down to a boundary: along one axis, and then along all of them."""

from collections.abc import Callable

from roofproof.exploring.conclusion import SearchResult
from roofproof.exploring.evaluating import Evaluator
from roofproof.exploring.fields import inputs_of
from roofproof.exploring.space import Point

Condition = Callable[[Point | None], bool | None]
"""Something that is true or false of a point, or None where the point has no answer."""

# On a short axis, such as of splits or head counts, valid values may lie far apart.
_SHORT_AXIS = 1024
_MAX_GAP_ON_A_SHORT_AXIS = 64
_MAX_GAP_ON_A_LONG_AXIS = 2

_MIN_EXAMPLES_TO_SIMPLIFY_A_MODEL = 60


def lowest_where(
    condition: Condition, point: Point, axis: str, evaluator: Evaluator
) -> tuple[Point, Point | None]:
    """Lowers a point on one axis, as far as the condition stays true.

    Returns the lowest such point found, and the nearest one below it where the condition is false.

    Plain bisection assumes that the condition changes once, and that every index has an answer.
    Neither is certain here. So this first scans upwards from index 0, until the condition is true,
    and then bisects only the last interval of that scan. If a midpoint has no answer, such as
    3 GPUs for 8 heads, the next index that has one stands in for it.
    """
    below = None
    low = 0
    for index in _indices_to_scan(evaluator, axis, point.indices[axis]):
        probe = evaluator.space.moved(point, {axis: index})
        is_true = condition(probe)
        if is_true and probe:
            point = probe
            break
        low = index + 1
        if is_true is not None:
            below = probe

    is_short = point.axis_lengths.get(axis, 0) <= _SHORT_AXIS
    max_gap = _MAX_GAP_ON_A_SHORT_AXIS if is_short else _MAX_GAP_ON_A_LONG_AXIS
    high = point.indices.get(axis, 0)
    while low < high:  # only the indices from `low` up to, but not including, `high` are left
        middle = (low + high) // 2
        for index in range(middle, min(high, middle + max_gap)):
            probe = evaluator.space.moved(point, {axis: index})
            is_true = condition(probe)
            if is_true is not None:
                break
        if is_true and probe:
            point = probe
            high = middle
        elif is_true is None and index == high - 1:  # nothing in the upper half has an answer
            high = middle
        else:
            low = index + 1
            if is_true is not None:
                below = probe
    return point, below


def _indices_to_scan(evaluator: Evaluator, axis: str, end: int) -> list[int]:
    """Every index below `end` if that is affordable, and otherwise those at powers of two."""
    if axis not in evaluator.space.searched:  # a generated model's key needs no exact boundary
        return [0] if end > 0 else []
    affordable = evaluator.query.examples_per_case // 3
    if end <= affordable:
        return list(range(end))
    step = 1 if affordable > 20 else 4
    return [2**exponent - 1 for exponent in range(0, end.bit_length(), step)]


def shrink_counterexample(fails: Condition, point: Point, evaluator: Evaluator) -> SearchResult:
    """The search's result, with the smallest counterexample that can be reached from `point`.

    Each pass lowers the searched axes, and then the keys of a generated model. A simpler model may
    fail at a lower value, so the passes repeat until one changes nothing. Only the model's keys
    have a budget: the searched axes always end at their boundary.
    """
    result = evaluator.tally()  # first, so that the examples of shrinking are not counted
    searched = evaluator.space.searched
    budget = max(_MIN_EXAMPLES_TO_SIMPLIFY_A_MODEL, evaluator.query.examples_per_case)
    max_examples = evaluator.examples_tried + budget

    previous = None
    while point.example != previous:
        previous = point.example
        result.boundary = {}
        for axis in searched:
            point, below = lowest_where(fails, point, axis, evaluator)
            if below and axis != "gpu":  # GPUs have no order
                result.boundary[axis] = inputs_of(below.example)[axis]
        for axis in [name for name in point.indices if name not in searched]:
            # Lowering one key can remove the axis of a later one.
            if axis in point.indices and evaluator.examples_tried < max_examples:
                point, _ = lowest_where(fails, point, axis, evaluator)

    evaluation = evaluator.evaluation_of(point)
    result.counterexample = point.example
    result.point = None if evaluator.has_hung else point
    if evaluation.violation:
        result.reason = str(evaluation.violation)
    else:
        result.values = evaluation.namespace.values_read
        result.calculator_notes = evaluation.namespace.notes
        result.notes_where_it_holds |= evaluator.notes_where_it_holds
    return result
