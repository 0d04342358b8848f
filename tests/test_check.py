"""`roofproof check`, as a user runs it."""

import json
import shlex
import signal
import sys
import time
from xml.etree import ElementTree

import psutil
import pytest

from roofproof.properties.strategies.edges import PLAIN
from roofproof.request import all_laws

CACHE, GROWS, RISES = (
    "cache_matches_transformers",
    "cache_never_shrinks",
    "weight_bytes_rise_with_bits",
)
HALF_A_CACHE = """
from roofproof import impl

def kv_cache_bytes(config, tokens):
    return impl.kv_cache_bytes(config, tokens) // (2 if tokens > 20_000 else 1)
"""


def only(*laws):
    return [word for law in laws for word in ("--law", law)]


def by_name(result):
    return {law["name"]: law for law in result.json["laws"]}


def test_laws_lists_every_law(cli):
    listed = cli("laws", "--json").json["laws"]
    assert [law["name"] for law in listed] == list(all_laws())
    assert all(law["statement"].endswith(".") for law in listed)
    assert not [law["name"] for law in listed if not law["authority"]], "give each an authority"
    assert CACHE in cli("laws").out


def test_a_failure_is_explained_saved_and_replayed(shell, tmp_path):
    (tmp_path / "mycalc.py").write_text(HALF_A_CACHE)
    # None of the user's own pytest settings may be picked up.
    (tmp_path / "conftest.py").write_text("raise SystemExit(9)")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option")
    before = {path.name for path in tmp_path.iterdir()}
    result = shell("check", "--calculator", "mycalc", *only(CACHE, RISES), "--junit", "out/j.xml")
    assert result.status == 1
    assert f"FAILED {CACHE}: The cache size equals what transformers holds" in result.out
    assert "mycalc.kv_cache_bytes gives" in result.out
    assert "(-50%)" in result.out
    assert f"SKIPPED {RISES} [mycalc]\n  mycalc has no weight_bytes" in result.out
    assert {path.name for path in tmp_path.iterdir()} - before == {".roofproof", "out"}
    suite = ElementTree.parse(tmp_path / "out/j.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("skipped")) == ("2", "1", "1")

    assert shell("model", f".roofproof/failures/{CACHE}/config.json").status == 0
    replay = shlex.split(result.out.partition("replay: roofproof ")[2].splitlines()[0])
    again = by_name(shell(*replay, "--json"))[CACHE]
    assert (again["status"], again["examples"]) == ("failed", 1)


def test_the_course_passes_with_its_known_failures(shell):
    result = shell("check", "--calculator", "course", *only(CACHE, GROWS), "--json")
    assert result.status == 0
    assert result.json["summary"] == {"passed": 1, "failed": 0, "known": 1, "skipped": 0}
    assert "sliding windows" in by_name(result)[CACHE]["reason"]


def test_a_folder_of_models_is_checked_and_a_refused_one_is_named(shell, config_file):
    config_file(PLAIN, "models/plain.json")
    config_file({"model_type": "chatglm"}, "models/other.json")
    result = shell("check", "--model", "models", *only("parameters_match_transformers"), "--json")
    assert result.status == 0
    other, plain = result.json["laws"]
    assert (plain["model"], plain["status"]) == ("models/plain.json", "passed")
    assert other["status"] == "skipped"
    assert "chatglm" in other["reason"]


def test_a_run_that_exercises_nothing_fails(shell, tmp_path):
    (tmp_path / "mycalc.py").write_text(HALF_A_CACHE)
    result = shell("check", "--calculator", "mycalc.py", *only(RISES))
    assert result.status == 1
    assert "Nothing was exercised" in result.out


def test_fail_fast_stops_at_the_first_failure(shell, tmp_path):
    (tmp_path / "mycalc.py").write_text("def kv_cache_bytes(config, tokens): return 0")
    result = shell("check", "--calculator", "mycalc.py", "--fail-fast", "--jobs", 1, "--json")
    assert (result.status, [law["status"] for law in result.json["laws"]]) == (1, ["failed"])


def test_optimizing_python_switches_no_law_off(shell, tmp_path):
    (tmp_path / "mycalc.py").write_text("def weight_bytes(config, bits): return 1")
    result = shell("check", "--calculator", "mycalc.py", *only(RISES), "--json", PYTHONOPTIMIZE="1")
    assert "4, 8 and 16 bits take 1, 1 and 1 bytes" in by_name(result)[RISES]["reason"]


def test_ctrl_c_ends_the_workers_too(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import pathlib, time\n"
        "def weight_bytes(config, bits): pathlib.Path('called').touch(); time.sleep(600)"
    )
    command = [sys.executable, "-m", "roofproof", "check", "--calculator=slow.py", "--timeout=600"]
    check = psutil.Popen(command, cwd=tmp_path)
    while not (tmp_path / "called").exists() and check.poll() is None:
        time.sleep(0.1)
    workers = check.children()
    check.send_signal(signal.SIGINT)
    assert check.wait(60) == 130
    assert workers
    assert not [worker for worker in workers if worker.is_running()]


def test_a_subject_that_kills_its_process_fails_one_law(shell, tmp_path):
    (tmp_path / "wild.py").write_text(
        "import ctypes, os, signal\n"
        "from roofproof.impl import lora_parameters\n"
        "print('loading')\n"
        "def kv_cache_bytes(config, tokens): ctypes.string_at(0)\n"
        "def weight_bytes(config, bits):\n"
        "    signal.signal(signal.SIGALRM, signal.SIG_IGN)\n"
        "    while True: os.write(1, b'')\n"
    )
    linear = "adapters_are_linear_in_rank"
    laws = only(GROWS, RISES, linear)
    result = shell("check", "--calculator", "wild.py", *laws, "--timeout", 1, "--json")
    found = by_name(result)
    assert result.status == 1
    assert found[GROWS]["reason"] == "wild.kv_cache_bytes crashed or ended the process"
    assert found[GROWS]["counterexample"]["config"] == PLAIN
    assert "wild.weight_bytes did not return in time" in found[RISES]["reason"]
    assert found[linear]["status"] == "passed"


@pytest.mark.parametrize(
    ("source", "named"),
    [("def broken(:", "SyntaxError"), ("x = 1", "none of"), ("import os; os._exit(0)", "ended")],
)
def test_a_subject_that_cannot_be_loaded_is_bad_input(shell, tmp_path, source, named):
    (tmp_path / "mycalc.py").write_text(source)
    shell("check", "--calculator", "mycalc.py", "--jobs", 1).assert_refused(named)


def test_json_names_each_laws_outcome(shell):
    result = shell(
        "check", "--kernel", "roofproof.impl.attention", *only("golden_attention_kernel"), "--json"
    )
    (law,) = json.loads(result.out)["laws"]
    assert (law["name"], law["status"], law["examples"]) == ("golden_attention_kernel", "passed", 5)
