"""Reads the golden files, and compares an answer with an entry of one."""

import functools
import importlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from roofproof.harness.errors import ViolationError
from roofproof.spec.files import read_json, read_toml

FOLDER = Path(__file__).parent


def assert_matches(entry: str, got: Any, want: Any) -> None:
    """Everything in `want` is in `got`. The course's sizes can be fractions of a byte."""
    if isinstance(want, Mapping):
        for key in want:
            if key not in got:
                raise ViolationError(f"{entry}: the answer has no {key}")
            assert_matches(f"{entry}.{key}", got[key], want[key])
        return
    same = math.isclose(got, want, rel_tol=1e-9) if isinstance(want, float) else got == want
    if not same:
        raise ViolationError(f"{entry} is pinned as {want!r}, but comes out as {got!r}")


def assert_near(entry: str, got: float, want: float, within: float) -> None:
    if not abs(got - want) <= within:
        raise ViolationError(f"{entry} is pinned as {want:,}, but comes out as {got:,.2f}")


def rows_of(file: str, section: str) -> list[dict[str, Any]]:
    """A law's pinned examples: each row, with the name that a mismatch is reported under."""
    rows = document(file)[section]
    return [{"entry": f"{file}: {section}[{i}]", "row": row} for i, row in enumerate(rows)]


def examples_of(file: str, section: str) -> list[dict[str, Any]]:
    """As `rows_of`, for a law about any calculator. What a scope may name is an argument too."""
    examples, models = rows_of(file, section), document(file).get("models", {})
    for each in examples:
        row = each["row"]
        each |= {key: row[key] for key in ("config", "tokens", "recipe", "tp", "pp") if key in row}
        if isinstance(row.get("config"), str):
            each["config"] = models[row["config"]]["config"]
    return examples


@functools.cache
def document(file: str) -> dict[str, Any]:
    return (read_toml if file.endswith(".toml") else read_json)(FOLDER / file)


def built_in(name: str) -> Any:
    """A function of the exact calculator, or with `course.` before it, of the course's."""
    module, _, function = f"roofproof.impl.{name}".rpartition(".")
    return getattr(importlib.import_module(module), function)
