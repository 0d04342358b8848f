"""Holds a run against saved counts, and replaces those only with counts that are no worse."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from roofproof.spec.errors import BadInputError
from roofproof.spec.writing import is_a_stream, locked, write_file
from roofproof.tracking.counting.baseline import (
    Baseline,
    as_text,
    read_baseline_of,
    triton_version,
)
from roofproof.tracking.counting.rule import Tolerance, judge
from roofproof.tracking.counting.sources import lines_behind
from roofproof.tracking.counting.work import Figures

if TYPE_CHECKING:
    from roofproof.tracking.counting.run import Costs

_NO_TOLERANCE = Tolerance(0, 0, 0)
Entries = list[dict[str, Any]]


@dataclass
class Findings:
    """The fields are keys of the JSON report."""

    regressions: Entries = field(default_factory=list)
    tolerated: Entries = field(default_factory=list)  # worse, in a shape that did not regress
    improvements: Entries = field(default_factory=list)
    uncompared: Entries = field(default_factory=list)  # saved counts that the run has no match for
    notes: list[str] = field(default_factory=list)

    @property
    def need_accepting(self) -> bool:
        return bool(self.regressions or self.uncompared)

    def add(self, others: "Findings") -> None:
        for name, mine in vars(self).items():
            mine.extend([each for each in getattr(others, name) if each not in mine])


def compare(baseline: Baseline, costs: "Costs", tolerance: Tolerance) -> Findings:
    findings = Findings(uncompared=_absent_shapes(baseline, costs), notes=_notes(baseline, costs))
    for shape in costs.shapes:
        if (saved_as := baseline.name_of(shape)) is None:
            continue
        name, old = shape["name"], baseline.shapes[saved_as]
        verdict = judge(old, shape, baseline.gpu, tolerance)
        for change in verdict.changes:
            entry = {"name": name, **change._asdict()}
            if not change.is_worse:
                findings.improvements.append(entry)
                continue
            lines = []
            if "by_line" in old:
                lines = lines_behind(change, old["by_line"], costs.lines[name])
            entry["lines"] = [each._asdict() for each in lines]
            (findings.regressions if verdict.has_regressed else findings.tolerated).append(entry)
    return findings


def save(file: str, costs: "Costs", gpu: str, tolerance: Tolerance, *, accept: bool) -> Findings:
    """Compares the run with what the file holds, and writes it unless that needs accepting."""
    with contextlib.nullcontext() if is_a_stream(file) else locked(file):
        baseline, findings = None, Findings()
        if _holds_anything(file):
            try:
                baseline = read_baseline_of(gpu, file)
            except BadInputError as error:
                findings.uncompared.append({"name": file, "reason": str(error)})
            else:
                findings = compare(baseline, costs, tolerance)
        if findings.need_accepting and not accept:
            findings.notes.append(f"Not saved: {file} is as it was.")
            return findings
        kept = _kept_from_drifting(baseline, costs) if baseline and not accept else {}
        write_file(file, as_text([kept.get(each["name"], each) for each in costs.shapes], gpu))
    findings.notes.append(f"Saved as {file}.")
    if kept:
        findings.notes.append(
            "These are a little worse, and keep their saved counts unless you add --accept: "
            f"{', '.join(kept)}."
        )
    return findings


def _holds_anything(file: str) -> bool:
    return not is_a_stream(file) and Path(file).exists() and Path(file).stat().st_size > 0


def _kept_from_drifting(baseline: Baseline, costs: "Costs") -> dict[str, Figures]:
    """If each small loss were saved, any number of them would pass."""
    kept: dict[str, Figures] = {}
    for shape in costs.shapes:
        if (saved_as := baseline.name_of(shape)) is not None:
            old = baseline.shapes[saved_as]
            changes, has_regressed = judge(old, shape, baseline.gpu, _NO_TOLERANCE)
            gains_nothing = bool(changes) and all(each.is_worse for each in changes)
            if has_regressed or gains_nothing:
                kept[shape["name"]] = {**old, "name": shape["name"]}
    return kept


def _absent_shapes(baseline: Baseline, costs: "Costs") -> Entries:
    counted = {shape["name"]: shape["fingerprint"] for shape in costs.shapes}
    absent = []
    for name, saved in baseline.shapes.items():
        if saved["fingerprint"] in counted.values():
            continue
        if name in costs.skips:
            why = f"now {costs.skips[name]}"
        elif name in counted:
            why = "it had other sizes or another contract then"
        else:
            why = "this run has no shape of its sizes"
        absent.append({"name": name, "reason": f"{baseline.file} has its counts, but {why}"})
    return absent


def _notes(baseline: Baseline, costs: "Costs") -> list[str]:
    file, notes = baseline.file, []
    if new := [shape["name"] for shape in costs.shapes if baseline.name_of(shape) is None]:
        notes.append(f"Not compared, as {file} lacks them: {', '.join(new)}.")
    if baseline.triton != triton_version():
        notes.append(
            f"{file} was saved with Triton {baseline.triton}, and this is {triton_version()}, "
            "which may give a kernel other registers and shared memory."
        )
    if not all("by_launch" in each and "by_line" in each for each in baseline.shapes.values()):
        notes.append(
            f"{file} has only totals, so any worse count fails, and no lines are named. "
            "Save it again from the kernel that it was counted on."
        )
    return [*notes, f"Compared with {file}."]
