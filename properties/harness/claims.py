"""A claim is a Python-like expression. simpleeval evaluates it: it is never run as Python."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import simpleeval

from roofproof.spec.arguments import show
from roofproof.spec.errors import BadInputError

UNITS = {"MB": 10**6, "GB": 10**9, "MiB": 2**20, "GiB": 2**30}
ARITHMETIC: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (min, max, abs, round, math.ceil, math.floor, math.gcd, math.lcm)
}
_LONGEST = 2000
_SYNTAX = (
    *(ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Constant, ast.Name),
    *(ast.Call, ast.keyword, ast.Subscript, ast.Attribute, ast.Load, ast.Add, ast.Sub, ast.Mult),
    *(ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.boolop, ast.unaryop, ast.cmpop),
)


class Claim:
    def __init__(self, text: str) -> None:
        self.text = text.strip()
        if len(text) > _LONGEST:
            raise BadInputError(f"a claim may have at most {_LONGEST:,} characters")
        try:
            tree = ast.parse(self.text, mode="eval").body
            self._tree = _KeysForAttributes().visit(tree)
        except BadInputError:
            raise
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            problem = getattr(error, "msg", "it nests too deeply")
            raise BadInputError(
                f"cannot read the claim {show(text)}: {problem}; write one such as "
                "'ulysses_bytes <= ring_bytes', with == for equality"
            ) from None
        nodes = list(ast.walk(self._tree))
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

    def holds(
        self, value_of: Callable[[str], Any], functions: Mapping[str, Callable[..., Any]]
    ) -> bool:
        verdict = self.value(value_of, functions)
        if not isinstance(verdict, bool):
            raise BadInputError(
                f"a claim must be true or false, and this gives {show(verdict)}; "
                "compare it with something"
            )
        return verdict

    def value(
        self, value_of: Callable[[str], Any], functions: Mapping[str, Callable[..., Any]]
    ) -> Any:
        """Raises ZeroDivisionError if it has no value, and BadInputError if it is malformed."""
        evaluator = simpleeval.SimpleEval(
            simpleeval.DEFAULT_OPERATORS | _COMPARISONS,
            ARITHMETIC | dict(functions),
            lambda name: UNITS.get(name.id) or value_of(name.id),
        )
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


class _KeysForAttributes(ast.NodeTransformer):
    """`answer.fits` is `answer["fits"]`, so that no claim reaches a Python attribute."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.Subscript:
        if node.attr.startswith("_"):
            raise BadInputError(f"a claim cannot hold .{node.attr}: no answer has such an entry")
        return ast.Subscript(self.visit(node.value), ast.Constant(node.attr), ast.Load())


def _but_for_rounding(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    """Floats that agree to 12 digits are equal: a last bit refutes nothing."""

    def compared(a: Any, b: Any) -> bool:
        kinds = {type(a), type(b)}
        same = float in kinds and kinds <= {int, float} and math.isclose(a, b, rel_tol=1e-12)
        return compare(a, a if same else b)

    return compared


_COMPARISONS = {
    ast.Eq: _but_for_rounding(operator.eq),
    ast.NotEq: _but_for_rounding(operator.ne),
    ast.Lt: _but_for_rounding(operator.lt),
    ast.LtE: _but_for_rounding(operator.le),
    ast.Gt: _but_for_rounding(operator.gt),
    ast.GtE: _but_for_rounding(operator.ge),
}
