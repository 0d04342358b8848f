"""Finds, in compiled code, a store that a releasing atomic does not release.

A scalar atomic is one thread's, and releases only what that thread has stored or has seen through
a barrier. So a block that all threads store needs a barrier before the atomic. `Races` names the
stores that another program relies on with no `tl.debug_barrier()` in between. Only the compiled
code shows whether there is a barrier anyway. Newer Tritons put one before every release, which a
small kernel reveals. Otherwise the launch itself is compiled, and each path from the store is
followed until it meets a barrier that the source implies: that of a reduction across warps, or the
one that hands an atomic's result to all threads. A barrier that only guards the compiler's own
shared memory does not count, since it comes and goes with the tile size and the warps.
"""

import ast
import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction

from roofproof.sanitizer.findings import SourceLine
from roofproof.sanitizer.gpu.hardware import Gpu
from roofproof.sanitizer.gpu.jit_twins import machine_code
from roofproof.sanitizer.watcher import LaunchRequest

_REDUCTIONS = "standard.py"  # the file of Triton that has `tl.sum` and `tl.max`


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


def _releases_a_block(block: tl.tensor, counter: tl.tensor) -> None:
    tl.store(block + tl.arange(0, 256), 1)
    tl.atomic_add(counter, 1, sem="release")


@functools.cache
def compiler_adds_the_barrier(gpu: Gpu) -> bool:
    tensors = [torch.zeros(256, dtype=torch.int32, device="cpu")] * 2
    code = machine_code(LaunchRequest(InterpretedFunction(_releases_a_block), tensors, {}), gpu)
    dialect, texts = _dialect_of(code), [each.text for each in _instructions(code)]
    before = itertools.takewhile(lambda text: not re.search(dialect.atomic, text), texts)
    return any(re.search(dialect.barrier, text) for text in before)


def lacks_a_barrier(
    launch: LaunchRequest, store: SourceLine, release: SourceLine, gpu: Gpu
) -> bool:
    """Raises whatever the compiler does."""
    is_one_warp = launch.options.get("num_warps") == 1  # whose threads store and release together
    if is_one_warp or compiler_adds_the_barrier(gpu):
        return False
    return _reaches_without_a_barrier(machine_code(launch, gpu), store, release)


def _dialect_of(code: str) -> _Dialect:
    return _AMDGCN if ".amdgcn_target" in code else _PTX


def _reaches_without_a_barrier(code: str, store: SourceLine, release: SourceLine) -> bool:
    dialect, instructions = _dialect_of(code), list(_instructions(code))
    barriers = set(_implied_barriers(instructions, dialect))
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
        if number in barriers:
            continue
        following = [] if re.search(dialect.always_leaves, text) else [number + 1]
        following += [labels[name] for name in re.findall(dialect.jump, text) if name in labels]
        new = [each for each in following if each not in reached and each < len(instructions)]
        reached.update(new)
        pending += new
    return bool(reached & matching(dialect.atomic, release))


def _implied_barriers(instructions: list[_Instruction], dialect: _Dialect) -> Iterator[int]:
    last_atomic = None
    for number, (text, source) in enumerate(instructions):
        if re.search(dialect.atomic, text):
            last_atomic = source
        elif re.search(dialect.barrier, text) and (
            source == last_atomic or source[0] == _REDUCTIONS
        ):
            yield number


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
