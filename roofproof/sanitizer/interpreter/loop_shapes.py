"""What a loop's source says of how its variables change from turn to turn.

A few turns cannot show it: `(slot + 1) % size` grows evenly until it wraps.
"""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# These give the same each time, and touch no memory.
_PURE = ("cdiv", "min", "max", "minimum", "maximum", "num_programs", "program_id", "to", "cast")
_RANGES = ("range", "static_range")


class Bounds(NamedTuple):
    """A `while` loop runs for as long as its counter lies strictly between these."""

    counter: ast.expr
    lower: list[ast.expr]
    upper: list[ast.expr]


class LoopShape:
    def __init__(self, loop: ast.For | ast.While) -> None:
        """It must not have been rewritten yet."""
        self._loop = loop
        stores = Counter(_stored_names(loop.body))
        own = set(_stored_names([loop.target])) if isinstance(loop, ast.For) else set()
        self.assigned = sorted(stores.keys() - own)
        self._varying = {*stores, *own}
        for statement in loop.body:
            match statement:
                case ast.Assign([ast.Name(name)], value) if stores[name] == 1:
                    if self._is_invariant(value):
                        self._varying.discard(name)
        steps = Counter(self._stepped_names(loop.body))
        # Each of these changes by the same amount on every turn.
        self.steady = sorted(name for name in steps if steps[name] == stores[name])

    def running_sums(self) -> Iterator[tuple[str, ast.stmt]]:
        """Each `x += y` or `x = x + y` of the body itself."""
        for statement in self._loop.body:
            if (step := _as_a_step(statement)) and isinstance(step.op, ast.Add):
                yield step.name, statement

    def bounds(self) -> Bounds | None:
        """Of a condition such as `start < n`, or `first <= tile and tile < last`."""
        if not isinstance(self._loop, ast.While) or self._loop.orelse:
            return None
        test = self._loop.test
        parts = [test]
        if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
            parts = test.values
        counters, lower, upper = list[ast.expr](), list[ast.expr](), list[ast.expr]()
        for part in parts:
            match part:
                case ast.Compare(less, [ast.Lt() | ast.LtE() as op], [more]):
                    pass
                case ast.Compare(more, [ast.Gt() | ast.GtE() as op], [less]):
                    pass
                case _:
                    return None
            margin = ast.Constant(int(isinstance(op, ast.LtE | ast.GtE)))
            if self._is_invariant(more):
                counters.append(less)
                upper.append(ast.BinOp(more, ast.Add(), margin))
            elif self._is_invariant(less):
                counters.append(more)
                lower.append(ast.BinOp(less, ast.Sub(), margin))
            else:
                return None
        if len(set(map(ast.dump, counters))) > 1 or not self._is_steady(counters[0]):
            return None
        return Bounds(counters[0], lower, upper)

    def _is_invariant(self, value: ast.AST) -> bool:
        for node in ast.walk(value):
            if isinstance(node, ast.Name) and node.id in self._varying:
                return False
            if isinstance(node, ast.Call) and called_name(node) not in (*_PURE, *_RANGES):
                return False
        return True

    def _is_steady(self, value: ast.expr) -> bool:
        match value:
            case ast.Name(name) if name in self.steady:
                return True
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult(), right):
                pairs = (left, right), (right, left)
                return any(self._is_steady(a) and self._is_invariant(b) for a, b in pairs)
        return False

    def _stepped_names(self, body: Sequence[ast.stmt]) -> Iterator[str]:
        """Once for each statement that runs equally often on each turn, and takes a fixed step."""
        for statement in body:
            if (step := _as_a_step(statement)) and self._is_invariant(step.size):
                yield step.name
            elif isinstance(statement, ast.If) and self._is_invariant(statement.test):
                yield from self._stepped_names([*statement.body, *statement.orelse])
            elif isinstance(statement, ast.For) and self._is_invariant(statement.iter):
                yield from self._stepped_names(statement.body)


class _Step(NamedTuple):
    name: str
    op: ast.operator | None  # None for a block pointer's `advance`
    size: ast.expr


def _as_a_step(statement: ast.stmt) -> _Step | None:
    match statement:
        case ast.AugAssign(ast.Name(name), ast.Add() | ast.Sub() as op, size):
            return _Step(name, op, size)
        case ast.Assign([ast.Name(name)], ast.BinOp(old, ast.Add() | ast.Sub() as op, size)):
            return _Step(name, op, size) if ast.unparse(old) == name else None
        case ast.Assign([ast.Name(name)], ast.Call() as call) if called_name(call) == "advance":
            # `tl.advance(block, offsets)` or `block.advance(offsets)`
            owner = call.func.value if isinstance(call.func, ast.Attribute) else call.func
            *_, old, size = owner, *call.args, *(each.value for each in call.keywords)
            return _Step(name, None, size) if ast.unparse(old) == name else None
    return None


def called_name(call: ast.Call) -> str:
    """Without its module."""
    return ast.unparse(call.func).rpartition(".")[2]


def _stored_names(nodes: Sequence[ast.AST]) -> Iterator[str]:
    names = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name))
    return (name.id for name in names if isinstance(name.ctx, ast.Store))
