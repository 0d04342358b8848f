"""The `[[gaps]]` of a known-failures file: what the user named, and accepts as unjudged."""

from os import PathLike
from pathlib import PurePath
from typing import Any, NamedTuple

from roofproof.spec.arguments import suggestion
from roofproof.spec.errors import BadInputError
from roofproof.spec.files import read_toml
from roofproof.spec.known_tables import checked_tables
from roofproof.spec.schema import QUESTIONS

TABLE = "gaps"


class Gap(NamedTuple):
    """Something that the user named, and that went unjudged."""

    name: str  # of the model, the family, the law or the feature
    reason: str
    remedy: str
    subject: str
    functions: tuple[str, ...] = ()  # of a calculator: those that went unjudged on it


class AcceptedGap(NamedTuple):
    name: str
    reason: str
    functions: tuple[str, ...] = ()  # with none, it accepts any

    def is_named(self, name: str) -> bool:
        """A model's path may start otherwise when the check is run from another folder."""
        ours, theirs = (_path_parts(each) for each in (self.name, name))
        shared = min(len(ours), len(theirs))
        is_a_file = PurePath(name).suffix == ".json"
        return ours == theirs or (is_a_file and shared > 0 and ours[-shared:] == theirs[-shared:])

    def accepts(self, gap: Gap) -> bool:
        is_within_its_limit = not self.functions or set(gap.functions) <= set(self.functions)
        return self.is_named(gap.name) and is_within_its_limit


def read_accepted_gaps(path: str | PathLike[str]) -> list[AcceptedGap]:
    tables = checked_tables(path, read_toml(path), TABLE, ["name", "reason"], ["functions"])
    return [_entry(where, table) for where, table in tables]


def _entry(where: str, table: dict[str, Any]) -> AcceptedGap:
    functions = table.get("functions", [])
    if not (isinstance(functions, list) and all(isinstance(each, str) for each in functions)):
        raise BadInputError(f'{where}.functions must be a list such as ["kv_cache_bytes"]')
    for name in functions:
        if name not in QUESTIONS:
            raise BadInputError(f"{where}: no function {name!r}; {suggestion(name, QUESTIONS)}")
    return AcceptedGap(table["name"], " ".join(table["reason"].split()), tuple(functions))


def _path_parts(name: str) -> list[str]:
    return [part for part in PurePath(name).parts if part != ".."]
