"""Finds, in compiled code, a store that a releasing atomic does not release.

A scalar atomic is one thread's, and releases only what that thread has stored or has seen through
a barrier. So a block that all threads store needs a barrier before the atomic. `Races` names the
stores that another program relies on with no `tl.debug_barrier()` in between. Only the compiler
knows whether there is a barrier anyway: a reduction brings one, and newer Tritons add their own.
So the launch is compiled, and each path from such a store is followed until it meets a barrier.
"""

import ast
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from roofproof.sanitizer.findings import SourceLine


class _Dialect(NamedTuple):
    store: str
    atomic: str
    barrier: str
    jump: str  # its group is the label
    always_leaves: str  # so the next instruction does not follow it


_PTX = _Dialect(
    store=r"\bst\.(\w+\.)*global\b",
    atomic=r"\b(atom|red)\.|\bst\.\S*release\b",
    barrier=r"\b(bar|barrier)(\.cta)?\.(sync|red)\b",
    jump=r"\bbra(?:\.uni)?\s+([\w$]+)",
    always_leaves=r"^(bra|ret|exit)\b",
)
_AMDGCN = _Dialect(
    store=r"^(global|buffer|flat)_store",
    atomic=r"^(global|buffer|flat)_atomic",
    barrier=r"^s_barrier",
    jump=r"^s_c?branch\w*\s+([\w.]+)",
    always_leaves=r"^(s_branch|s_endpgm)",
)


class _Instruction(NamedTuple):
    text: str
    source: tuple[str, int]  # the file's name without its folder, and the line


def reaches_without_a_barrier(code: str, store: SourceLine, release: SourceLine) -> bool:
    """`code` is PTX or AMDGCN, with line information."""
    dialect = _AMDGCN if ".amdgcn_target" in code else _PTX
    instructions = list(_instructions(code))
    labels = {each.text[:-1]: n for n, each in enumerate(instructions) if each.text.endswith(":")}

    def matching(pattern: str, statement: SourceLine) -> set[int]:
        name, lines = Path(statement.file).name, _lines_of(statement)
        return {
            number
            for number, (text, (file, line)) in enumerate(instructions)
            if file == name and line in lines and re.search(pattern, text)
        }

    pending = list(matching(dialect.store, store))
    reached = set(pending)
    while pending:
        number = pending.pop()
        text = instructions[number].text
        if re.search(dialect.barrier, text):
            continue
        following = [] if re.search(dialect.always_leaves, text) else [number + 1]
        following += [labels[name] for name in re.findall(dialect.jump, text) if name in labels]
        new = [each for each in following if each not in reached and each < len(instructions)]
        reached.update(new)
        pending += new
    return bool(reached & matching(dialect.atomic, release))


def _instructions(code: str) -> Iterator[_Instruction]:
    files = {n: Path(path).name for n, path in re.findall(r'\.file\s+(\d+).*"([^"\n]+)"', code)}
    source = ("", 0)
    for line in code.splitlines():
        text = re.split(r"//|;\s", line + " ")[0].strip()
        if place := re.match(r"\.loc\s+(\d+)\s+(\d+)", text):
            source = files[place[1]], int(place[2])
        elif text:
            yield _Instruction(text, source)


@functools.cache
def _lines_of(statement: SourceLine) -> range:
    """Python and the compiler may name different lines of one call that spans several."""
    tree = ast.parse(Path(statement.file).read_bytes())
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    spans = [range(call.lineno, (call.end_lineno or call.lineno) + 1) for call in calls]
    alone = range(statement.line, statement.line + 1)
    return max((span for span in spans if statement.line in span), key=len, default=alone)
