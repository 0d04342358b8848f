"""Counterexamples on disk: a folder for each law, holding what it takes to load one again."""

import json
import re
from pathlib import Path

from roofproof.properties.harness.settings import Example
from roofproof.properties.harness.subject import Attachments
from roofproof.spec.errors import BadInputError
from roofproof.spec.files import read_json

FORMAT = 1


def folder_for(root: str, law: str, model: str | None) -> Path:
    return Path(root, law, re.sub(r"\W+", "-", model or "").strip("-")[-100:])


def save(folder: Path, example: Example, attachments: Attachments) -> Path:
    """Returns the file that a person would want to load."""
    folder.mkdir(parents=True, exist_ok=True)
    path = _write(folder / "example.json", {"format": FORMAT, "arguments": example})
    if "config" in example:
        path = _write(folder / "config.json", example["config"])
    for name, write in attachments.items():
        write(path := folder / name)
    return path


def load(folder: Path) -> Example | None:
    """The example saved here, or None. A damaged file is ignored, since the search runs anyway."""
    try:
        example = read_json(folder / "example.json").get("arguments")
    except BadInputError:
        return None
    return example if isinstance(example, dict) else None


def _write(path: Path, document: object) -> Path:
    path.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")
    return path
