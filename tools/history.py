"""`make history`: would the default check have caught the bugs in past_bugs.toml?"""

import functools
import json
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from roofproof.harness.known.scopes import Facts
from tools import measured, releases

# How many must be caught, of those that the laws were written against: 11 and 13.
TARGETS = {"attention": 10, "op": 11}
_SAVED_AS = {"attention": "history", "op": "operator_history"}


class Bug(NamedTuple):
    source: str
    what: str
    kernel: str
    releases: Sequence[str]  # before the fix, and after it
    kind: str = "attention"
    laws: Sequence[str] = ()
    when: str = "True"
    says: str = ""
    held_out: bool = False
    first_try: str = ""

    def shows_in(self, law: dict[str, Any]) -> bool:
        return (
            (law["status"], law.get("blame")) == ("failed", "subject")
            and law["name"] in (self.laws or [law["name"]])
            and self.says in law["reason"]
            and Facts(law["counterexample"]).satisfy(self.when)
        )

    def caught_by(self) -> list[str]:
        """The laws that fail for this reason before the fix, if none does after it."""
        before, after = laws_on(self.kind, self.kernel, tuple(self.releases), tuple(self.laws))
        judged = {law["name"] for law in after if law["examples"]}
        shown = [law["name"] for law in before if self.shows_in(law) and law["name"] in judged]
        return [] if any(map(self.shows_in, after)) else shown


@functools.cache
def laws_on(kind: str, kernel: str, in_turn: Sequence[str], only: Sequence[str]) -> list[Any]:
    """The releases share a folder, so the second meets the first one's failures first.

    A law draws the same examples whichever others run, so those that cannot count are left out.
    """
    command = [
        sys.executable,
        "-m",
        "roofproof",
        "check",
        f"--{kind}",
        f"{releases.ROOT}/{kernel}",
    ]
    command += [f"--law={law}" for law in only]
    found = []
    with tempfile.TemporaryDirectory() as folder:
        for release in in_turn:
            how: dict[str, Any] = {"cwd": folder, "env": releases.environment(release)}
            run = subprocess.run([*command, "--json"], **how, capture_output=True, check=False)
            if run.returncode not in (0, 1):
                sys.exit(f"{kernel} at {release} could not be checked: {run.stderr.decode()}")
            found.append(json.loads(run.stdout)["laws"])
    return found


def past_bugs() -> list[Bug]:
    listed = tomllib.loads(Path(__file__).with_name("past_bugs.toml").read_text(encoding="utf-8"))
    return [Bug(**each) for each in listed["bugs"]]


def meets_its_target(kind: str) -> bool:
    rows = []
    for bug in (each for each in past_bugs() if each.kind == kind):
        laws = bug.caught_by()
        verdict = f"caught by {', '.join(laws)}" if laws else "MISSED"
        print(f"{bug.source}, {' → '.join(bug.releases)}: {bug.what}: {verdict}", flush=True)
        shown = ("source", "what", "releases", "held_out", "first_try")
        rows.append({key: getattr(bug, key) for key in shown} | {"caught_by": laws})
    measured.save(_SAVED_AS[kind], bugs=rows)
    caught = [bool(row["caught_by"]) for row in rows if not row["held_out"]]
    print(f"Caught {sum(caught)} of the {len(caught)} that the laws were written against.")
    return sum(caught) >= TARGETS[kind]


@click.command()
@click.argument("kinds", nargs=-1, type=click.Choice([*TARGETS]))
def main(kinds: tuple[str, ...]) -> None:
    met = [meets_its_target(kind) for kind in kinds or TARGETS]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
