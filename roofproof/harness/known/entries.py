"""Known-failures files: TOML tables that each allow a subject to fail one law, within a scope."""

import difflib
from collections.abc import Collection, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

from roofproof.harness.declaring.law import Law
from roofproof.harness.declaring.stored import migrated, problem_with
from roofproof.harness.known.scopes import Facts, check_when, names_for
from roofproof.harness.settings import Example
from roofproof.properties.strategies.configs import EVERY_FAMILY
from roofproof.spec.arguments import suggestion
from roofproof.spec.errors import BadInputError
from roofproof.spec.files import read_toml

PLACEHOLDER = "TODO: say why."
_KEYS = ("reason", "counterexample", "model_types", "when")


class KnownFailure(NamedTuple):
    reason: str
    counterexample: Example | None = None
    model_types: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    when: str | None = None

    @property
    def scope(self) -> str:
        """In words. It is empty for an entry that excuses its whole law."""
        families = ", ".join(self.model_types)
        return f"{families} when {self.when}".strip() if self.when else families

    def covers(self, example: Example) -> bool:
        if self.model_types and family_of(example) not in self.model_types:
            return False
        return self.when is None or Facts(example).satisfy(self.when)


KnownFailures = Mapping[str, Sequence[KnownFailure]]
"""By the name of their law."""


def family_of(example: Example) -> Any:
    config = example.get("config")
    return config.get("model_type") if isinstance(config, Mapping) else None


def read_known_failures(
    path: str | PathLike[str], laws: Mapping[str, Law], more_names: Collection[str] | None = ()
) -> dict[str, list[KnownFailure]]:
    """`more_names` are config keys that a `when` may name besides the drawn ones. None is any."""
    known = {}
    for name, tables in read_toml(path).items():
        if name not in laws:
            raise BadInputError(f"{path}: there is no law named {name!r}; {suggestion(name, laws)}")
        tables = tables if isinstance(tables, list) and tables else [tables]
        known[name] = [_entry(f"{path}: {name}", laws[name], each, more_names) for each in tables]
    return known


def _entry(where: str, law: Law, table: Any, more_names: Collection[str] | None) -> KnownFailure:
    reason = table.get("reason") if isinstance(table, dict) else None
    if not isinstance(reason, str) or not reason.strip():
        raise BadInputError(f'{where} must be a table with a reason = "..."')
    example = migrated(table.get("counterexample"), law)
    problems = [problem_with(example, form) for form in law.forms]
    if example is not None and all(problems):
        raise BadInputError(f"{where}.counterexample {problems[0]}")
    known = KnownFailure(
        " ".join(reason.split()),
        example,
        _model_types(where, law, table.get("model_types")),
        when=_when(where, law, table.get("when"), more_names),
    )
    if example and not known._replace(when=None).covers(example):
        raise BadInputError(f"{where}.counterexample is not of one of its model_types")
    # Only warnings, since a stored file must still open.
    warnings = [
        f"{where} has the unknown key {key!r}, which is ignored; {suggestion(key, _KEYS)}"
        for key in table
        if key not in _KEYS
    ]
    warnings += (f"{where}.model_types {typo}" for typo in _typos(known.model_types))
    if not known.scope:
        warnings.append(f"{where} has no scope, so the whole law is off; --write-known narrows it.")
    if known.reason.startswith("TODO"):
        warnings.append(f"{where} still has a placeholder for its reason.")
    return known._replace(warnings=tuple(warnings))


def _model_types(where: str, law: Law, listed: Any) -> tuple[str, ...]:
    if listed is None:
        return ()
    if not (listed and isinstance(listed, list) and all(isinstance(x, str) for x in listed)):
        raise BadInputError(f'{where}.model_types must be a list such as ["mistral"]')
    if "config" not in law.domains and not any("config" in each for each in law.pinned):
        raise BadInputError(f"{where} draws no config, so it cannot have model_types")
    return tuple(listed)


def _typos(model_types: Sequence[str]) -> Iterator[str]:
    """A name that is nothing like transformers' may be that of a model with code of its own."""
    for name in sorted(set(model_types) - set(EVERY_FAMILY)):
        from transformers import CONFIG_MAPPING

        near = difflib.get_close_matches(name.lower(), EVERY_FAMILY, 1, 0.85)
        if near and name not in CONFIG_MAPPING:
            yield f"has {name!r}, which transformers does not know; did you mean {near[0]}?"


def _when(where: str, law: Law, when: Any, more_names: Collection[str] | None) -> str | None:
    if when is None:
        return None
    if not isinstance(when, str):
        raise BadInputError(f'{where}.when must be a claim such as "tokens > sliding_window"')
    try:
        check_when(when, None if more_names is None else {*names_for(law), *more_names})
    except BadInputError as error:
        raise BadInputError(f"{where}.when: {error}") from None
    return " ".join(when.split())
