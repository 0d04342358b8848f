"""Rewrites a kernel's operators, calls and loops as calls of the functions in `language.py`."""

import ast
from collections.abc import Sequence
from typing import Any

from triton.runtime import interpreter

RUNTIME = "roofproof_runtime"  # the name by which a rewritten kernel reaches that module
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


class Rewriter(interpreter.ASTTransformer):  # type: ignore[misc]
    def visit(self, node: ast.AST) -> Any:
        """Some Tritons visit an assignment's value themselves, and it must be rewritten once."""
        if getattr(node, "is_rewritten", False):
            return node
        rewritten = super().visit(node)
        if isinstance(rewritten, ast.expr):
            vars(rewritten)["is_rewritten"] = True
        return rewritten

    def visit_Assign(self, node: ast.Assign) -> Any:
        return super().visit_Assign(self.generic_visit(node))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        operands = map(_deferred, node.values)
        return _runtime(node, "logical", ast.Constant(isinstance(node.op, ast.And)), *operands)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _runtime(node, "negated", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = _runtime(node.func, "callee", node.func)
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        call = node.iter
        is_a_loop = isinstance(call, ast.Call) and ast.unparse(call.func).split(".")[-1] == "range"
        running_sums = _running_sums_in(node.body)
        self.generic_visit(node)
        if is_a_loop and isinstance(call, ast.Call):
            assigned = sorted(_names_assigned_in(node.body) - _names_assigned_in([node.target]))
            call.func = _runtime(call, "loop").func
            call.keywords.append(ast.keyword("assigned", ast.Constant(" ".join(assigned))))
            node.body[:0] = [_taking_its_value_after_a_skip(name, node) for name in assigned]
            node.body += running_sums
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        assigned = sorted(_names_assigned_in(node.body))
        sides = _counter_and_end(node.test, assigned)
        running_sums = _running_sums_in(node.body)
        self.generic_visit(node)
        node.body += running_sums
        if sides is None or node.orelse:
            return node
        asked = map(_deferred, [node.test, *sides])
        turns = _runtime(node.test, "counted_while", *asked, ast.Constant(" ".join(assigned)))
        body = [*(_taking_its_value_after_a_skip(name, node) for name in assigned), *node.body]
        unused = ast.Name(f"{RUNTIME}_turn", ast.Store())
        return ast.copy_location(ast.For(unused, turns, body, []), node)


def _running_sums_in(body: Sequence[ast.stmt]) -> list[ast.stmt]:
    """A statement to end the body with, for each `x += y` or `x = x + y` that it has."""
    statements: list[ast.stmt] = []
    for node in body:
        match node:
            case ast.AugAssign(ast.Name(name), ast.Add()):
                pass
            case ast.Assign([ast.Name(name)], ast.BinOp(ast.Name(left), ast.Add())) if left == name:
                pass
            case _:
                continue
        call = _runtime(node, "note_a_running_sum", ast.Name(name, ast.Load()))
        statements.append(ast.copy_location(ast.Expr(call), node))
    return statements


def _counter_and_end(test: ast.expr, assigned: Sequence[str]) -> tuple[ast.expr, ast.expr] | None:
    """Of a condition such as `start < n`. It is asked more than once, so it must call nothing."""
    if not (isinstance(test, ast.Compare) and isinstance(test.ops[0], _ORDERINGS)):
        return None
    if any(isinstance(each, ast.Call) for each in ast.walk(test)):
        return None
    left, right = test.left, test.comparators[0]
    for counter, end in ((left, right), (right, left)):
        in_the_end = {each.id for each in ast.walk(end) if isinstance(each, ast.Name)}
        if in_the_end.isdisjoint(assigned):
            return counter, end
    return None


def _deferred(value: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), value)


def _names_assigned_in(nodes: Sequence[ast.AST]) -> set[str]:
    names = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _taking_its_value_after_a_skip(name: str, at: ast.AST) -> ast.stmt:
    values = f"{RUNTIME}.after_a_skip"
    statement = ast.parse(f"if {name!r} in {values}: {name} = {values}.pop({name!r})").body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, at)
    return statement


def _runtime(at: ast.AST, function: str, *arguments: ast.expr) -> ast.Call:
    named = ast.Attribute(ast.Name(RUNTIME, ast.Load()), function, ast.Load())
    return ast.copy_location(ast.Call(named, [*arguments], []), at)
