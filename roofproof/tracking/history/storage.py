"""Saved runs, in pytest-benchmark's own layout: STORAGE/MACHINE/NUMBER_NAME.json."""

import json
import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pytest_benchmark.utils import get_machine_id

from roofproof.spec.arguments import show, suggestion
from roofproof.spec.errors import BadInputError
from roofproof.spec.files import read_json
from roofproof.spec.writing import locked, write_file
from roofproof.tracking.history.runs import Run, read_run


class SavedRun(NamedTuple):
    name: str
    path: Path
    run: Run


class SavedRuns:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder)
        self.runs: list[SavedRun] = []  # oldest first
        self.damaged: list[Path] = []
        for path in self._files():
            try:
                self.runs.append(SavedRun(_name(path), path, read_run(read_json(path))))
            except BadInputError:
                self.damaged.append(path)

    def history(self, name: str, device: str | None = None) -> list[SavedRun]:
        """The whole runs of that name, oldest first. `name` may also be one run, or its file."""
        named = self._named(name)
        on_device = [saved for saved in named if device in (None, saved.run.device)]
        if not on_device:
            raise BadInputError(
                f"{name} was run on {named[-1].run.device}, and this is {device}: "
                "runs from different devices are never compared"
            )
        # If the user picks out a run that was left out of the baseline, it is still the one meant.
        if all(saved.run.standing == "regressed" for saved in on_device):
            return [_changed(each, standing="baseline", doubted=()) for each in on_device]
        if len(on_device) == 1:
            return [_changed(on_device[0], doubted=())]
        return on_device

    def saved_as(self, name: str, device: str) -> list[SavedRun]:
        """The runs that a new one of that name would join. There may be none."""
        if any((saved.name, saved.run.device) == (name, device) for saved in self.runs):
            return self.history(name, device)
        return []

    def damaged_runs_of(self, name: str) -> list[Path]:
        return [path for path in self.damaged if _name(path) == name]

    def _named(self, name: str) -> list[SavedRun]:
        if named := [saved for saved in self.runs if name in (saved.name, saved.path.stem)]:
            return named
        if os.path.isfile(name):  # noqa: PTH113 - Path's raises for an overlong name
            document = read_json(name)
            try:
                return [SavedRun(name, Path(name), read_run(document))]
            except BadInputError as error:
                raise BadInputError(f"{name} is damaged: {error}") from None
        if damaged := self.damaged_runs_of(name):
            raise BadInputError(f"{damaged[-1]} is damaged; save again, with --accept")
        names = dict.fromkeys(saved.name for saved in self.runs)
        hint = suggestion(name, names) if names else "save one first, with --save alone"
        raise BadInputError(f"{self._folder} has no run named {show(name)}; {hint}")

    def check_can_save(self, name: str) -> None:
        """So that a mistake is found before the benchmarks run, and not after."""
        if not re.fullmatch(r"\w[\w.-]{0,99}", name):
            raise BadInputError(
                f"a run's name takes letters, digits, '.', '-' and '_', not {show(name)}"
            )
        try:
            (self._folder / get_machine_id()).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._folder / get_machine_id()).close()
        except OSError as error:
            raise BadInputError(f"cannot save in {self._folder}: {error.strerror}") from None

    def save(self, name: str, document: Mapping[str, Any]) -> Path:
        """Under a new number, and whole or not at all."""
        self.check_can_save(name)
        with locked(self._folder / "numbering"):
            number = 1 + max(map(_number, self._files()), default=0)
            path: Path = self._folder / get_machine_id() / f"{number:04}_{name}.json"
            write_file(path, json.dumps(document, indent=1))
        return path

    def _files(self) -> list[Path]:
        numbered = (path for path in self._folder.glob("*/*_*.json") if _number(path))
        return sorted(numbered, key=_number)


def _changed(saved: SavedRun, **fields: Any) -> SavedRun:
    return saved._replace(run=saved.run._replace(**fields))


def _name(path: Path) -> str:
    return path.stem.partition("_")[2]


def _number(path: Path) -> int:
    digits = path.name.partition("_")[0]
    return int(digits) if digits.isdecimal() else 0
