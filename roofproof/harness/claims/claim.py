"""A claim is a Python-like expression. simpleeval evaluates it: it is never run as Python."""

import ast
import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import simpleeval

from roofproof.harness.claims.arithmetic import ARITHMETIC, OPERATORS, UNITS
from roofproof.spec.arguments import show
from roofproof.spec.errors import BadInputError

OTHER_CALCULATORS = ("exact", "course", "oracle")  # `exact.parameters` is one name
_LONGEST, _DEEPEST = 2000, 150
_SYNTAX = (
    ast.BoolOp,
    ast.BinOp,
    ast.UnaryOp,
    ast.Compare,
    ast.IfExp,
    ast.Constant,
    ast.Name,
    ast.Call,
    ast.keyword,
    ast.Subscript,
    ast.Attribute,
    ast.Load,
    ast.Add,
    ast.Sub,
    ast.Mult,
    ast.Div,
    ast.FloorDiv,
    ast.Mod,
    ast.Pow,
    ast.boolop,
    ast.unaryop,
    ast.cmpop,
)
Functions = Mapping[str, Callable[..., Any]]


class Claim:
    def __init__(self, text: str) -> None:
        self.text = text.strip()
        if len(text) > _LONGEST:
            raise BadInputError(f"a claim may have at most {_LONGEST:,} characters")
        try:
            tree = ast.parse(self.text, mode="eval").body
            if _depth(tree) > _DEEPEST:
                raise RecursionError
            self._tree = _KeysForAttributes().visit(tree)
        except BadInputError:
            raise
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            problem = getattr(error, "msg", "it nests too deeply")
            raise BadInputError(
                f"cannot read the claim {show(text)}: {problem}; write one such as "
                "'ulysses_bytes <= ring_bytes', with == for equality and 8192 for 8k"
            ) from None
        nodes = self._nodes = list(ast.walk(self._tree))
        for node in nodes:
            calls_a_value = isinstance(node, ast.Call) and not isinstance(node.func, ast.Name)
            if calls_a_value or not isinstance(node, _SYNTAX):
                raise BadInputError(
                    f"a claim cannot hold {show(ast.unparse(node) or type(node).__name__)}: "
                    "it has only names, numbers, arithmetic, comparisons, and, or and not"
                )
        self.calls = [node for node in nodes if isinstance(node, ast.Call)]
        callees = [call.func for call in self.calls]
        self.called = {ast.unparse(callee) for callee in callees}
        self.names = {n.id for n in nodes if isinstance(n, ast.Name) and n not in callees}
        self.numbers = {
            n.value for n in nodes if isinstance(n, ast.Constant) and type(n.value) is int
        }
        # The parts that are evaluated only if an earlier one lets them be, with their text.
        self.parts = {
            part: " ".join((ast.get_source_segment(self.text, part) or "").split())
            for node in nodes
            for part in _conditional_children(node)
            if not isinstance(part, ast.Constant)
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return Claim, (self.text,)

    @property
    def entries(self) -> list["Claim"]:
        """Each look-up in an answer, such as `serving_memory.fits`, on its own."""
        return [Claim(ast.unparse(n)) for n in self._nodes if isinstance(n, ast.Subscript)]

    def divisors_of(self, name: str) -> Iterator[Any]:
        """The 1000 in `tokens % 1000`."""
        for node in self._nodes:
            match node:
                case ast.BinOp(ast.Name(dividend), ast.Mod(), divisor) if dividend == name:
                    yield constant(divisor)

    def constants_compared_with(self, name: str) -> Iterator[Any]:
        """`name` may also be that of an answer's entry."""
        for node in self._nodes:
            sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
            if any(_last_name(side) == name for side in sides):
                yield from (value for value in map(constant, sides) if value is not None)

    def holds(
        self, value_of: Callable[[str], Any], functions: Functions, reached: set[str] | None = None
    ) -> bool:
        verdict = self.value(value_of, functions, reached)
        if not isinstance(verdict, bool):
            raise BadInputError(
                f"a claim must be true or false, and this gives {show(verdict)}; "
                "compare it with something"
            )
        return verdict

    def value(
        self, value_of: Callable[[str], Any], functions: Functions, reached: set[str] | None = None
    ) -> Any:
        """Raises ZeroDivisionError if it has no value, and BadInputError if it is malformed.

        Each of `parts` that is evaluated is added to `reached`.
        """
        evaluator = simpleeval.SimpleEval(
            OPERATORS,
            ARITHMETIC | dict(functions),
            lambda name: UNITS.get(name.id) or value_of(name.id),
        )
        evaluators = evaluator.nodes

        def noting(node: ast.expr) -> Any:
            if reached is not None and node in self.parts:
                reached.add(self.parts[node])
            return evaluators[type(node)](node)

        evaluator.nodes = dict.fromkeys(evaluators, noting)
        try:
            return evaluator.eval(self.text, self._tree)
        except BadInputError:
            raise
        except (
            simpleeval.InvalidExpression,
            TypeError,
            ValueError,
            IndexError,
            OverflowError,
        ) as error:
            raise BadInputError(f"cannot evaluate the claim: {error}") from None
        except RecursionError:
            raise BadInputError("cannot evaluate the claim: it nests too deeply") from None


def constant(node: ast.expr) -> Any:
    """The value of an expression that is the same for every example, or else None."""
    expression = Claim(ast.unparse(node))
    if expression.names <= UNITS.keys() and expression.called <= ARITHMETIC.keys():
        with contextlib.suppress(ZeroDivisionError):
            return expression.value(UNITS.get, {})
    return None


def _depth(node: ast.AST) -> int:
    return 1 + max(map(_depth, ast.iter_child_nodes(node)), default=0)


def _last_name(node: ast.expr) -> object:
    match node:
        case ast.Name(name) | ast.Subscript(slice=ast.Constant(name)):
            return name
    return None


def _conditional_children(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.BoolOp):
        return node.values[1:]
    if isinstance(node, ast.IfExp):
        return [node.body, node.orelse]
    return node.comparators[1:] if isinstance(node, ast.Compare) else []


class _KeysForAttributes(ast.NodeTransformer):
    """`answer.fits` is `answer["fits"]`, so that no claim reaches a Python attribute."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if node.attr.startswith("_"):
            raise BadInputError(f"a claim cannot hold .{node.attr}: no answer has such an entry")
        if isinstance(node.value, ast.Name) and node.value.id in OTHER_CALCULATORS:
            return ast.copy_location(ast.Name(f"{node.value.id}.{node.attr}", ast.Load()), node)
        entry = ast.Subscript(self.visit(node.value), ast.Constant(node.attr), ast.Load())
        return ast.copy_location(entry, node)
