"""Known-failures files: a TOML table for each law that a subject is allowed to fail."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, NamedTuple

from roofproof.properties.harness.declaration import Law
from roofproof.properties.harness.settings import Example
from roofproof.spec.arguments import suggestion
from roofproof.spec.errors import BadInputError
from roofproof.spec.files import read_toml

_KEYS = ("reason", "counterexample", "model_types")


class KnownFailure(NamedTuple):
    reason: str
    counterexample: Example | None = None
    model_types: tuple[str, ...] = ()  # its scope; with none, it excuses the whole law
    warnings: tuple[str, ...] = ()

    def covers(self, example: Example) -> bool:
        return not self.model_types or example["config"].get("model_type") in self.model_types


def read_known_failures(
    path: str | PathLike[str], laws: Mapping[str, Law]
) -> dict[str, KnownFailure]:
    known = {}
    for name, table in read_toml(path).items():
        if name not in laws:
            raise BadInputError(f"{path}: there is no law named {name!r}; {suggestion(name, laws)}")
        known[name] = _entry(str(path), laws[name], table)
    return known


def _entry(path: str, law: Law, table: Any) -> KnownFailure:
    where = f"{path}: {law.name}"
    reason = table.get("reason") if isinstance(table, dict) else None
    if not isinstance(reason, str) or not reason.strip():
        raise BadInputError(f'{path}: [{law.name}] must be a table with a reason = "..."')
    example, arguments = table.get("counterexample"), law.domains.keys()
    if example is not None and (not isinstance(example, dict) or example.keys() != arguments):
        raise BadInputError(f"{where}.counterexample must give {', '.join(arguments)}")
    if example and not isinstance(example.get("config", {}), dict):
        raise BadInputError(f"{where}.counterexample.config must be a table")
    scope = table.get("model_types")
    if scope is not None:
        if not (scope and isinstance(scope, list) and all(isinstance(x, str) for x in scope)):
            raise BadInputError(f'{where}.model_types must be a list such as ["mistral"]')
        if "config" not in arguments:
            raise BadInputError(f"{where} draws no config, so it cannot have model_types")
    # Only a warning, since earlier releases ignored such keys and those files must still open.
    warnings = tuple(
        f"{where} has the unknown key {key!r}, which is ignored; {suggestion(key, _KEYS)}"
        for key in table
        if key not in _KEYS
    )
    known = KnownFailure(" ".join(reason.split()), example, tuple(scope or ()), warnings)
    if example and not known.covers(example):
        raise BadInputError(f"{where}.counterexample is not of one of its model_types")
    return known
