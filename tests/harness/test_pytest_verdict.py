"""pytest gives the verdict and the summary of `check`: alone, under xdist, and under `-k`."""

import tomllib

import pytest

WINDOWS_IGNORED = """
import os
from roofproof import impl

def kv_cache_bytes(config, tokens):
    if config["model_type"] == "falcon":
        raise NotImplementedError("not Falcon")
    plain = {key: value for key, value in config.items() if key != "layer_types"}
    return impl.kv_cache_bytes(plain | {"sliding_window": None}, tokens)

def weight_bytes(config, bits):
    if os.environ.get("CRASH"):
        os._exit(1)
    return impl.weight_bytes(config, bits)
"""
KNOWN = '[cache_matches_transformers]\nreason = "Windows."\nwhen = "tokens > sliding_window"'
LAWS = ["cache_matches_transformers", "cache_never_shrinks", "weight_bytes_rise_with_bits"]
# The plug-in is named so that this also works where roofproof is on the path but not installed.
XDIST = ("-n", 2, "-p", "roofproof.pytest_verdict")


@pytest.fixture
def suite(tmp_path):
    (tmp_path / "mycalc.py").write_text(WINDOWS_IGNORED)
    (tmp_path / "known.toml").write_text(KNOWN)

    def write(**tests):
        usual = {"calculator": "mycalc.py", "laws": LAWS, "families": "mistral,falcon"}
        lines = [f"test_{name} = law_tests(**{usual | own})" for name, own in tests.items()]
        source = "\n".join(["from roofproof.testing import law_tests", *lines])
        (tmp_path / "test_mine.py").write_text(source)

    return write


def test_xdist_gives_the_verdict_and_the_summary_of_check(shell, suite, tmp_path):
    """Only the whole run shows that Falcon was always declined, which is a gap."""
    suite(
        strict={"known_failures": "known.toml", "strict": True, "summary": "xdist.md"},
        random={"known_failures": "known.toml", "seed": "random", "families": "mistral"},
    )
    ended = shell("-q", *XDIST, module="pytest")
    assert (ended.status, " failed, " in ended.out.splitlines()[-1]) == (1, True), ended.out
    assert "1 failed" in ended.out
    assert "INCOMPLETE mycalc: 3 laws held" in ended.out

    options = ["--calculator=mycalc.py", "--families=mistral,falcon", "--known-failures=known.toml"]
    options += [f"--law={law}" for law in LAWS]
    assert shell("check", *options, "--strict", "--summary=check.md").status == 1
    summary = (tmp_path / "check.md").read_text()
    assert "GAP falcon: " in summary
    assert (tmp_path / "xdist.md").read_text() == summary


def test_the_plug_in_writes_known_failures_only_when_that_is_typed(shell, suite, tmp_path):
    options = ("calculator=mycalc.py", "families=mistral", f"law={LAWS[0]}")
    run = ("-q", "-p", "roofproof.plugin", "--pyargs", "roofproof.properties.calculator.test_cache")
    run += tuple(f"--roofproof-{each}" for each in options)
    writing = "--roofproof-write-known=written.toml"
    standing = shell(*run, module="pytest", PYTEST_ADDOPTS=writing)
    assert (standing.status, "in addopts would excuse" in standing.err) == (4, True)
    assert shell(*run, "-n", 1, writing, module="pytest").status == 0
    assert LAWS[0] in tomllib.loads((tmp_path / "written.toml").read_text())


def test_write_known_in_a_test_file_fails_the_run_that_it_excuses_more_in(shell, suite, tmp_path):
    suite(it={"write_known": "written.toml", "families": "mistral", "laws": LAWS[:1]})
    first, second = (shell("-q", module="pytest") for _ in range(2))
    assert (first.status, "write_known has changed" in first.out) == (1, True), first.out
    assert "cache_matches_transformers" in (tmp_path / "written.toml").read_text()
    assert second.status == 0, second.out


def test_a_selection_gets_the_verdict_on_what_it_ran(shell, suite, tmp_path):
    suite(
        declined={"strict": True, "summary": "declined.md"},
        sound={"strict": True, "summary": "sound.md"},
        unselected={"summary": "unselected.md"},
    )
    selection = "(declined and never_shrinks) or (sound and rise_with_bits)"
    ended = shell("-q", "-k", selection, module="pytest")
    assert (ended.status, "1 failed, 1 passed" in ended.out) == (1, True), ended.out
    assert "GAP falcon: " in (tmp_path / "declined.md").read_text()
    sound = (tmp_path / "sound.md").read_text()
    assert sound.startswith("## roofproof: passed")
    assert "CONSISTENT mycalc: 1 law held" in sound
    assert not (tmp_path / "unselected.md").exists()


def test_a_run_that_failed_as_a_whole_is_run_again_as_a_whole(shell, suite):
    suite(it={"strict": True, "laws": LAWS[1:]})
    for options in ((), ("--last-failed",)):
        assert "1 failed, 1 passed" in shell("-q", *options, module="pytest").out


def test_a_law_that_crashes_its_xdist_worker_fails_the_summary(shell, suite, tmp_path):
    suite(it={"laws": LAWS[1:], "summary": "summary.md"})
    ended = shell("-q", *XDIST, "--max-worker-restart=0", module="pytest", CRASH="1")
    assert ended.status == 1, ended.out
    summary = (tmp_path / "summary.md").read_text()
    assert summary.startswith("## roofproof: failed")
    assert "weight_bytes_rise_with_bits] ended with no verdict" in summary


def test_xdist_with_no_judge_is_refused_and_does_not_pass(shell, suite):
    suite(it={"laws": LAWS[1:2]})
    plugins = ("-p", "xdist.plugin", "-n", 1)
    ended = shell("-q", *plugins, module="pytest", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert (ended.status, "need `-p roofproof.pytest_verdict`" in ended.out) == (1, True), ended.out
