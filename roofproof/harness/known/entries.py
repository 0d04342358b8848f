"""Known-failures files: TOML tables that each excuse one bug, within a scope and a limit."""

import difflib
from collections.abc import Collection, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

from roofproof.harness.declaring.law import Law
from roofproof.harness.declaring.stored import migrated, problem_with
from roofproof.harness.known import accepted_gaps
from roofproof.harness.known.limits import LIMIT_KEYS, NO_LIMIT, Limit, Symptom, read_limit
from roofproof.harness.known.scopes import Facts, check_when, names_for
from roofproof.harness.settings import Example
from roofproof.properties.strategies.configs import EVERY_FAMILY
from roofproof.spec.arguments import suggestion
from roofproof.spec.errors import BadInputError
from roofproof.spec.files import read_toml
from roofproof.spec.known_tables import is_a_placeholder

_KEYS = ("reason", "counterexample", "model_types", "when", "also", *LIMIT_KEYS)


class KnownFailure(NamedTuple):
    reason: str
    counterexample: Example | None = None
    model_types: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    when: str | None = None
    limit: Limit = NO_LIMIT
    also: tuple[str, ...] = ()  # the further laws that it excuses
    written_under: str | None = None  # in the copy for such a law: the law that heads the entry

    @property
    def scope(self) -> str:
        """In words. It is empty for an entry that excuses its whole law."""
        families = ", ".join(self.model_types)
        return f"{families} when {self.when}".strip() if self.when else families

    def covers(self, example: Example) -> bool:
        if self.model_types and family_of(example) not in self.model_types:
            return False
        return self.when is None or Facts(example).satisfy(self.when)

    def excuses(self, example: Example, symptom: Symptom) -> bool:
        return self.covers(example) and not self.limit.why_passed(example, symptom)

    @property
    def is_blanket(self) -> bool:
        """It says only that its law fails, so `--write-known` may replace it with narrower ones."""
        return not (self.scope or self.also or self.written_under) and self.limit == NO_LIMIT


KnownFailures = Mapping[str, Sequence[KnownFailure]]
"""By the name of their law."""


def family_of(example: Example) -> Any:
    config = example.get("config")
    return config.get("model_type") if isinstance(config, Mapping) else None


def read_known_failures(
    path: str | PathLike[str], laws: Mapping[str, Law], more_names: Collection[str] | None = ()
) -> dict[str, list[KnownFailure]]:
    """`more_names` are config keys that a `when` may name besides the drawn ones. None is any."""
    known: dict[str, list[KnownFailure]] = {}
    for name, tables in read_toml(path).items():
        if name == accepted_gaps.TABLE:
            continue
        if name not in laws:
            raise BadInputError(f"{path}: there is no law named {name!r}; {suggestion(name, laws)}")
        where = f"{path}: {name}"
        for table in tables if isinstance(tables, list) and tables else [tables]:
            entry = _entry(where, laws[name], table, more_names)
            further = _further_laws(f"{where}.also", table.get("also", []), entry.limit, laws)
            known.setdefault(name, []).append(entry._replace(also=tuple(further)))
            for other, limit in further.items():
                if entry.model_types and not _has_configs(laws[other]):
                    raise BadInputError(f"{where} has model_types, and {other} draws no config")
                copy = entry._replace(counterexample=None, warnings=(), limit=limit)
                known.setdefault(other, []).append(copy._replace(written_under=name))
    return known


def _further_laws(where: str, also: Any, limit: Limit, laws: Mapping[str, Law]) -> dict[str, Limit]:
    """The laws in a list share the entry's limit. Those in a table each have their own."""
    if isinstance(also, list) and all(isinstance(name, str) for name in also):
        limits = dict.fromkeys(also, limit)
    elif isinstance(also, dict) and all(isinstance(keys, dict) for keys in also.values()):
        limits = {}
        for name, keys in also.items():
            if unknown := sorted(keys.keys() - set(LIMIT_KEYS)):
                hint = suggestion(unknown[0], LIMIT_KEYS)
                raise BadInputError(f"{where}.{name} has the unknown key {unknown[0]!r}; {hint}")
            limits[name] = read_limit(f"{where}.{name}", keys)
    else:
        raise BadInputError(f"{where} must be a list of laws, or a table of laws and their limits")
    for name in limits:
        if name not in laws:
            raise BadInputError(
                f"{where}: there is no law named {name!r}; {suggestion(name, laws)}"
            )
    return limits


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
        limit=read_limit(where, table),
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
    if not (known.scope or example) and known.limit == NO_LIMIT:
        warnings.append(f"{where} has no scope, so the whole law is off; --write-known narrows it.")
    if is_a_placeholder(known.reason):
        warnings.append(f"{where} still has a placeholder for its reason.")
    return known._replace(warnings=tuple(warnings))


def _model_types(where: str, law: Law, listed: Any) -> tuple[str, ...]:
    if listed is None:
        return ()
    if not (listed and isinstance(listed, list) and all(isinstance(x, str) for x in listed)):
        raise BadInputError(f'{where}.model_types must be a list such as ["mistral"]')
    if not _has_configs(law):
        raise BadInputError(f"{where} draws no config, so it cannot have model_types")
    return tuple(listed)


def _has_configs(law: Law) -> bool:
    return "config" in law.domains or any("config" in each for each in law.pinned)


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
    if law.kind == "op":  # whose sizes may have any name
        more_names = None
    try:
        check_when(when, None if more_names is None else {*names_for(law), *more_names})
    except BadInputError as error:
        raise BadInputError(f"{where}.when: {error}") from None
    return " ".join(when.split())
