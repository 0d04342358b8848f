"""Every mutant of the formulas and family readers in `impl`.

mutmut makes them. It would pass over decorated functions, which every family reader is.
"""

import contextlib
import difflib
import importlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import libcst as cst
from libcst import matchers as m

from roofproof import impl

IMPL = Path(impl.__file__).parent
NO_FORMULAS = ("attention", "notes.py", "timeline.py")
# The first argument of each of these is only a name for its error message.
CHECKS = ("count", "amount", "choice", "flag", "bit_width", "as_object")


class Mutant(NamedTuple):
    path: Path
    module: cst.Module
    mutation: Any

    @property
    def source(self) -> str:
        changed: Any = self.module.deep_replace(
            self.mutation.original_node, self.mutation.mutated_node
        )
        return str(changed.code)

    def __str__(self) -> str:
        lines = difflib.unified_diff(self.module.code.splitlines(), self.source.splitlines(), n=0)
        changed = [line for line in [*lines][2:] if line.startswith("+")][:2] or ["(removed)"]
        place = f"{self.path.relative_to(IMPL)}:{self.mutation.source_span.start_line}"
        return f"{place}  {' '.join(line.lstrip('+ ') for line in changed)}"


def is_wording(node: cst.CSTNode) -> bool:
    """Messages and notes are no formula, and the laws do not read them."""
    notes = m.Name(m.MatchRegex(r"_?(\w+_)?notes?|assumptions"))
    return (
        m.matches(node, m.Raise() | m.FunctionDef(name=notes) | m.Arg(keyword=notes))
        or m.matches(node, m.Assign(targets=[m.AssignTarget(notes)]))
        or m.matches(node, m.Call(func=m.Attribute(value=notes) | notes))
        or m.matches(node, m.SimpleString(m.MatchRegex(r'"\S+( \S+){2,}"')))
    )


def mutants() -> Iterator[Mutant]:
    with tempfile.TemporaryDirectory() as empty, contextlib.chdir(empty):
        Path("src").mkdir()  # mutmut looks for a project as it is imported
        mutmut: Any = importlib.import_module("mutmut.mutation.file_mutation")
        mutmut.config()
    usually_skipped = mutmut.MutationVisitor._skip_node_and_children
    names: set[int] = set()

    def skipped(visitor: Any, node: Any) -> bool:
        if m.matches(node, m.Call(func=m.Name(m.MatchIfTrue(CHECKS.__contains__)))):
            names.add(id(node.args[0].value))
        if m.matches(node, m.FunctionDef(decorators=[m.AtLeastN(n=1)]) | m.Decorator()):
            return False
        return id(node) in names or is_wording(node) or bool(usually_skipped(visitor, node))

    for path in sorted(IMPL.rglob("*.py")):
        if set(NO_FORMULAS).isdisjoint(path.relative_to(IMPL).parts):
            names.clear()
            with mock.patch.object(mutmut.MutationVisitor, "_skip_node_and_children", skipped):
                module, mutations, *_ = mutmut.create_mutations(str(path), path.read_text())
            for mutation in mutations:
                node, changed = mutation.original_node, mutation.mutated_node
                renames = (
                    isinstance(node, cst.Call) and node.args and id(node.args[0].value) in names
                )
                renames = renames and m.matches(changed.args[0].value, m.Name("None"))
                in_a_function = isinstance(
                    mutation.contained_by_top_level_function, cst.FunctionDef
                )
                if in_a_function and not renames:
                    yield Mutant(path, module, mutation)
