"""What a release stored keeps opening."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

from roofproof.contracts.fused_step import KernelSubject
from roofproof.contracts.operators.contract import OperatorShape, OperatorSubject
from roofproof.contracts.shapes import NamedShape
from roofproof.spec.attention.reference import reference
from roofproof.spec.attention.storage import load_step
from roofproof.tracking.counting.baseline import read_baseline
from roofproof.tracking.counting.rule import Tolerance, judge
from roofproof.tracking.history.storage import SavedRuns

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def check(cli, tmp_path, monkeypatch):
    """Checks a subject that is wrong about everything."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wrong.py").write_text(
        "kv_cache_bytes = weight_bytes = lambda config, number: 1\nstep = lambda step: None"
    )
    return lambda *options: cli("check", *options, "--json").json["laws"]


def test_stored_known_failures_open(check):
    laws = ("--law", "cache_matches_transformers", "--law", "weight_bytes_rise_with_bits")
    known = ("--known-failures", STORED / "known_failures.toml")
    cache, weights = check("--calculator", "wrong.py", "--families", "llama", *laws, *known)
    assert (cache["status"], cache["reason"]) == ("known", "We ignore head_dim.")
    assert weights["status"] == "known"
    assert weights["counterexample"]["config"]["num_hidden_layers"] == 1


@pytest.mark.parametrize(
    ("subject", "law"),
    [
        ("--calculator=wrong.py", "weight_bytes_rise_with_bits"),
        ("--kernel=wrong.py:step", "low_scores_still_attend"),
    ],
)
def test_a_stored_counterexample_is_tried_first(check, tmp_path, subject, law):
    shutil.copytree(STORED / "failures", tmp_path / ".roofproof/failures")
    stored = json.loads((STORED / "failures" / law / "example.json").read_bytes())
    (found,) = check(subject, "--law", law)
    assert (found["counterexample"], found["examples"]) == (stored["arguments"], 1)


def test_a_stored_step_opens():
    step = load_step(STORED / "failures/low_scores_still_attend/step.safetensors")
    assert step["seq_lens"].tolist() == [0, 1, 70]
    assert reference(step).isfinite().all()


def test_a_stored_benchmark_opens():
    (saved,) = SavedRuns(STORED / "benchmarks").runs
    assert saved.run.measurements["full-decode-b1"].seconds > 0


def test_a_stored_history_opens_with_each_runs_standing(cli):
    found = cli("bench", "--history", "main", "--storage", STORED / "history", "--json").json
    assert [run["standing"] for run in found["runs"]] == ["baseline", "regressed", "accepted"]
    assert [(each["name"], each["run"]) for each in found["changes"]] == [("mine", "0002_main")]


def test_stored_counts_open_and_their_shape_keeps_its_fingerprint():
    shape = NamedShape("renamed", contexts=(40,), q_lens=(1,))
    now = {"name": shape.name, "fingerprint": KernelSubject("any").fingerprint(shape)}
    baseline = read_baseline(STORED / "cost.json")
    assert baseline.shapes[baseline.name_of(now)]["launches"] == 1


def test_stored_counts_by_launch_and_by_line_open_and_compare():
    baseline = read_baseline(STORED / "cost_by_line.json")
    (old,) = baseline.shapes.values()
    assert sum(old["by_line"]["bytes"].values()) == old["bytes"]
    longer = old | {"by_launch": [old["by_launch"][0] | {"most_accesses": 1000}]}
    assert judge(old, longer, baseline.gpu, Tolerance()).has_regressed


OPERATOR = """
import torch

def op(x):
    return x + 1

op.supports = {
    "inputs": lambda n, dtype: {"x": torch.randn(n, dtype=dtype)},
    "sizes": {"n": range(1, 65), "dtype": [torch.bfloat16]},
    "reference": lambda x: x,
}
"""


def test_an_operators_counterexample_opens_and_its_shape_keeps_its_fingerprint(check, tmp_path):
    (tmp_path / "mine.py").write_text(OPERATOR)
    shutil.copytree(STORED / "failures", tmp_path / ".roofproof/failures")
    (found,) = check("--op=mine.py:op", "--law", "results_match_the_reference")
    assert (found["counterexample"]["sizes"]["n"], found["counterexample"]["seed"]) == (41, 7)
    op = OperatorSubject("any", runpy.run_path(str(tmp_path / "mine.py"))["op"])
    assert op.fingerprint(OperatorShape("any", {"n": 40})) == "5d4e76bee2f4"
