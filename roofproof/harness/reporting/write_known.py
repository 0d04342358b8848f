"""`--write-known`: a known-failures file with which the run that was just made would pass.

An entry is never widened: what goes beyond it gets a new one. It is dropped only by a run that
tried all that it may excuse. A stale entry then goes, and one that only names its law gives its
reason to the narrower ones that replace it.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import tomlkit
from tomlkit.items import Comment, Table, Whitespace

from roofproof.harness.known.drafts import Draft, LawFindings, drafts_of
from roofproof.harness.known.entries import KnownFailure
from roofproof.harness.known.limits import LIMIT_KEYS, NO_LIMIT, Limit
from roofproof.harness.running.outcome import Outcome
from roofproof.harness.running.trials import Expectations
from roofproof.spec.known_tables import PLACEHOLDER

_MOST_ROWS_NAMED = 12


class Updated(NamedTuple):
    text: str
    left_unscoped: list[str]  # the laws whose entry this run was too narrow to replace
    left_unexcused: list[str]  # those that a stale entry excused under `also`


def updated_known_failures(
    earlier: str, outcomes: Sequence[Outcome], expected: Expectations
) -> Updated:
    """`earlier` is the file as it is now, which another run may have changed since this began."""
    document: Any = tomlkit.parse(earlier)
    excused_by = expected.excused_by
    judged = [each for each in outcomes if each.examples]
    names = [name for each in judged for name in (excused_by[each.name], each.name)]
    kept: dict[str, list[Any]] = {name: [] for name in names}
    stale: dict[str, list[Any]] = {name: [] for name in names}
    for name in kept:
        tried_it_all = _tried_all_that_it_excuses(name, outcomes, expected)
        for table in _tables_of(document, name):
            if tried_it_all and _is_stale(table, name, judged, expected.named_families):
                stale[name].append(table)
            else:
                kept[name].append(table)
    left_unscoped = [name for name, tables in kept.items() if any(map(_is_blanket, tables))]

    findings = []
    for each in judged:
        owners = (each.name, excused_by[each.name])
        if not set(owners) & set(left_unscoped):
            reasons = [t["reason"] for name in owners for t in stale[name] if _is_blanket(t)]
            findings.append(_findings(each, expected, str(reasons[0]) if reasons else None))
    drafts = drafts_of(findings, excused_by)

    for name in kept:
        new = [_table(draft) for draft in drafts if draft.findings.law == name]
        written = [_what_it_excuses(table) for table in kept[name]]  # as by a run beside this one
        new = [table for table in new if _what_it_excuses(table) not in written]
        if new or stale[name]:
            _replace(document, name, kept[name] + new, _comments_in(stale[name]))
    text = re.sub(r"\n{3,}(?=\[)", "\n\n", tomlkit.dumps(document).lstrip())
    further = {law for tables in stale.values() for each in tables for law in each.get("also", ())}
    left_unexcused = [o.name for o in judged if o.excused and excused_by[o.name] in further]
    return Updated(text, left_unscoped, list(dict.fromkeys(left_unexcused)))


def _findings(outcome: Outcome, expected: Expectations, reason: str | None) -> LawFindings:
    return LawFindings(
        outcome.name,
        outcome.subject,
        is_a_kernels=outcome.subject in expected.kernels,
        has_a_given_model=outcome.model is not None,
        causes=outcome.remarks.causes,
        held_families=outcome.families,
        held_examples=outcome.remarks.held_examples,
        reason=reason,
    )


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


def _is_blanket(table: Any) -> bool:
    return not any(_what_it_excuses(table).values())


def _what_it_excuses(table: Any) -> dict[str, Any]:
    keys = table.unwrap()
    return {key: keys.get(key) for key in ("model_types", "when", "also", *LIMIT_KEYS)}


def _is_stale(table: Any, name: str, judged: Sequence[Outcome], families: Sequence[str]) -> bool:
    model_types, when = _scope_of(table)
    if families and not (model_types and set(model_types) <= set(families)):
        return False  # it also excuses families that this run left out

    def is_this_table(entry: KnownFailure) -> bool:
        has_its_scope = (entry.model_types, entry.when or "") == (model_types, when)
        return has_its_scope and entry.reason == " ".join(table["reason"].split())

    own = [each for each in judged if each.name == name]
    return bool(own) and all(any(map(is_this_table, o.remarks.stale_entries)) for o in own)


def _table(draft: Draft) -> Any:
    own = draft.failures[draft.findings.law]
    shown = min(own, key=lambda each: (not each.can_be_stored, len(str(each.example))))
    arguments = {name: value for name, value in shown.example.items() if name != "row"}
    found = "".join(char if char.isprintable() else "?" for char in shown.message)
    (_, limit), *further = draft.limits.items()
    when = draft.when or _rows_named(draft, limit)
    # An entry with no scope is stale on a seed that misses its bug, unless it brings an example.
    needs_an_example = not (draft.families or when) and shown.can_be_stored

    table = tomlkit.table()
    if not needs_an_example:
        table.add(tomlkit.comment(f"Such as: {json.dumps(arguments, default=repr)}"))
    table["reason"] = draft.findings.reason or f"{PLACEHOLDER} {found}"
    if draft.families:
        table["model_types"] = sorted(draft.families)
    if when:
        table["when"] = when
    table.update(limit.as_keys())
    if any(its_own != limit for _, its_own in further):
        for law, its_own in further:
            table.add(tomlkit.key(["also", law]), _inline(its_own.as_keys()))
    elif further:
        table["also"] = tomlkit.item([law for law, _ in further]).multiline(len(further) > 2)
    if needs_an_example:
        table["counterexample"] = _inline(shown.example)
    return table


def _rows_named(draft: Draft, limit: Limit) -> str | None:
    """Fixed rows that are of no model have no other scope than their names."""
    if draft.families or limit != NO_LIMIT:
        return None
    rows = {each.example.get("entry") for own in draft.failures.values() for each in own}
    if None in rows or len(rows) > _MOST_ROWS_NAMED:
        return None
    return " or ".join(sorted(f"entry == {row!r}" for row in rows))


def _inline(keys: dict[str, Any]) -> Any:
    table = tomlkit.inline_table()
    for key, value in keys.items():
        table[key] = _inline(value) if isinstance(value, dict) else value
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
