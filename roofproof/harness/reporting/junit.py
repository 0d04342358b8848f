"""Outcomes as JUnit XML, in the form that pytest writes, which CI servers read."""

from xml.etree import ElementTree

from roofproof.harness.reporting.report import explain_failure, tally
from roofproof.harness.running.gate import Gate
from roofproof.harness.running.outcome import Outcome
from roofproof.text import printable


def junit_xml(gate: Gate) -> str:
    """What fails the run without failing a law is a failed case of its own."""
    outcomes = [*gate.outcomes]
    if gate.objections:
        reason = " ".join([*gate.objections, *gate.warnings])
        outcomes.append(
            Outcome(
                "the_run",
                "The run verifies what it was asked to.",
                "roofproof",
                "failed",
                reason=reason,
            )
        )
    counts, root = tally(outcomes), ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name="roofproof",
        errors="0",
        failures=str(counts["failed"]),
        skipped=str(counts["skipped"] + counts["known"]),
        tests=str(len(outcomes)),
        time=f"{sum(outcome.seconds for outcome in outcomes):.3f}",
    )
    suite.extend(map(_case, outcomes))
    return f'<?xml version="1.0" encoding="utf-8"?>{ElementTree.tostring(root, "unicode")}\n'


def _case(outcome: Outcome) -> ElementTree.Element:
    label = f"{outcome.subject}-{outcome.model}" if outcome.model else outcome.subject
    name, reason = printable(f"test_{outcome.name}[{label}]"), printable(outcome.reason or "")
    case = ElementTree.Element(
        "testcase", classname="roofproof", name=name, time=f"{outcome.seconds:.3f}"
    )
    if outcome.status == "failed":
        explained = "\n".join(map(printable, explain_failure(outcome)))
        ElementTree.SubElement(case, "failure", message=reason).text = explained
    elif outcome.status != "passed":
        kind = "pytest.xfail" if outcome.status == "known" else "pytest.skip"
        ElementTree.SubElement(case, "skipped", type=kind, message=reason)
    return case
