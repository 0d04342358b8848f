"""`roofproof sanitize`, from end to end."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

KERNELS = """\
import torch
import triton
import triton.language as tl

assert torch.cuda.is_available()

@triton.jit
def fill(out, n):
    at = tl.program_id(0) * 8 + tl.arange(0, 8)
    tl.store(out + at, 1.0)

def filled(n):
    out = torch.empty(n, device="cuda")
    fill[(triton.cdiv(n, 8),)](out, n)
    return out
"""
SUITE = """\
import os
import pytest
import torch
from hypothesis import given, strategies as st
from kernels import filled

@pytest.mark.parametrize("n", [8, 9, 10])
def test_small(n):
    assert filled(n).tolist() == [1] * n

def test_large():
    assert filled(2**16).tolist() == [1] * 2**16

def test_large_with_a_mistake():
    out = filled(2**16)
    assert out.sum() == 2**16
    total_of(out)

def total_of(tensor):
    return tensor @ tensor[1:]

@given(st.integers(1, 9))
def test_many_small_examples(n):
    assert filled(8 * n).sum() == 8 * n

def test_wrong():
    assert filled(8).sum() == 0

def test_needs_a_real_gpu():
    torch.cuda.default_generators[0]

def test_peak_memory():
    filled(8)
    assert torch.cuda.max_memory_allocated() > 0

@pytest.mark.skip("not today")
def test_skipped():
    pass

@pytest.fixture(scope="module")
def large_result():
    return filled(2**16).cpu().numpy()

@pytest.mark.parametrize("place", [999, 9999, 19999])
def test_a_shared_result(large_result, place):
    assert large_result[place] == 1

def test_crashes():
    filled(11)
    os._exit(3)
"""


def sanitize(folder, *arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    return subprocess.run(
        [sys.executable, "-m", "roofproof", "sanitize", *arguments],
        cwd=folder,
        env=environment | variables,
        capture_output=True,
        text=True,
        check=False,
        timeout=300,
    )


@pytest.fixture
def project(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    (tmp_path / "test_it.py").write_text(SUITE)
    return tmp_path


def test_a_suite_under_xdist(project):
    options = ["--json", "--budget", "0.2", "--junit", "junit.xml", "--summary", "summary.md"]
    ended = sanitize(project, *options, "pytest", "-n", "2", "--tb=line", CI="true")
    result = json.loads(ended.stdout)
    assert (ended.returncode, result["verdict"]) == (1, "FAILED")
    assert {test["name"].partition("::")[2]: test["status"] for test in result["tests"]} == {
        "test_small[8]": "passed",
        "test_small[9]": "passed",
        "test_small[10]": "passed",
        "test_large": "sampled",
        "test_large_with_a_mistake": "failed",
        "test_a_shared_result[999]": "sampled",
        "test_a_shared_result[9999]": "sampled",
        "test_a_shared_result[19999]": "sampled",
        "test_many_small_examples": "passed",
        "test_wrong": "failed",
        "test_needs_a_real_gpu": "not run",
        "test_peak_memory": "not run",
        "test_skipped": "skipped",
        "test_crashes": "unfinished",
    }
    assert "4 sampled" in ended.stderr
    (finding,) = result["findings"]
    assert (finding["kind"], finding["line"], finding["tensor"]) == (
        "out-of-bounds write",
        10,
        "out",
    )
    assert (finding["program"], finding["element"]) == ([1, 0, 0], 11)
    assert [test.partition("::")[2] for test in finding["tests"]] == [
        "test_crashes",
        "test_small[10]",
        "test_small[9]",
    ]
    assert [gap["name"] for gap in result["gaps"]] == [
        "test_it.py::test_needs_a_real_gpu",
        "test_it.py::test_peak_memory",
    ]
    assert ElementTree.parse(project / "junit.xml").getroot()[0].get("failures") == "7"
    assert (project / "summary.md").read_text().startswith("## roofproof sanitize: failed\n")


def test_a_script_gets_its_arguments_and_its_finding_is_annotated(project):
    (project / "run.py").write_text("import sys, kernels\nkernels.filled(int(sys.argv[2]))")
    github = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(project.parent)}
    ended = sanitize(project, "run.py", "--summary", "9", **github)
    assert ended.returncode == 1
    assert f"\n::error file={project.name}/kernels.py,line=10,title=" in ended.stdout
    assert "kernels.py:10: tl.store(out + at, 1.0)" in ended.stdout
    assert not (project / "9").exists()


def test_a_scripts_traceback_starts_in_the_script(project):
    (project / "run.py").write_text("1 / 0")
    ended = sanitize(project, "run.py")
    assert 'Traceback (most recent call last):\n  File "run.py", line 1' in ended.stderr


@pytest.mark.parametrize(
    ("ending", "error"), [("assert least", "AssertionError"), ("exit(not least)", "SystemExit")]
)
def test_a_sampled_script_does_not_fail(project, ending, error):
    script = "from sys import exit; import kernels\nleast = min(kernels.filled(2**16).tolist())\n"
    (project / "run.py").write_text(script + ending)
    ended = sanitize(project, "--budget", "0.1", "run.py")
    assert ended.returncode == 0, ended
    assert f"it ended early, at run.py:3: {error}" in ended.stdout


def test_a_forked_process_adds_its_findings_to_its_test(project):
    (project / "run.py").write_text(
        "import multiprocessing, kernels\n"
        "child = multiprocessing.get_context('fork').Process(target=kernels.filled, args=[9])\n"
        "child.start()\n"
        "child.join()\n"
    )
    result = json.loads(sanitize(project, "--json", "run.py").stdout)
    assert [(test["status"], test["launches"]) for test in result["tests"]] == [("passed", 1)]
    assert [each["kind"] for each in result["findings"]] == ["out-of-bounds write"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["make", "test"], "and not 'make'"),
        (["absent.py"], "there is no script absent.py"),
        (["--budget", "0", "pytest"], "more than 0"),
        (["--gpu", "h2000", "pytest"], "h200"),
        (["--summary", "kernels.py", "pytest"], "would overwrite"),
        (["--known-failures", "absent.toml", "pytest"], "absent.toml"),
    ],
)
def test_bad_input_gets_one_error(cli, project, monkeypatch, arguments, message):
    monkeypatch.chdir(project)
    cli("sanitize", *arguments).assert_refused(message)
