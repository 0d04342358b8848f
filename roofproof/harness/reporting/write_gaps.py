"""`--write-known`: the `[[gaps]]` with which the run that was just made would pass."""

from collections.abc import Sequence
from typing import Any

import tomlkit

from roofproof.harness.known.accepted_gaps import TABLE, AcceptedGap, Gap
from roofproof.spec.known_tables import PLACEHOLDER
from roofproof.text import printable


def with_accepted_gaps(text: str, gaps: Sequence[Gap]) -> str:
    """An entry that is there already stays as it is. A gap that has grown gets a second one."""
    document: Any = tomlkit.parse(text)
    earlier = [
        AcceptedGap(table["name"], table["reason"], tuple(table.get("functions", ())))
        for table in document.get(TABLE, [])
    ]
    new = [gap for gap in gaps if not any(entry.accepts(gap) for entry in earlier)]
    if not new:
        return text
    tables = tomlkit.aot()
    for gap in new:
        table = {"name": gap.name, "reason": f"{PLACEHOLDER} {printable(gap.reason)}"}
        tables.append(table | {"functions": list(gap.functions)} if gap.functions else table)
    if isinstance(document.get(TABLE), tomlkit.items.Array):  # inline, so no table may follow
        document[TABLE].extend(table.unwrap() for table in tables)
        return tomlkit.dumps(document)
    return f"{text.rstrip()}\n\n{tomlkit.dumps({TABLE: tables})}".lstrip()
