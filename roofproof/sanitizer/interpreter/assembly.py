"""Runs a kernel's inline assembly."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from roofproof.compat.patch import patch
from roofproof.sanitizer import watcher
from roofproof.sanitizer.limits import SimulationLimitError

_LONGEST_ASSEMBLY = 60  # characters, in a message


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


def _assembled(builder: Any, text: str, *rest: Any, **named: Any) -> Any:
    """Launches run one after another, so those for a dependent launch have nothing to do."""
    if not text.startswith("griddepcontrol."):
        instruction = " ".join(text.split())[:_LONGEST_ASSEMBLY]
        why = f"Triton's interpreter cannot run inline assembly, such as `{instruction}`"
        raise SimulationLimitError("inline assembly", why)
    if text.startswith("griddepcontrol.wait"):
        watcher.current.get().dependency_wait()
    unused = interpreter.TensorHandle(np.zeros(1, np.int32), tl.int32)
    return SimpleNamespace(get_result=lambda _: unused)
