"""Counterexamples on disk: a folder for each law, holding what it takes to load one again."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from roofproof.harness.declaring.law import Law
from roofproof.harness.settings import Example
from roofproof.spec.arguments import show
from roofproof.spec.errors import BadInputError
from roofproof.spec.files import read_json
from roofproof.spec.writing import write_file

FORMAT = 1
_MAY_BE_ZERO = ("window", "room", "seed", "shared_prefix")
Attachments = Mapping[str, Callable[[Path], None]]
"""Files to save beside a counterexample: each file's name, and a function that writes it."""


def folder_for(root: str, law: str, model: str | None) -> Path:
    return Path(root, law, re.sub(r"\W+", "-", model or "").strip("-")[-100:])


def save(folder: Path, example: Example, attachments: Attachments) -> Path:
    """Returns the file that a person would want to load."""
    path = _write(folder / "example.json", {"format": FORMAT, "arguments": example})
    if "config" in example:
        path = _write(folder / "config.json", example["config"])
    for name, write in attachments.items():
        write(path := folder / name)
    return path


def load(folder: Path, law: Law) -> Example | None:
    """The example saved here, or None. One that cannot be used raises BadInputError."""
    if not (path := folder / "example.json").exists():
        return None
    document = read_json(path)
    if document.get("format") != FORMAT:
        raise BadInputError(f"{path} has format {show(document.get('format'))}, not {FORMAT}")
    example: Any = document.get("arguments")
    example = law.later_arguments | example if isinstance(example, dict) else example
    if problem := problem_with(example, law):
        raise BadInputError(f"{path} {problem}")
    return dict(example)


def problem_with(example: Any, law: Law) -> str | None:
    """Why a stored example is none of this law's. Its values must be like the pinned ones."""
    if not isinstance(example, dict) or example.keys() != law.domains.keys():
        return f"must give {', '.join(law.domains)}"
    if not isinstance(example.get("config", {}), dict):
        return "must give config as a table"
    return next(_unlike(example, law.typical), None)


def _unlike(values: Example, pinned: Example) -> Iterator[str]:
    for name in sorted(values.keys() & pinned.keys() - {"config"}):
        value, usual = values[name], pinned[name]
        kinds = (int, float) if type(usual) is float else (type(usual),)
        is_a_count = type(usual) is int and name not in _MAY_BE_ZERO
        if type(value) not in kinds or (is_a_count and value < 1):
            yield f"has {name} = {show(value)}, where a value such as {show(usual)} is needed"
        elif isinstance(value, dict):
            yield from _unlike(value, usual)


def _write(path: Path, document: object) -> Path:
    write_file(path, json.dumps(document, indent=2) + "\n")
    return path
