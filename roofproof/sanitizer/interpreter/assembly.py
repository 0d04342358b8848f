"""Runs a kernel's inline assembly."""

import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from roofproof.compat.patch import patch
from roofproof.sanitizer import watcher
from roofproof.sanitizer.interpreter import ptx

# The bytes that an operand holds, by its constraint. `n` is a constant.
_OPERAND_SIZES = {"b": 1, "c": 1, "h": 2, "r": 4, "f": 4, "l": 8, "d": 8, "n": 8}


@patch("triton")
def inline_assembly() -> Iterator[Any]:
    """The interpreter refuses all inline assembly."""
    yield mock.patch.object(interpreter.InterpreterBuilder, "create_inline_asm", _assembled)
    # Triton 3.9 has these in place of the assembly `griddepcontrol`.
    yield mock.patch.multiple(
        interpreter.InterpreterBuilder,
        create=True,
        create_grid_dependency_wait=lambda _: watcher.current.get().dependency_wait(),
        create_grid_dependency_launch_dependents=lambda _: None,
    )


def _assembled(
    builder: Any,
    text: str,
    constraints: str,
    values: list[Any],
    types: list[Any],
    is_pure: bool,
    pack: int,
) -> Any:
    """Launches run one after another, so those for a dependent launch have nothing to do."""
    if not text.startswith("griddepcontrol."):
        results = _computed(text, constraints, values, types, pack)
        return SimpleNamespace(get_result=results.__getitem__)
    if text.startswith("griddepcontrol.wait"):
        watcher.current.get().dependency_wait()
    unused = interpreter.TensorHandle(np.zeros(1, np.int32), tl.int32)
    return SimpleNamespace(get_result=lambda _: unused)


def _computed(
    text: str, constraints: str, values: list[Any], types: list[Any], pack: int
) -> list[Any]:
    """One run of the text takes `pack` elements of each block: here, neighbours in a row.

    Elements of under 32 bits share a register, and wider ones get one each.
    """
    ptx.parsed(text)  # so that an unknown instruction is named before its constraints are
    shape = values[0].data.shape if values else (1,)
    size = math.prod(shape)
    runs = -(-size // pack)
    dtypes = [interpreter._get_np_dtype(each.scalar) for each in types]
    layouts = [_layout(each, pack) for each in dtypes]
    inputs = [register for each in values for register in _registers(each.data, runs, pack)]
    outputs = [unit for unit, count in layouts for _ in range(count)]
    has_packed_bits = pack > 1 and np.dtype(bool) in [*dtypes, *(x.data.dtype for x in values)]
    if has_packed_bits or not _fits(constraints, outputs, [each.dtype for each in inputs]):
        raise ptx.unsupported(f"({constraints}) {text}")
    registers, results = iter(ptx.run(text, inputs, len(outputs))), []
    for given, dtype, (unit, count) in zip(types, dtypes, layouts, strict=True):
        bits = np.empty((runs, count), unit)
        for column in range(count):
            bits[:, column] = next(registers)
        data = (bits & 1).astype(bool) if dtype.kind == "b" else bits.view(dtype)
        results.append(interpreter.TensorHandle(data.ravel()[:size].reshape(shape), given.scalar))
    return results


def _layout(dtype: Any, pack: int) -> tuple[Any, int]:
    """The type and the number of the registers that hold `pack` elements."""
    size = min(pack * dtype.itemsize, max(dtype.itemsize, 4))
    return np.dtype(f"u{size}"), pack * dtype.itemsize // size


def _registers(data: Any, runs: int, pack: int) -> list[Any]:
    unit, count = _layout(data.dtype, pack)
    padded = data.ravel() if data.size == runs * pack else np.resize(data, runs * pack)
    return [*padded.view(unit).reshape(runs, count).T]


def _fits(constraints: str, outputs: list[Any], inputs: list[Any]) -> bool:
    """Whether the constraints ask for one PTX register for each operand, and a wide enough one."""
    listed = [each.strip().replace("&", "") for each in constraints.split(",")]
    listed = [each for each in listed if not each.startswith("~")]
    sizes = [_OPERAND_SIZES.get(each.removeprefix("="), 0) for each in listed]
    are_written = [True] * len(outputs) + [False] * len(inputs)
    return [each.startswith("=") for each in listed] == are_written and all(
        unit.itemsize <= size for unit, size in zip(outputs + inputs, sizes, strict=True)
    )
