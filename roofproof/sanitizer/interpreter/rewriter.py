"""Rewrites a kernel's operators, calls and loops as calls of the functions in `language.py`."""

import ast
from typing import Any

from triton.runtime import interpreter

from roofproof.sanitizer.interpreter.loop_shapes import LoopShape, called_name

RUNTIME = "roofproof_runtime"  # the name by which a rewritten kernel reaches that module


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
        if not (isinstance(call, ast.Call) and called_name(call) == "range"):
            self.generic_visit(node)
            return node
        shape = LoopShape(node)
        sums = _noting_running_sums(shape)
        self.generic_visit(node)
        call.func = _runtime(call, "loop").func
        call.keywords.append(ast.keyword("is_steady", _which_are_steady(shape)))
        node.body = [*_taking_values_after_a_skip(shape, node), *node.body, *sums]
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        shape = LoopShape(node)
        bounds, sums = shape.bounds(), _noting_running_sums(shape)
        self.generic_visit(node)
        node.body += sums
        if bounds is None:
            return node
        ends = (ast.List(each, ast.Load()) for each in (bounds.lower, bounds.upper))
        asked = map(_deferred, [node.test, bounds.counter, *ends])
        turns = _runtime(node.test, "counted_while", *asked, _which_are_steady(shape))
        body = [*_taking_values_after_a_skip(shape, node), *node.body]
        unused = ast.Name(f"{RUNTIME}_turn", ast.Store())
        return ast.copy_location(ast.For(unused, turns, body, []), node)


def _which_are_steady(shape: LoopShape) -> ast.Dict:
    answers = [ast.Constant(name in shape.steady) for name in shape.assigned]
    return ast.Dict([ast.Constant(name) for name in shape.assigned], [*answers])


def _noting_running_sums(shape: LoopShape) -> list[ast.stmt]:
    """These end the body, and each has the line of its sum."""
    statements: list[ast.stmt] = []
    for name, at in shape.running_sums():
        call = _runtime(at, "note_a_running_sum", ast.Name(name, ast.Load()))
        statements.append(ast.copy_location(ast.Expr(call), at))
    return statements


def _taking_values_after_a_skip(shape: LoopShape, at: ast.AST) -> list[ast.stmt]:
    values = f"{RUNTIME}.after_a_skip"
    lines = (f"if {name!r} in {values}: {name} = {values}.pop({name!r})" for name in shape.assigned)
    statements = ast.parse("\n".join(lines))
    for node in ast.walk(statements):
        ast.copy_location(node, at)
    return statements.body


def _deferred(value: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), value)


def _runtime(at: ast.AST, function: str, *arguments: ast.expr) -> ast.Call:
    named = ast.Attribute(ast.Name(RUNTIME, ast.Load()), function, ast.Load())
    return ast.copy_location(ast.Call(named, [*arguments], []), at)
