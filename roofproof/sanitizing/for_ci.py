"""A verdict as CI servers read it: JUnit XML, and the annotations of GitHub Actions."""

import os
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from roofproof.junit import junit_document
from roofproof.sanitizing.records import Record
from roofproof.sanitizing.report import explained
from roofproof.sanitizing.sources import path_from, place_of
from roofproof.sanitizing.verdict import Report, Verdict
from roofproof.text import listed, printable


def junit_xml(verdict: Verdict) -> str:
    """Each finding is a case of its own, beside the tests."""
    cases = [_case_of_a_finding(each) for each in (*verdict.faults, *verdict.known)]
    cases += [_case_of_a_test(test, is_a_gap=test in verdict.gaps) for test in verdict.tests]
    if verdict.problems:
        cases.append(_case("roofproof", "the_run", "failure", " ".join(verdict.problems)))
    return junit_document(cases, sum(test.cpu_seconds for test in verdict.tests))


def _case(group: str, name: str, outcome: str | None, message: str) -> ElementTree.Element:
    case = ElementTree.Element("testcase", classname=printable(group), name=printable(name))
    if outcome:
        ElementTree.SubElement(case, outcome, message=printable(message))
    return case


def _case_of_a_finding(report: Report) -> ElementTree.Element:
    name = f"{report.kind} in {listed(report.kernels)} at {place_of(report.first)}"
    outcome = "skipped" if report.excuse else "failure"
    case = _case("roofproof", name, outcome, report.excuse or report.first.message)
    case[0].text = "\n".join(map(printable, explained(report, verbose=True)))
    return case


def _case_of_a_test(test: Record, *, is_a_gap: bool) -> ElementTree.Element:
    outcome = None if test.status == "passed" else "skipped"
    if is_a_gap or test.status in ("failed", "unfinished"):
        outcome = "failure"
    file, _, name = test.name.partition("::")
    case = _case(file, name or file, outcome, f"{test.status}: {test.reason}".removesuffix(": "))
    case.set("time", f"{test.cpu_seconds:.3f}")
    return case


def github_annotations(verdict: Verdict) -> Iterator[str]:
    """Workflow commands, one for each finding. There are none outside GitHub Actions."""
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or Path.cwd())
    for fault in verdict.faults:
        heading, _, *details = explained(fault)
        file = _escaped(path_from(workspace, fault.first.file), also=":,")
        title = _escaped(f"roofproof: {heading}", also=":,")
        message = "%0A".join(_escaped(line.strip()) for line in details)
        yield f"::error file={file},line={fault.first.line},title={title}::{message}"


def _escaped(text: str, also: str = "") -> str:
    return "".join(f"%{ord(c):02X}" if c in f"%{also}" else c for c in printable(text))
