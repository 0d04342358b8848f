"""The kinds of finding as users see them, and which of them fail a run."""

from roofproof.sanitizer.findings import Finding

FAULTS = (
    "out-of-bounds read",
    "out-of-bounds write",
    "unwritten read",
    "unwritten output",
    "race",
    "32-bit overflow",
)
_NAMES = {"conflicting stores": "race", "wrapped offset": "32-bit overflow"}


def kind_of(finding: Finding, max_elements: int | None) -> str:
    """One of `FAULTS`, or else it is only a note."""
    if finding.kind in ("wild read", "wild write", "outside the view"):
        return "out-of-bounds write" if finding.writes else "out-of-bounds read"
    if max_elements and finding.wraps_past and finding.wraps_past < max_elements:
        return "32-bit overflow"
    return _NAMES.get(finding.kind, finding.kind)
