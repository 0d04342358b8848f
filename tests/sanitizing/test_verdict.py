"""From records to a verdict, and the known failures."""

import dataclasses
from pathlib import Path

import pytest

from roofproof.sanitizer.findings import Finding
from roofproof.sanitizing.for_ci import github_annotations
from roofproof.sanitizing.known import Known, read_known, write_known
from roofproof.sanitizing.records import Record
from roofproof.sanitizing.running import Run
from roofproof.sanitizing.sources import path_from
from roofproof.sanitizing.verdict import Verdict
from roofproof.spec.errors import BadInputError

STORED = str(Path(__file__).parents[1] / "stored/sanitize_known.toml")
OVERRUN = Finding("wild write", "fill", "k.py", 10, (1, 0, 0), "out", 9, "it overruns", writes=True)
NOTHING_KNOWN = Known()


def ran(*findings, name="test_it.py::test_a", status="passed"):
    return Record(name, status, launches={"fill": 1}, findings=list(findings))


def judged(*records, known=NOTHING_KNOWN, exit_status=0):
    return Verdict(Run(list(records), exit_status, is_pytest=True), known, None)


@pytest.mark.parametrize(
    ("records", "exit_status", "word"),
    [
        ([ran()], 0, "CLEAN"),
        ([ran(status="sampled")], 0, "CLEAN"),
        ([ran(dataclasses.replace(OVERRUN, kind="equal stores"))], 0, "CLEAN"),
        ([ran(OVERRUN, status="sampled")], 0, "FAILED"),
        ([ran(OVERRUN, status="xfailed")], 0, "FAILED"),
        ([ran()], 2, "FAILED"),
        ([ran(status="unfinished")], 0, "FAILED"),
        ([ran(), Record("test_b", "not run")], 0, "INCOMPLETE"),
        ([Record("test_b", "passed")], 0, "INCOMPLETE"),
        ([], 5, "INCOMPLETE"),
    ],
)
def test_only_a_passing_run_that_watched_something_is_clean(records, exit_status, word):
    assert judged(*records, exit_status=exit_status).word == word


def test_a_line_that_two_kernels_share_is_reported_once():
    other = dataclasses.replace(OVERRUN, kernel="other", kind="outside the view")
    (fault,) = judged(ran(OVERRUN), ran(other, name="test_b")).faults
    assert (fault.kernels, len(fault.tests)) == (["fill", "other"], 2)


@pytest.mark.parametrize(
    ("changes", "is_excused"),
    [
        ({"line": 99, "file": "moved.py"}, True),
        ({"kernel": "merge", "kind": "conflicting stores", "tensor": "any"}, True),
        ({"kernel": "other"}, False),
        ({"tensor": "other"}, False),
        ({"kind": "wild read", "writes": False}, False),
    ],
)
def test_a_stored_entry_excuses_its_kernel_and_kind_on_any_line(changes, is_excused):
    verdict = judged(ran(dataclasses.replace(OVERRUN, **changes)), known=read_known([STORED]))
    assert verdict.is_green == is_excused


@pytest.mark.parametrize(("test", "is_accepted"), [("[1]", True), ("", True), ("_too", False)])
def test_a_stored_gap_covers_the_cases_of_its_test(test, is_accepted):
    gap = Record(f"test_it.py::test_gluon{test}", "not run")
    verdict = judged(ran(), gap, known=read_known([STORED]))
    assert verdict.is_green == is_accepted
    assert verdict.remarks == ["The known out-of-bounds write in fill did not show. Is it fixed?"]


@pytest.mark.parametrize(
    "earlier",
    ["", "# Ours.\n" + Path(STORED).read_text(), 'gaps = [{name = "a", reason = "b"}]\n'],
    ids=["empty", "tables", "inline"],
)
def test_write_known_adds_what_is_new_and_keeps_the_rest(tmp_path, earlier):
    file = tmp_path / "known.toml"
    file.write_text(earlier)
    before = read_known([str(file)])
    finding = dataclasses.replace(OVERRUN, tensor='a "name"')
    gap = Record("test_it.py::test_b[\\n]", "not run", "it\nneeds a GPU")
    for _ in range(2):
        write_known(str(file), None, [("out-of-bounds write", finding)], [gap])
    after = read_known([str(file)])
    assert judged(ran(finding), gap, known=after).is_green
    assert (after.findings[:-1], after.gaps[:-1]) == (before.findings, before.gaps)
    assert ("# Ours." in file.read_text()) == ("# Ours." in earlier)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[cache_never_shrinks]\nreason = "x"', "a file of their own"),
        ('[findings]\nkernel = "k"', r"as a \[\[findings\]\] table"),
        ('[[findings]]\nkernel = "k"\nkind = "rase"\nreason = "x"', "race"),
        ('[[findings]]\nkernel = "k"\nkind = "race"', "must have a reason"),
        ('[[findings]]\nkernel = "k"\nkind = "race"\nreason = "x"\ntensor = "a"', "tensors"),
        ('[[findings]]\nkernel = "k"\nkind = "race"\nreason = "x"\ntensors = []', "a list"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, message):
    (tmp_path / "known.toml").write_text(text)
    with pytest.raises(BadInputError, match=message):
        read_known([str(tmp_path / "known.toml")])


def test_an_annotation_keeps_a_tests_name_as_text(monkeypatch):
    verdict = judged(ran(dataclasses.replace(OVERRUN, file="a,b.py"), name="t[%0A\n::stop]"))
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    assert not list(github_annotations(verdict))
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)
    assert list(github_annotations(verdict)) == [
        "::error file=a%2Cb.py,line=10,title=roofproof%3A out-of-bounds write in fill::"
        "it overruns%0Areached by t[%250A\\n::stop]"
    ]


@pytest.mark.parametrize("is_the_same", [True, False])
def test_an_installed_copy_is_named_as_the_checkouts_file(tmp_path, is_the_same):
    installed, own = tmp_path / "site-packages/ops/k.py", tmp_path / "repository/src/ops/k.py"
    for path in (installed, own):
        path.parent.mkdir(parents=True)
        path.write_text("" if is_the_same else str(path))
    named = path_from(tmp_path / "repository", str(installed))
    assert named == ("src/ops/k.py" if is_the_same else str(installed))
