"""Judges the records of a run."""

import dataclasses
import signal
from collections import Counter
from collections.abc import Iterator

from roofproof.sanitizer.findings import Finding
from roofproof.sanitizing.kinds import FAULTS, kind_of
from roofproof.sanitizing.known import Known
from roofproof.sanitizing.records import Record, Status
from roofproof.sanitizing.running import Run
from roofproof.spec.known_tables import is_a_placeholder
from roofproof.text import counted

_NO_TESTS = 5  # pytest's exit status
_SUPERSEDED_BY = {"equal stores": "race", "32-bit limit": "32-bit overflow"}  # on the same line


@dataclasses.dataclass
class Report:
    """One kind of finding on one line, however many kernels and tests reached it."""

    kind: str
    findings: list[Finding] = dataclasses.field(default_factory=list)  # for each kernel and tensor
    tests: dict[str, None] = dataclasses.field(default_factory=dict)  # an ordered set
    excuse: str | None = None

    @property
    def first(self) -> Finding:
        return self.findings[0]

    @property
    def kernels(self) -> list[str]:
        return list(dict.fromkeys(each.kernel for each in self.findings))

    def add(self, finding: Finding, test: str) -> None:
        self.tests[test] = None
        if not any((e.kernel, e.tensor) == (finding.kernel, finding.tensor) for e in self.findings):
            self.findings.append(finding)


class Verdict:
    def __init__(self, run: Run, known: Known, max_elements: int | None) -> None:
        self.run = run
        self.tests = [record for record in run.records if record.is_a_test]
        self.launches, self.sampled_launches = Counter[str](), Counter[str]()
        for record in run.records:
            self.launches.update(record.launches)
            self.sampled_launches.update(record.sampled_launches)

        reports = _reports(run.records, known, max_elements)
        self.faults = [each for each in reports if each.kind in FAULTS and not each.excuse]
        self.known = [each for each in reports if each.excuse]
        found = {(each.first.file, each.first.line, each.kind) for each in reports}
        self.notes = [
            note
            for note in reports
            if note.kind not in FAULTS
            and (note.first.file, note.first.line, _SUPERSEDED_BY.get(note.kind)) not in found
        ]
        self.gaps = [
            test
            for test in self.with_status("not run")
            if not any(entry.accepts(test.name) for entry in known.gaps)
        ]
        self.problems = list(self._problems())
        self.remarks = list(self._remarks_on(known))

    def with_status(self, *statuses: Status) -> list[Record]:
        return [test for test in self.tests if test.status in statuses]

    @property
    def word(self) -> str:
        if self.faults or self.with_status("failed", "unfinished") or self._command_failed:
            return "FAILED"
        return "INCOMPLETE" if self.gaps or self.problems else "CLEAN"

    @property
    def is_green(self) -> bool:
        return self.word == "CLEAN"

    @property
    def _command_failed(self) -> bool:
        found_no_tests = self.run.is_pytest and self.run.exit_status == _NO_TESTS
        return self.run.exit_status != 0 and not found_no_tests

    def _problems(self) -> Iterator[str]:
        """What fails the run, other than a finding or a gap."""
        name, status = "pytest" if self.run.is_pytest else "The script", self.run.exit_status
        if self.run.interruption:
            yield "The run was interrupted."
        elif status < 0:
            yield f"{name} was killed: {signal.strsignal(-status)}."
        elif failed := self.with_status("failed"):
            yield f"{counted(len(failed), 'test') if self.run.is_pytest else name} failed."
        elif self._command_failed:
            yield f"{name} exited with status {status}."
        for test in self.with_status("unfinished"):
            yield f"{test.name} did not finish."
        if not self.launches:
            yield "No Triton launch was watched."

    def _remarks_on(self, known: Known) -> Iterator[str]:
        """A run may be of only some tests, so an entry that excuses nothing does not fail it."""
        excused = [(report.kind, each) for report in self.known for each in report.findings]
        for entry in known.findings:
            is_used = any(entry.excuses(*each) for each in excused)
            if entry.kernel in self.launches and not is_used:
                yield f"The known {entry.kind} in {entry.kernel} did not show. Is it fixed?"
        reasons = [each.reason for each in known.findings] + [each.reason for each in known.gaps]
        if placeholders := sum(map(is_a_placeholder, reasons)):
            yield f"The reason is still a TODO in {counted(placeholders, 'known failure')}."


def _reports(records: list[Record], known: Known, max_elements: int | None) -> list[Report]:
    reports: dict[object, Report] = {}
    for record in records:
        # One that names no autotune config is simpler to reproduce.
        for finding in sorted(record.findings, key=lambda each: bool(each.autotune_config)):
            kind = kind_of(finding, max_elements)
            excuses = (entry.reason for entry in known.findings if entry.excuses(kind, finding))
            excuse = next(excuses, None)
            key = finding.file, finding.line, kind, excuse
            reports.setdefault(key, Report(kind, excuse=excuse)).add(finding, record.name)
    return sorted(reports.values(), key=lambda each: (each.first.file, each.first.line, each.kind))
