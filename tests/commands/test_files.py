"""No run loses a file or leaves a stale report, however it ends."""

import contextlib
import json
import os
import re
import resource
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest

from roofproof.properties.strategies.edges import PLAIN
from roofproof.spec.writing import write_file

ROOT = Path(__file__).parents[2]
RISES, CACHE = "weight_bytes_rise_with_bits", "cache_matches_transformers"
QUICK = ("check", "--calculator=mine.py", f"--law={RISES}", "--model=llama-3.2-1b")
REPORTS = ("--junit=out.xml", "--summary=out.md", "--html=out.html")
CALCULATOR = """
import os, pathlib, tempfile, time
from roofproof import impl

def weight_bytes(config, bits):
    if os.environ.get("STALL"):
        tempfile.mkdtemp()
        pathlib.Path("stalled").touch()
        time.sleep(15)
    return impl.weight_bytes(config, 16 if os.environ.get("WRONG") else bits)

def kv_cache_bytes(config, tokens):
    return impl.kv_cache_bytes(config | {"sliding_window": None}, tokens)
"""
UNSCOPED = f"""# Why we keep these.
[{CACHE}]
# Agreed with the serving team.
reason = "Mistral's window is ignored on purpose."
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    Path("mine.py").write_text(CALCULATOR)


def started(*arguments, limit=None, **variables):
    def limited():
        if limit:
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    return subprocess.Popen(
        [sys.executable, "-B", "-m", "roofproof", *arguments],
        env=os.environ | variables,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=limited,
        text=True,
    )


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_only_one_function_writes_a_file_that_outlives_a_run():
    writes = re.compile(r"""\.write_(text|bytes)\(|open\([^)]*["'][wax]b?["']|make_archive""")
    folders = ("spec", "impl", "properties", "golden", "gpu_tests", "roofproof")
    sources = {path.resolve() for name in folders for path in ROOT.glob(f"{name}/**/*.py")}
    others = [path for path in sources if writes.search(path.read_text(encoding="utf-8"))]
    # The oracles' cache renames its own files. The rest write to a temporary folder, or a pipe.
    assert {str(path.relative_to(ROOT)) for path in others} == {
        "spec/writing.py",
        "roofproof/tracking/gpu/everything.py",
        "roofproof/sanitizing/recorder.py",
        "roofproof/sanitizing/records.py",
        "impl/built/meta.py",
        "properties/oracles/cache.py",
        "properties/oracles/models.py",
        "properties/oracles/vllm/client.py",
        "properties/oracles/vllm/worker/__main__.py",
        "properties/oracles/vllm/worker/loading.py",
    }


def test_a_write_keeps_a_link_and_the_files_mode():
    Path("real.md").write_text("old")
    Path("real.md").chmod(0o640)
    Path("link.md").symlink_to("real.md")
    write_file("link.md", "new")
    assert (Path("real.md").read_text(), Path("real.md").stat().st_mode & 0o777) == ("new", 0o640)
    assert Path("link.md").is_symlink()


def test_a_kill_in_the_middle_of_a_write_leaves_the_old_file():
    Path("kept.toml").write_text("old")
    program = (
        "import os; from roofproof.spec.writing import write_file\n"
        "os.fsync = lambda _: os.kill(os.getpid(), 9)\n"
        "write_file('kept.toml', 'new')"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert Path("kept.toml").read_text() == "old"


def test_updates_at_once_are_all_kept_and_leave_no_lock():
    Path("count").write_text("0")
    program = (
        "from pathlib import Path; from roofproof.spec.writing import locked, write_file\n"
        "for _ in range(40):\n"
        "    with locked('count'):\n"
        "        write_file('count', str(int(Path('count').read_text()) + 1))"
    )
    running = [subprocess.Popen([sys.executable, "-c", program]) for _ in range(3)]
    assert [each.wait() for each in running] == [0, 0, 0]
    assert Path("count").read_text() == "120"
    assert {path.name for path in Path().iterdir()} == {"count", "mine.py"}


@pytest.mark.parametrize(
    "arguments",
    [
        "serve m/config.json --html m/config.json",
        "train m --html m/config.json",
        "latency qwen3-8b --gpu card.toml --html ./card.toml",
        "context qwen3-8b --html linked.html",
        "cost --compare cost.json --summary cost.json",
        "cost --shapes card.toml --save card.toml",
        "cost --save m/config.json",
        "bench --history main --summary cost.json",
        "explore parameters>0 --model m --save m/config.json",
        "explore parameters>0 --save cost.json",
        "check --calculator mine --junit mine.py",
        "check --calculator mine.py --write-known mine.py",
        "check --known-failures card.toml --summary card.toml",
        "check --junit same --summary same",
    ],
)
def test_an_output_never_replaces_a_file_of_another_kind(cli, config_file, arguments):
    config_file(PLAIN, "m/config.json")
    Path("cost.json").write_bytes((ROOT / "tests/stored/cost.json").read_bytes())
    Path("card.toml").write_text("memory_mib = 24000\nbandwidth_gb_s = 1000\nbf16_tflops = 100")
    Path("linked.html").symlink_to("card.toml")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    cli(*arguments.split()).assert_refused("would overwrite")
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


@pytest.fixture(scope="module")
def reports_of_a_passing_run(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("passing")):
        Path("mine.py").write_text(CALCULATOR)
        assert started(*QUICK, *REPORTS, GITHUB_STEP_SUMMARY="").wait() == 0
        return {path: path.read_text() for path in Path().glob("out.*")}


@pytest.fixture
def green(project, reports_of_a_passing_run):
    """The project, as a passing run has left it."""
    for path, text in reports_of_a_passing_run.items():
        path.write_text(text)
    return reports_of_a_passing_run


def test_only_the_steps_summary_is_added_to(cli, green, monkeypatch):
    summary = green[Path("out.md")]
    Path("step").write_text("Earlier in this step.\n" + summary)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "step")
    for file in ("step", "out.md"):
        assert cli(*QUICK, f"--summary={file}").status == 0
    assert Path("step").read_text() == "Earlier in this step.\n" + 2 * summary
    assert Path("out.md").read_text() == summary


def test_bad_input_leaves_no_green_report_and_no_other_file_is_removed(cli, green):
    assert len(green) == 3
    Path("pyproject.toml").write_text('[tool.roofproof]\njunit = "out.xml"')
    for mistake in ("--law=no_such_law", "--seed=x", "--no-such-option"):
        for path, text in green.items():
            path.write_text(text)
        cli("check", mistake, *REPORTS[1:]).assert_refused()
        assert not [*Path().glob("out.*")]
    Path("notes.md").write_text("Mine.")
    cli("check", "--seed=x", "--summary=notes.md").assert_refused()
    assert Path("notes.md").read_text() == "Mine."


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_no_green_report_and_no_folder(stop, tmp_path, green):
    (temporary := tmp_path / "tmp").mkdir()
    run = started(*QUICK, *REPORTS, STALL="1", TMPDIR=str(temporary))
    wait_until(Path("stalled").exists)
    run.send_signal(stop)
    assert run.wait() == (128 + stop if stop == signal.SIGTERM else -stop)
    wait_until(lambda: not [*temporary.iterdir()])
    for path in green:
        assert not path.exists() or "interrupted" in path.read_text()
    assert Path("out.xml").exists() == (stop == signal.SIGTERM)


@pytest.mark.parametrize(
    "narrowed",
    ["--model=llama-3.2-1b", pytest.param("--families=llama", marks=pytest.mark.nightly)],
)
def test_a_narrowed_run_leaves_alone_what_it_did_not_run(cli, narrowed):
    Path("known.toml").write_text(UNSCOPED)
    arguments = ("--calculator=mine.py", f"--law={CACHE}", "--write-known=known.toml")
    result = cli("check", *arguments, narrowed)
    assert (result.status, Path("known.toml").read_text()) == (0, UNSCOPED)
    assert "still has no scope" in result.out


def test_a_dropped_entry_takes_nobodys_comment_with_it(cli):
    stale = f'# Top.\n[{RISES}]\n# Ours.\nreason = "Fixed since."\n\n'
    Path("known.toml").write_text(stale + UNSCOPED)
    assert cli(*QUICK[:3], "--write-known=known.toml").status == 0
    text = Path("known.toml").read_text()
    assert [*tomllib.loads(text)] == [CACHE]
    assert re.fullmatch(r"# Top.\s+# Ours.\s+" + re.escape(UNSCOPED), text)


def test_two_runs_at_once_both_keep_their_entries(config_file):
    Path("known.toml").write_text(UNSCOPED)
    config_file(PLAIN | {"model_type": "mistral"})
    runs = [
        started(*QUICK[:3], f"--model={model}", "--write-known=known.toml", WRONG="1")
        for model in ("llama-3.2-1b", "config.json")
    ]
    assert [run.wait() for run in runs] == [1, 1]  # as no example is left that holds
    text = Path("known.toml").read_text()
    scopes = {family for entry in tomllib.loads(text)[RISES] for family in entry["model_types"]}
    assert (scopes, text.startswith(UNSCOPED)) == ({"llama", "mistral"}, True)


def test_a_write_that_does_not_fit_leaves_the_file_whole():
    text = UNSCOPED + "# More.\n" * 20_000
    Path("known.toml").write_text(text)
    run = started(*QUICK, "--write-known=known.toml", limit=len(text) // 2, WRONG="1")
    assert (run.wait(), Path("known.toml").read_text()) == (2, text)
    assert "cannot write known.toml" in run.stderr.read()
    assert not [*Path().glob(".known*")]


def test_a_full_disk_is_not_the_subjects_fault(cli):
    Path("mine.py").write_text("def weight_bytes(config, bits):\n    raise OSError(28, 'No space')")
    cli(*QUICK).assert_refused("the disk is full")


def test_a_home_that_cannot_be_written_is_not_the_kernels_fault(shell):
    Path("shapes.toml").write_text("[small]\ncontext = 40")
    result = shell("cost", "--shapes=shapes.toml", "--json", HOME="/proc/version")
    assert (result.status, json.loads(result.out)["failures"]) == (0, [])
