"""Each law with its statement, its examples and any counterexample."""

import json
from collections.abc import Mapping
from typing import Any

from roofproof.pages.rendering import render

_ORDER = ("failed", "known", "passed", "skipped")


def page(report: Mapping[str, Any]) -> str:
    """`report` is what `check --json` prints."""
    laws = [
        law | {"example": json.dumps(law.get("counterexample"), indent=2)} for law in report["laws"]
    ]
    subjects = ", ".join(dict.fromkeys(law["subject"] for law in laws))
    groups = {status: [law for law in laws if law["status"] == status] for status in _ORDER}
    title = f"The laws on {subjects}"
    return render("check", title, report["notes"], groups=groups, verdicts=report["subjects"])
