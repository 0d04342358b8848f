"""JUnit XML, in the form that pytest writes, which CI servers read."""

from collections.abc import Sequence
from xml.etree import ElementTree


def junit_document(cases: Sequence[ElementTree.Element], seconds: float) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name="roofproof",
        errors="0",
        failures=str(sum(case.find("failure") is not None for case in cases)),
        skipped=str(sum(case.find("skipped") is not None for case in cases)),
        tests=str(len(cases)),
        time=f"{seconds:.3f}",
    )
    suite.extend(cases)
    return f'<?xml version="1.0" encoding="utf-8"?>{ElementTree.tostring(root, "unicode")}\n'
