"""What the known-failures files of `check` and of `sanitize` have in common."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from roofproof.spec.arguments import suggestion
from roofproof.spec.errors import BadInputError

PLACEHOLDER = "TODO: say why."


def is_a_placeholder(reason: str) -> bool:
    return reason.startswith("TODO")


def checked_tables(
    path: str | PathLike[str],
    document: dict[str, Any],
    name: str,
    texts: Sequence[str],
    optional: Sequence[str] = (),
) -> list[tuple[str, dict[str, Any]]]:
    """The `[[name]]` tables, each with its place for a message. Each has the keys in `texts`."""
    tables = document.get(name, [])
    if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        raise BadInputError(f"{path}: write each of the {name} as a [[{name}]] table")
    placed = [(f"{path}: {name}[{number}]", table) for number, table in enumerate(tables)]
    keys = [*texts, *optional]
    for where, table in placed:
        for key in sorted(table.keys() - set(keys)):
            raise BadInputError(f"{where} has the unknown key {key!r}; {suggestion(key, keys)}")
        for key in texts:
            if not (isinstance(table.get(key), str) and table[key].strip()):
                raise BadInputError(f'{where} must have a {key} = "..."')
    return placed
