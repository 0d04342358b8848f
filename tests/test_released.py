"""What a release offered keeps working, and what it stored keeps opening."""

import importlib
import json
import pkgutil
import shutil
from pathlib import Path

import pytest

from roofproof import moved
from roofproof.gpu_tests.cost.baseline import read_baseline
from roofproof.gpu_tests.support.inputs import fingerprint
from roofproof.gpu_tests.support.shapes import NamedShape
from roofproof.gpu_tests.support.storage import SavedRuns
from roofproof.properties.harness.kernel import KernelSubject
from roofproof.spec.attention.reference import reference
from roofproof.spec.attention.storage import load_step
from tools import interface

RECORDS = [json.loads(path.read_bytes()) for path in Path(__file__).parent.glob("released/*.json")]
STORED = Path(__file__).with_name("stored")
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
# Left out, kv_bits is still 16, unless the checkpoint asks for an FP8 cache: there 16 was wrong.
CORRECTED_DEFAULTS = [
    "roofproof.impl:serving_memory no longer takes "
    "{'name': 'kv_bits', 'kind': 'KEYWORD_ONLY', 'default': '16'}"
]


def recorded(section):
    entries = [entry for record in RECORDS for entry in record[section].items()]
    assert entries
    return entries


def breaks(then, now, name):
    """Each way in which code written against `then` could fail on `now`."""
    yield from (f"{name} is no {b}" for b in then.get("bases", ()) if b not in now.get("bases", ()))
    for member, described in then.get("members", {}).items():
        if member in now.get("members", {}):
            yield from breaks(described, now["members"][member], f"{name}.{member}")
        else:
            yield f"{name}.{member} is gone"
    if "parameters" not in then:
        return
    old, new = then["parameters"], now.get("parameters", [])
    for index, parameter in enumerate(old):
        candidates = new[index : index + 1] if parameter["kind"] in POSITIONAL else new
        if not any(parameter.items() <= each.items() for each in candidates):
            yield f"{name} no longer takes {parameter}"
    for parameter in new:
        is_new = parameter["name"] not in [each["name"] for each in old]
        if is_new and "default" not in parameter and not parameter["kind"].startswith("VAR"):
            yield f"{name} now requires {parameter['name']}"


def test_every_function_and_class_takes_what_it_took():
    found = (
        breaks(then, interface.describe(pkgutil.resolve_name(name)), name)
        for name, then in recorded("python")
    )
    assert [problem for problems in found for problem in problems] == CORRECTED_DEFAULTS


@pytest.mark.parametrize(
    ("changed", "is_a_break"),
    [
        (lambda a, b=1, c=3, *, d=2, e=4: 0, False),
        (lambda a, c=3, b=1, *, d=2: 0, True),
        (lambda a, b=5, *, d=2: 0, True),
        (lambda a, b=1: 0, True),
        (lambda a, b=1, *, d=2, e: 0, True),
        (None, True),
    ],
)
def test_the_comparison_tells_a_break_from_an_addition(changed, is_a_break):
    then = interface.describe(lambda a, b=1, *, d=2: 0)
    assert any(breaks(then, interface.describe(changed), "f")) == is_a_break


@pytest.mark.parametrize("old", sorted({*moved.MODULES, *moved.NAMES}))
def test_an_old_import_path_gives_the_same_objects(old):
    module = importlib.import_module(f"roofproof.{old}")
    for name, new in moved.NAMES.get(old, {}).items():
        assert getattr(module, name) is pkgutil.resolve_name(f"roofproof.{new}")
    if old in moved.MODULES:
        new = f"roofproof.{moved.MODULES[old]}"
        for name in interface.public_names(new):
            assert getattr(module, name) is pkgutil.resolve_name(f"{new}:{name}")
    assert not hasattr(module, "a_name_that_it_never_had")


def test_a_moved_program_runs_by_its_old_name(shell):
    assert "--device" in shell("--help", module="roofproof.gpu_tests.everything").out


def test_every_flag_is_still_taken():
    for command, flags in recorded("flags"):
        now = interface.flags(command)
        for flag, use in flags.items():
            assert now.get(flag, "").startswith(use), (
                f"{command} {flag}"
            )  # it may become repeatable


def test_every_law_and_json_key_is_still_printed():
    printed = interface.printed_json(list(dict(recorded("json"))))
    for command, keys in recorded("json"):
        assert not set(keys) - set(interface.key_paths(printed[command])), command
    laws = {law["name"]: law["subject"] for law in printed["laws"]["laws"]}
    assert not set(recorded("laws")) - laws.items()


@pytest.fixture
def check(shell, tmp_path):
    """Checks a subject that is wrong about everything."""
    (tmp_path / "wrong.py").write_text(
        "kv_cache_bytes = weight_bytes = lambda config, number: 1\nstep = lambda step: None"
    )
    return lambda *options: shell("check", *options, "--json").json["laws"]


def test_stored_known_failures_open(check):
    laws = ("--law", "cache_matches_transformers", "--law", "weight_bytes_rise_with_bits")
    known = ("--known-failures", STORED / "known_failures.toml")
    cache, weights = check("--calculator", "wrong.py", *laws, *known)
    assert (cache["status"], cache["reason"]) == ("known", "We ignore head_dim.")
    assert weights["status"] == "known"
    assert weights["counterexample"]["config"]["num_hidden_layers"] == 1


@pytest.mark.parametrize(
    ("flag", "law"),
    [
        ("--calculator", "weight_bytes_rise_with_bits"),
        ("--kernel", "low_scores_still_attend"),
    ],
)
def test_a_stored_counterexample_is_tried_first(check, tmp_path, flag, law):
    shutil.copytree(STORED / "failures", tmp_path / ".roofproof/failures")
    stored = json.loads((STORED / "failures" / law / "example.json").read_bytes())
    (found,) = check(flag, "wrong.py", "--law", law)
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
    now = {"name": shape.name, "fingerprint": fingerprint(shape, KernelSubject("any"))}
    baseline = read_baseline(STORED / "cost.json")
    assert baseline.shapes[baseline.name_of(now)]["launches"] == 1
