"""The known failures of `sanitize`: findings by kernel and kind, and tests that cannot be run."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from roofproof.sanitizer.findings import Finding
from roofproof.sanitizing.kinds import FAULTS
from roofproof.sanitizing.records import Record
from roofproof.spec.arguments import suggestion
from roofproof.spec.errors import BadInputError
from roofproof.spec.files import read_text, read_toml
from roofproof.spec.known_tables import PLACEHOLDER, checked_tables
from roofproof.spec.writing import locked, write_file
from roofproof.text import printable


class KnownFinding(NamedTuple):
    kernel: str
    kind: str
    reason: str
    tensors: Sequence[str] = ()  # the kernel's arguments that it is limited to

    def excuses(self, kind: str, finding: Finding) -> bool:
        is_on_its_tensors = not self.tensors or finding.tensor in self.tensors
        return (self.kernel, self.kind) == (finding.kernel, kind) and is_on_its_tensors


class KnownGap(NamedTuple):
    name: str  # of a test, of a test function with all its cases, or of a class or a file
    reason: str

    def accepts(self, test: str) -> bool:
        return test == self.name or test.startswith((f"{self.name}[", f"{self.name}::"))


class Known(NamedTuple):
    findings: Sequence[KnownFinding] = ()
    gaps: Sequence[KnownGap] = ()


def read_known(files: Collection[str]) -> Known:
    findings, gaps = list[KnownFinding](), list[KnownGap]()
    for file in files:
        document = read_toml(file)
        for name in sorted(document.keys() - {"findings", "gaps"}):
            raise BadInputError(
                f"{file} has {name!r}, and the known failures of sanitize have only [[findings]] "
                "and [[gaps]]. Those of check need a file of their own"
            )
        texts = ["kernel", "kind", "reason"]
        for where, table in checked_tables(file, document, "findings", texts, ["tensors"]):
            findings.append(_finding(where, table))
        for _, table in checked_tables(file, document, "gaps", ["name", "reason"]):
            gaps.append(KnownGap(**table))
    return Known(findings, gaps)


def _finding(where: str, table: dict[str, Any]) -> KnownFinding:
    if (kind := table["kind"]) not in FAULTS:
        raise BadInputError(f"{where} has the unknown kind {kind!r}; {suggestion(kind, FAULTS)}")
    tensors = table.get("tensors", ["any"])
    if not (tensors and isinstance(tensors, list) and all(isinstance(t, str) for t in tensors)):
        raise BadInputError(f'{where}.tensors must be a list such as ["out_ptr"]')
    return KnownFinding(**table)


def write_known(
    file: str, start_from: str | None, faults: Sequence[tuple[str, Finding]], gaps: Sequence[Record]
) -> None:
    """Adds what it does not yet excuse. What is there stays as it is, comments included."""
    import tomlkit  # which a bare GPU image lacks

    with locked(file):
        source = file if Path(file).is_file() else start_from
        known = read_known([source] if source else [])
        text = read_text(source) if source else ""
        document: Any = tomlkit.parse(text)
        added = ""
        for name, tables in (
            ("findings", _new_findings(known, faults)),
            ("gaps", _new_gaps(known, gaps)),
        ):
            if isinstance(document.get(name), tomlkit.items.Array):  # inline: no table may follow
                document[name].extend(tables)
            else:
                added += "".join(f"\n[[{name}]]\n{tomlkit.dumps(table)}" for table in tables)
        if added or source != file or tomlkit.dumps(document) != text:
            whole = f"{tomlkit.dumps(document).rstrip()}\n{added}".lstrip()
            write_file(file, re.sub(r"\r?\n", "\r\n" if "\r\n" in text else "\n", whole))


def _new_findings(known: Known, faults: Sequence[tuple[str, Finding]]) -> list[dict[str, Any]]:
    tensors: dict[tuple[str, str], set[str | None]] = {}
    for kind, finding in faults:
        if not any(entry.excuses(kind, finding) for entry in known.findings):
            tensors.setdefault((finding.kernel, kind), set()).add(finding.tensor)
    tables = []
    for (kernel, kind), names in sorted(tensors.items()):
        table: dict[str, Any] = {"kernel": kernel, "kind": kind}
        if None not in names:
            table["tensors"] = sorted(map(str, names))
        tables.append(table | {"reason": PLACEHOLDER})
    return tables


def _new_gaps(known: Known, gaps: Sequence[Record]) -> list[dict[str, Any]]:
    new = [gap for gap in gaps if not any(entry.accepts(gap.name) for entry in known.gaps)]
    reasons = {_without_its_case(gap.name): gap.reason for gap in new}
    return [
        {"name": name, "reason": f"{PLACEHOLDER} {printable(reason)}"}
        for name, reason in reasons.items()
    ]


def _without_its_case(test: str) -> str:
    file, separator, function = test.partition("::")
    return file + separator + function.partition("[")[0]
