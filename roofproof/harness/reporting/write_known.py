"""`--write-known`: a known-failures file with which the run that was just made would pass.

An entry is dropped only by a run that tried all that the entry may excuse. An entry with no scope
then gives its reason to the narrower ones that replace it, and a stale one goes.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import tomlkit
from tomlkit.items import Comment, Table, Whitespace

from roofproof.harness.known.entries import PLACEHOLDER, KnownFailure
from roofproof.harness.known.narrowing import Scope, narrowest
from roofproof.harness.running.outcome import Outcome
from roofproof.harness.running.trials import Expectations


class Updated(NamedTuple):
    text: str
    left_unscoped: list[str]  # the laws whose entry this run was too narrow to replace


def updated_known_failures(
    earlier: str, outcomes: Sequence[Outcome], expected: Expectations
) -> Updated:
    """`earlier` is the file as it is now, which another run may have changed since this began."""
    document: Any = tomlkit.parse(earlier)
    excused_by = expected.excused_by
    judged = [each for each in outcomes if each.examples]
    names = [name for each in judged for name in (excused_by[each.name], each.name)]
    left_unscoped = []
    for name in dict.fromkeys(names):
        tried_it_all = _tried_all_that_it_excuses(name, outcomes, expected)
        stale, kept = [], []
        for table in _tables_of(document, name):
            if tried_it_all and _is_stale(table, name, judged, expected.named_families):
                stale.append(table)
            else:
                kept.append(table)
        if any(map(_is_unscoped, kept)):
            left_unscoped.append(name)
            continue

        reason = next((table["reason"] for table in stale if _is_unscoped(table)), None)
        own = [each for each in judged if excused_by[each.name] == name]
        scopes = narrowest([seen for each in own for seen in each.remarks.observations])
        kept_scopes = [_scope_of(table) for table in kept]
        new = [_table(scope, reason) for scope in scopes]
        new = [table for table in new if _scope_of(table) not in kept_scopes]
        if new or stale:
            _replace(document, name, kept + new, _comments_in(stale))
    text = re.sub(r"\n{3,}(?=\[)", "\n\n", tomlkit.dumps(document).lstrip())
    return Updated(text, left_unscoped)


def _tried_all_that_it_excuses(
    name: str, outcomes: Sequence[Outcome], expected: Expectations
) -> bool:
    """An entry excuses its own law, and each law that repeats that one."""
    excused = {law for law, excuser in expected.excused_by.items() if name in (law, excuser)}
    if expected.named_models or not excused <= expected.fully_tried_laws(outcomes):
        return False
    own = [each for each in outcomes if each.name in excused]
    return not any(each.status == "failed" or each.remarks.stopped_early for each in own)


def _tables_of(document: Any, name: str) -> list[Any]:
    tables = document.get(name, [])
    return [*tables] if isinstance(tables, list) else [tables]


def _scope_of(table: Any) -> tuple[tuple[str, ...], str]:
    return tuple(table.get("model_types", ())), " ".join(table.get("when", "").split())


def _is_unscoped(table: Any) -> bool:
    return not any(_scope_of(table))


def _is_stale(table: Any, name: str, judged: Sequence[Outcome], families: Sequence[str]) -> bool:
    model_types, when = _scope_of(table)
    if families and not (model_types and set(model_types) <= set(families)):
        return False  # it also excuses families that this run left out

    def is_this_table(entry: KnownFailure) -> bool:
        has_its_scope = (entry.model_types, entry.when or "") == (model_types, when)
        return has_its_scope and entry.reason == " ".join(table["reason"].split())

    own = [each for each in judged if each.name == name]
    return bool(own) and all(any(map(is_this_table, o.remarks.stale_entries)) for o in own)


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


def _comments_in(dropped: Sequence[Any]) -> str:
    """What a person wrote there. To tomlkit, a comment above a table belongs to the one before."""
    lines = [
        item.as_string()
        for table in dropped
        if isinstance(table, Table)
        for _, item in table.value.body
        if isinstance(item, Comment)
    ]
    return "".join(line for line in lines if not line.startswith("# Such as: "))


def _replace(document: Any, name: str, tables: list[Any], comments: str) -> None:
    """In the place of the old tables, so that the comments around them stay where they are."""
    entries = tomlkit.aot()
    for table in tables:
        entries.append(table if isinstance(table, Table) else table.unwrap())
    if name in document and not isinstance(document[name], Table | tomlkit.items.AoT):
        del document[name]  # an inline table stands among the keys, where a table cannot
    if tables and comments:
        entries[-1].add(Whitespace(f"\n{comments}", fixed=True))
    elif comments:
        place = next(n for n, (key, _) in enumerate(document.body) if key and key.key == name)
        del document[name]
        document.body[place] = None, Whitespace(comments, fixed=True)
    if tables:
        document[name] = entries
    else:
        document.pop(name, None)
