"""`roofproof check`, as a user runs it."""

import contextlib
import functools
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
    (races,) = (law for law in listed if law["name"] == "programs_do_not_race")
    assert "op" in [form["subject"] for form in races["other_forms"]]


def test_a_failure_is_explained_saved_and_replayed(shell, tmp_path):
    (tmp_path / "mycalc.py").write_text(HALF_A_CACHE)
    # None of the user's own pytest settings may be picked up.
    (tmp_path / "conftest.py").write_text("raise SystemExit(9)")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option")
    before = {path.name for path in tmp_path.iterdir()}
    result = shell("check", "--calculator", "mycalc", *only(CACHE, GROWS), "--junit", "out/j.xml")
    assert result.status == 1
    assert f"FAILED {CACHE}: The cache size equals what transformers holds" in result.out
    assert "mycalc.kv_cache_bytes gives" in result.out
    assert "(-50%)" in result.out
    assert {path.name for path in tmp_path.iterdir()} - before == {".roofproof", "out"}
    suite = ElementTree.parse(tmp_path / "out/j.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("skipped")) == ("2", "0")
    assert suite.find(f"testcase[@name='test_{CACHE}[mycalc]']/failure") is not None

    assert shell("model", f".roofproof/failures/{CACHE}/config.json").status == 0
    replay = shlex.split(result.out.partition("  replay: roofproof ")[2].splitlines()[0])
    again = by_name(shell(*replay, "--json"))[CACHE]
    assert (again["status"], again["examples"]) == ("failed", 1)
    assert "saved by an earlier run" in again["reason"]


def test_the_course_passes_with_its_known_failures(command):
    result = command(
        "check", "--calculator", "course", *only(CACHE, GROWS), "--families=llama,mistral", "--json"
    )
    assert result.status == 0
    assert result.json["summary"] == {"passed": 1, "failed": 0, "known": 1, "skipped": 0}
    assert "sliding windows" in by_name(result)[CACHE]["reason"]


def test_a_folder_of_models_is_checked_and_a_refused_one_is_named(command, config_file):
    config_file(PLAIN, "models/plain.json")
    config_file({"model_type": "chatglm"}, "models/other.json")
    result = command("check", "--model", "models", *only("parameters_match_transformers"), "--json")
    assert (result.status, [gap["name"] for gap in result.json["gaps"]]) == (
        1,
        ["models/other.json"],
    )
    other, plain = result.json["laws"]
    assert (plain["model"], plain["status"]) == ("models/plain.json", "passed")
    assert other["status"] == "skipped"
    assert "chatglm" in other["reason"]


def test_fail_fast_stops_at_the_first_failure(command, tmp_path):
    (tmp_path / "mycalc.py").write_text("def kv_cache_bytes(config, tokens): return 0")
    result = command("check", "--calculator", "mycalc.py", "--fail-fast", "--jobs", 1, "--json")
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
    command = [
        sys.executable,
        "-m",
        "roofproof",
        "check",
        "--calculator=slow.py",
        "--timeout=600",
        "--junit=j.xml",
    ]
    # A command's background job ignores Ctrl-C, and its children would too.
    listen = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    check = psutil.Popen(command, cwd=tmp_path, preexec_fn=listen)
    while not (tmp_path / "called").exists() and check.poll() is None:
        time.sleep(0.1)
    workers = check.children()
    check.send_signal(signal.SIGINT)
    assert check.wait(60) == 130
    assert "interrupted" in ElementTree.parse(tmp_path / "j.xml").find(".//failure").get("message")
    assert workers
    assert not [worker for worker in workers if worker.is_running()]


def test_a_subject_that_kills_its_process_fails_one_law(command, tmp_path):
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
    result = command("check", "--calculator", "wild.py", *laws, "--timeout", 1, "--json")
    found = by_name(result)
    assert result.status == 1
    assert found[GROWS]["reason"] == "wild.kv_cache_bytes crashed or ended the process"
    assert found[GROWS]["counterexample"]["config"] == PLAIN
    assert "wild.weight_bytes did not return in time" in found[RISES]["reason"]
    assert found[linear]["status"] == "passed"


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("def broken(:", "SyntaxError"),
        ("x = 1", "none of"),
        ("def kv_cache_byte(config, tokens): pass", "is kv_cache_byte meant to be it"),
        ("import os; os._exit(0)", "ended"),
        ("import time; time.sleep(600)", "did not return in time"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("import pytest; pytest.importorskip('no_such_package')", "no_such_package"),
    ],
)
def test_a_subject_that_cannot_be_loaded_is_bad_input(command, tmp_path, source, named):
    (tmp_path / "mycalc.py").write_text(source)
    command("check", "--calculator", "mycalc.py", "--jobs", 1, "--timeout", 1).assert_refused(named)


def test_json_names_each_laws_outcome(command):
    result = command(
        "check",
        "--kernel",
        "roofproof.impl.attention:step",
        *only("golden_attention_kernel"),
        "--json",
    )
    (law,) = json.loads(result.out)["laws"]
    assert (law["name"], law["status"], law["examples"]) == ("golden_attention_kernel", "passed", 5)


LEAVES_A_CHILD = """
import pathlib, subprocess, sys, time

def weight_bytes(config, bits):
    command = [sys.executable, "-c", "import time; time.sleep(600)"]
    child = subprocess.Popen(command, start_new_session=True)
    pathlib.Path("child.tmp").write_text(str(child.pid))
    pathlib.Path("child.tmp").rename("child")
    time.sleep(600)
"""


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for _ in range(300):
            if psutil.Process(process).status() == psutil.STATUS_ZOMBIE:
                break
            time.sleep(0.1)
        else:
            return False
    return True


@pytest.mark.parametrize("is_killed", [False, True], ids=["timed out", "the run is killed"])
def test_a_subjects_child_does_not_outlive_the_run(tmp_path, is_killed):
    (tmp_path / "slow.py").write_text(LEAVES_A_CHILD)
    options = ["--calculator=slow.py", f"--law={RISES}", f"--timeout={600 if is_killed else 2}"]
    check = psutil.Popen([sys.executable, "-m", "roofproof", "check", *options], cwd=tmp_path)
    while not (tmp_path / "child").exists() and check.poll() is None:
        time.sleep(0.1)
    started = [int((tmp_path / "child").read_text()), *(each.pid for each in check.children())]
    if is_killed:
        check.kill()
    assert check.wait(60) != 0
    assert all(map(has_ended, started))


def test_an_interrupt_or_a_strange_message_from_the_subject_is_its_failure(shell, tmp_path):
    (tmp_path / "wild.py").write_text(
        "def weight_bytes(config, bits): raise KeyboardInterrupt\n"
        "def kv_cache_bytes(config, tokens): raise RuntimeError('\\ud800\\x1b```')\n"
    )
    files = ("--junit", "j.xml", "--html", "page.html", "--summary", "summary.md")
    result = shell("check", "--calculator", "wild.py", *only(RISES, GROWS), *files)
    assert (result.status, "Traceback" in result.err) == (1, False)
    assert "wild.weight_bytes raised KeyboardInterrupt" in result.out
    assert len(ElementTree.parse(tmp_path / "j.xml").findall(".//failure")) == 2
    summary = (tmp_path / "summary.md").read_text()
    assert summary.startswith("## roofproof: failed")
    assert "````text" in summary
    assert "\x1b" not in summary + result.out + (tmp_path / "page.html").read_text()
