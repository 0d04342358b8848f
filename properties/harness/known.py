"""Known-failures files: a TOML table for each law, with a reason and perhaps a counterexample."""

from collections.abc import Mapping
from os import PathLike
from typing import NamedTuple

from roofproof.properties.harness.declaration import Law
from roofproof.properties.harness.settings import Example
from roofproof.spec.arguments import suggestion
from roofproof.spec.errors import BadInputError
from roofproof.spec.files import read_toml


class KnownFailure(NamedTuple):
    reason: str
    counterexample: Example | None = None


def read_known_failures(
    path: str | PathLike[str], laws: Mapping[str, Law]
) -> dict[str, KnownFailure]:
    known = {}
    for name, table in read_toml(path).items():
        if name not in laws:
            raise BadInputError(f"{path}: there is no law named {name!r}; {suggestion(name, laws)}")
        reason = table.get("reason") if isinstance(table, dict) else None
        if not isinstance(reason, str) or not reason.strip():
            raise BadInputError(f'{path}: [{name}] must be a table with a reason = "..."')
        example, arguments = table.get("counterexample"), laws[name].domains.keys()
        if example is not None and (not isinstance(example, dict) or example.keys() != arguments):
            raise BadInputError(f"{path}: {name}.counterexample must give {', '.join(arguments)}")
        known[name] = KnownFailure(" ".join(reason.split()), example)
    return known
