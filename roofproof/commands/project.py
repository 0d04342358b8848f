"""`[tool.roofproof]` in the user's pyproject.toml, as defaults for a command's options."""

import contextlib
import difflib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from roofproof.harness.options import OPTIONS
from roofproof.spec.arguments import show, suggestion
from roofproof.spec.errors import BadInputError
from roofproof.spec.files import read_toml
from roofproof.spec.kinds import KINDS

_FILES = [name for name, option in OPTIONS.items() if option.form in ("input file", "output file")]
_MAYBE_FILES = [*KINDS, *(name for name, option in OPTIONS.items() if option.form == "references")]


def _project() -> tuple[Path | None, dict[str, Any]]:
    candidates = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    path = next(filter(Path.is_file, candidates), None)
    document = read_toml(path) if path else {}
    if near_miss := next(_near_misses(document), None):
        raise BadInputError(f"{path}: [{near_miss}] is not read; did you mean [tool.roofproof]?")
    tools = document.get("tool")
    table = tools.get("roofproof", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise BadInputError(f"{path}: tool.roofproof must be a table")
    if {"write-known", "write_known"} & table.keys():
        raise BadInputError(
            f"{path}: [tool.roofproof] write-known would excuse every new bug on every run; set "
            "known-failures there, and give --write-known on the command line when you mean it"
        )
    return path, table


def _near_misses(document: dict[str, Any]) -> Iterator[str]:
    """Tables that seem meant as ours. Without its options, a check would pass on the built-in
    subjects. Our name may also stand deeper, as in another tool's list of dependencies."""
    for outer, tables in document.items():
        if not isinstance(tables, dict):
            continue
        if _is_like_ours(outer.removeprefix("tool.")):
            yield f'"{outer}"' if "." in outer else outer
        if not difflib.get_close_matches(outer.lower(), ["tool"], cutoff=0.75):
            continue
        for name, table in tables.items():
            if not (isinstance(table, dict) and _is_like_ours(name)):
                continue
            if (outer, name) != ("tool", "roofproof"):
                yield f"{outer}.{name}"
            else:
                yield from (f"tool.roofproof.{k}" for k in table if isinstance(table[k], dict))


def _is_like_ours(name: str) -> bool:
    letters = re.sub(r"[\W_]", "", name.lower()).removesuffix("check")
    return bool(difflib.get_close_matches(letters, ["roofproof"], cutoff=0.82))


def projects_calculator() -> str | None:
    """Only for a hint, so a file that cannot be read has none."""
    with contextlib.suppress(BadInputError):
        path, table = _project()
        if path and "calculator" in table:
            return _from_here("calculator", str(table["calculator"]), path.parent)
    return None


def projects_files() -> dict[str, str]:
    """The files that it names for `check`, as written: its other keys may yet be refused."""
    path, table = _project()
    named = {key.replace("-", "_"): value for key, value in table.items()}
    return {
        name: _from_here(name, named[name], path.parent)
        for name in _FILES
        if path and isinstance(named.get(name), str)
    }


def project_defaults(context: click.Context) -> dict[str, Any]:
    """For the options that the command line leaves out. A subject there replaces those here."""
    path, table = _project()
    options = {
        name.lstrip("-").replace("_", "-"): option
        for option in context.command.params
        for name in (*option.opts, str(option.name))
        if option.name != "as_json"
    }

    def is_given(name: str) -> bool:
        return context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE

    defaults = {}
    for key, value in table.items():
        where, option = f"{path}: [tool.roofproof] {key}", options.get(key.replace("_", "-"))
        if not (path and isinstance(option, click.Option) and option.name):
            raise BadInputError(f"{where} is no option; {suggestion(key, options)}")
        overriding = [option.name]
        if option.name in KINDS:
            overriding = [*KINDS]
        elif option.name == "shapes":  # which are the attention kernel's
            overriding += [kind for kind in KINDS if kind != "attention"]
        if not any(map(is_given, overriding)):
            try:
                defaults[option.name] = _parsed(option, value, path.parent, context)
            except click.BadParameter as error:
                raise BadInputError(f"{where}: {error.message}") from None
    return defaults


def _parsed(option: click.Option, value: Any, folder: Path, context: click.Context) -> Any:
    values = value if isinstance(value, list) and option.multiple else [value]
    kinds = (bool,) if option.is_flag else (str, int, float)
    if any(type(each) not in kinds for each in values):
        raise click.BadParameter(f"it cannot be {show(value)}")
    texts = [_from_here(str(option.name), str(each), folder) for each in values]
    return option.type_cast_value(context, texts if option.multiple else texts[0])


def _from_here(name: str, text: str, folder: Path) -> str:
    """A path is relative to the project, wherever in it the command is run."""
    is_a_file = name in _MAYBE_FILES and os.path.lexists(folder / text.partition(":")[0])
    if not (name in _FILES or is_a_file) or Path(text).is_absolute() or folder == Path.cwd():
        return text
    return os.path.relpath(folder / text)
