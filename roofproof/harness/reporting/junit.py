"""The outcomes of the laws as JUnit XML."""

from xml.etree import ElementTree

from roofproof.harness.reporting.report import explain_failure
from roofproof.harness.running.gate import Gate
from roofproof.harness.running.outcome import Outcome
from roofproof.junit import junit_document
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
    seconds = sum(outcome.seconds for outcome in outcomes)
    return junit_document([_case(outcome) for outcome in outcomes], seconds)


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
