"""`--write-known`: a known-failures file with which the run that was just made would pass."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import tomlkit

from roofproof.properties.harness.declaration import Law
from roofproof.properties.harness.known import PLACEHOLDER
from roofproof.properties.harness.narrowing import Scope, narrowest
from roofproof.properties.harness.outcome import Observation, Outcome


def known_failures_toml(outcomes: Sequence[Outcome], laws: Sequence[Law], earlier: str = "") -> str:
    """The `earlier` file keeps its comments and its scoped entries, unless those are stale. An
    entry with no scope gives its reason to the narrower ones that replace it."""
    document: Any = tomlkit.parse(earlier)
    repeated = {law.name: law.repeats or law.name for law in laws}
    observed, stale = defaultdict[str, list[Observation]](list), defaultdict[str, set[int]](set)
    for outcome in outcomes:
        if outcome.examples:
            observed[repeated[outcome.name]] += outcome.remarks.observations
            stale[outcome.name] |= {*outcome.remarks.stale_entries}
    for name in dict.fromkeys([*observed, *stale]):
        tables = document.get(name, [])
        tables = [*tables] if isinstance(tables, list) else [tables]
        dropped = [tables[number] for number in sorted(stale[name])]
        reason = next(
            (t["reason"] for t in dropped if not t.keys() & {"when", "model_types"}), None
        )
        new = [_table(scope, reason) for scope in narrowest(observed[name])]
        if new or dropped:
            kept = [table for number, table in enumerate(tables) if number not in stale[name]]
            _replace(document, name, [*kept, *new])
    return re.sub(r"\n{3,}(?=\[)", "\n\n", tomlkit.dumps(document).lstrip())


def _table(scope: Scope, reason: str | None) -> Any:
    table = tomlkit.table()
    found = "".join(char if char.isprintable() else "?" for char in scope.first.violation or "")
    table.add(tomlkit.comment(f"Such as: {scope.first.example}"))
    table["reason"] = str(reason or f"{PLACEHOLDER} {found}")
    if scope.model_types:
        table["model_types"] = scope.model_types
    if scope.when:
        table["when"] = scope.when
    return table


def _replace(document: Any, name: str, tables: list[Any]) -> None:
    document.pop(name, None)
    if tables:
        entries = tomlkit.aot()
        for table in tables:
            entries.append(table if isinstance(table, tomlkit.items.Table) else table.unwrap())
        document[name] = entries
