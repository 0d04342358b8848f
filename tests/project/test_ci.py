"""`.ci/run` runs steps side by side, and must still fail if any of them does."""

import os
import shutil
import subprocess

import pytest

STEPS = [
    "make .venv/examples-installed",
    "make lint",
    "pytest --collect-only",
    "make test",
    "make sanitize",
    "make cost",
    "make newest-triton",
    "python -m tools.engines",
    "roofproof check",
]
STAND_IN = """#!/bin/sh
command="${0##*/} $*"
echo "$command"
case "$command" in "$FAILING"*) exit 1;; esac
"""


@pytest.fixture
def run_ci(tmp_path, pytestconfig):
    """Every program is a stand-in, which fails if its command line starts as given."""
    checkout = tmp_path / "checkout"
    shutil.copytree(pytestconfig.rootpath / ".ci", checkout / ".ci")
    (tmp_path / "shared/models/configs").mkdir(parents=True)
    (programs := checkout / ".venv/bin").mkdir(parents=True)
    for name in ("make", "chromium", "python", "pytest", "roofproof"):
        (programs / name).write_text(STAND_IN)
        (programs / name).chmod(0o755)

    def run(failing):
        variables = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "FAILING": failing}
        return subprocess.run([checkout / ".ci/run"], env=variables, capture_output=True, text=True)

    return run


def test_every_step_runs_and_its_output_is_shown(run_ci):
    ended = run_ci("no step")
    assert ended.returncode == 0
    assert [step for step in STEPS if step not in ended.stdout] == []


@pytest.mark.parametrize("step", STEPS)
def test_any_step_fails_the_run(run_ci, step):
    ended = run_ci(step)
    assert ended.returncode == 1
    assert step in ended.stdout
