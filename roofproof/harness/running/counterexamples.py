"""Counterexamples on disk: a folder for each law, holding what it takes to load one again."""

import json
import re
from pathlib import Path

from roofproof.contracts.subject import Attachments
from roofproof.harness.declaring.law import Law
from roofproof.harness.declaring.stored import migrated, problem_with
from roofproof.harness.running.trials import GivenModel
from roofproof.harness.settings import Example
from roofproof.spec.arguments import show
from roofproof.spec.errors import BadInputError
from roofproof.spec.files import read_json
from roofproof.spec.kinds import KINDS
from roofproof.spec.writing import write_file

FORMAT = 1


def folder_for(root: str, law: Law, subject: str, model: GivenModel | None) -> Path:
    if model:
        return Path(root, law.name, _as_a_folder(model.name))
    if law.kind and KINDS[law.kind].saves_by_subject:
        return Path(root, law.name, law.kind, _as_a_folder(subject))
    if law.kind and KINDS[law.kind].saves_in_a_subfolder:
        return Path(root, law.name, law.kind)
    return Path(root, law.name)


def _as_a_folder(name: str) -> str:
    return re.sub(r"\W+", "-", name).strip("-")[-100:]


def save(folder: Path, example: Example, attachments: Attachments) -> Path:
    """Returns the file that a person would want to load."""
    path = _write(folder / "example.json", {"format": FORMAT, "arguments": example})
    if "config" in example:
        path = _write(folder / "config.json", example["config"])
    for name, write in attachments.items():
        path = folder / name
        write(path)
    return path


def load(folder: Path, law: Law) -> Example | None:
    """The example saved here, or None. One that cannot be used raises BadInputError."""
    if not (path := folder / "example.json").exists():
        return None
    document = read_json(path)
    if document.get("format") != FORMAT:
        raise BadInputError(f"{path} has format {show(document.get('format'))}, not {FORMAT}")
    example = migrated(document.get("arguments"), law)
    if problem := problem_with(example, law):
        raise BadInputError(f"{path} {problem}")
    return dict(example)


def _write(path: Path, document: object) -> Path:
    write_file(path, json.dumps(document, indent=2) + "\n")
    return path
