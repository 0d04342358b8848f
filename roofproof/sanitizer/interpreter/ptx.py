"""Parses and runs straight-line PTX. A register holds an array, with one element per thread."""

import functools
import re
from collections import ChainMap
from typing import Any, NamedTuple

import numpy as np

from roofproof.sanitizer.interpreter.ptx_instructions import Operation, operation_of
from roofproof.sanitizer.interpreter.ptx_types import joined, split
from roofproof.sanitizer.limits import SimulationLimitError

_LONGEST_QUOTE = 60  # characters, in a message
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_BRACE_OR_STATEMENT = re.compile(r"[{}]|[^{};\s][^;]*")
_DECLARATION = re.compile(r"\.reg ?\.\w+ ([^.]+)")
_STATEMENT = re.compile(r"(?:@(!?) ?(\S+) )?([\w.]+) ?(\{.*?\}|[^,]+) ?,(.+)")
# It is only a hint: it changes no value, and cannot fault at any address.
_PREFETCH = re.compile(r"(?:@!?\S+ )?prefetch(?:\.global)?\.L[12](?:::\w+)? ?\[[^]]+\]")
_INTEGER = re.compile(r"(-?(?:0[xX][\da-fA-F]+|0[bB][01]+|[1-9]\d*|0))U?")
_FLOAT_BITS = re.compile(r"0[fF]([\da-fA-F]{8})")
_DECIMAL = re.compile(r"-?(?:\d+\.\d*|\.\d+|\d+(?=[eE]))(?:[eE][-+]?\d+)?")
_UNSET = np.zeros(1, np.uint64)


class _Instruction(NamedTuple):
    text: str
    operation: Operation
    targets: list[str]  # with several, the operation returns a list
    sources: list[Any]  # each is a register's name, or the bits of a constant
    guard: str | None
    is_negated: bool


def unsupported(text: str) -> SimulationLimitError:
    quote = " ".join(text.split())[:_LONGEST_QUOTE]
    why = f"Triton's interpreter cannot run inline assembly, such as `{quote}`"
    return SimulationLimitError("inline assembly", why)


def run(text: str, inputs: list[Any], outputs: int) -> list[Any]:
    """The operands `$0`, `$1`, ... are first the outputs and then the inputs."""
    registers = {f"${outputs + n}": bits for n, bits in enumerate(inputs)}

    def read(source: Any, where: str) -> Any:
        if isinstance(source, str) and source not in registers:
            raise unsupported(where)
        return registers[source] if isinstance(source, str) else source

    for each in parsed(text):
        with np.errstate(all="ignore"):
            result = each.operation(*(read(source, each.text) for source in each.sources))
        results = result if len(each.targets) > 1 else [result]
        if each.guard:
            runs = (read(each.guard, each.text) != 0) != each.is_negated
            results = [
                np.where(runs, new.astype(np.uint64), registers.get(name, _UNSET).astype(np.uint64))
                for name, new in zip(each.targets, results, strict=True)
            ]
        registers.update(zip(each.targets, results, strict=True))
    return [read(f"${n}", text) for n in range(outputs)]


@functools.cache
def parsed(text: str) -> list[_Instruction]:
    """Each declared register gets a name of its own, since an inner block may reuse a name."""
    names, instructions = ChainMap[str, str](), []
    for place, found in enumerate(_BRACE_OR_STATEMENT.findall(_COMMENT.sub(" ", text))):
        statement = re.sub(r"\$\{(\d+)\}", r"$\1", " ".join(found.split()))
        if statement == "{":
            names = names.new_child()
        elif statement == "}":
            names = names.parents
        elif declaration := _DECLARATION.fullmatch(statement):
            names.update({name: f"{name} {place}" for name in _declared(declaration[1])})
        elif not _PREFETCH.fullmatch(statement):
            instructions.append(_instruction(statement, names))
    return instructions


def _declared(listed: str) -> list[str]:
    """`r<3>` declares r0, r1 and r2."""
    names = []
    for name in _items(listed):
        if numbered := re.fullmatch(r"(.+)<(\d+)>", name):
            names += [f"{numbered[1]}{n}" for n in range(int(numbered[2]))]
        else:
            names.append(name)
    return names


def _items(listed: str) -> list[str]:
    return [each.strip() for each in listed.strip("{} ").split(",")]


def _instruction(text: str, names: ChainMap[str, str]) -> _Instruction:
    def register(name: str) -> str:
        if name not in names and not re.fullmatch(r"\$\d+|_", name):
            raise unsupported(text)
        return names.get(name, name)

    if not (match := _STATEMENT.fullmatch(text)):
        raise unsupported(text)
    negation, guard, opcode, written, read = match.groups()
    targets, sources = _items(written), _items(read)
    if "{" in text:
        operation = _vector_move(opcode, len(targets), len(sources))
    else:
        operation = operation_of(opcode, len(sources))
    if operation is None:
        raise unsupported(text)
    constants = [_constant(each, opcode) for each in sources]
    operands = [
        register(name) if bits is None else bits
        for name, bits in zip(sources, constants, strict=True)
    ]
    targets = [register(name) for name in targets]
    return _Instruction(
        text, operation, targets, operands, guard and register(guard), negation == "!"
    )


def _vector_move(opcode: str, targets: int, sources: int) -> Operation | None:
    match = re.fullmatch(r"mov\.b(16|32|64)", opcode)
    if not match or sorted((targets, sources)) not in ([1, 2], [1, 4]):
        return None
    width = int(match[1]) // (targets * sources)
    if targets == 1:
        return lambda *fields: joined(fields, width)
    return lambda bits: split(bits, width, targets)


def _constant(text: str, opcode: str) -> Any:
    """The bits of a literal. None if it is no literal of the instruction's type."""
    kind = opcode.rpartition(".")[2]
    if match := _INTEGER.fullmatch(text):
        value = int(match[1], 0)
        return None if value and "f" in kind else np.array([value % 2**64], np.uint64)
    if kind in ("f32", "b32") and (match := _FLOAT_BITS.fullmatch(text)):
        return np.array([int(match[1], 16)], np.uint32)
    if kind == "f32" and _DECIMAL.fullmatch(text):
        return np.array([float(text)], np.float32).view(np.uint32)
    return None
