"""Timing, saving and comparing, on a CPU."""

import errno
import json
import math
import subprocess
import sys

import pytest
import torch

from roofproof.compat.devices import prepare_device
from roofproof.gpu_tests.support import cases, peers
from roofproof.gpu_tests.support.runs import read_run, regressions
from roofproof.gpu_tests.support.storage import SavedRuns
from roofproof.gpu_tests.tools.sweep import sweep
from roofproof.properties.fused_step.steps import assert_within_bound
from roofproof.spec.attention import reference

KERNELS = """
import time
from roofproof.spec.attention.reference import reference

print("a kernel's own chatter must not reach the JSON")

def steady(step):
    time.sleep(0.005)
    return reference(step)

def slowed(step):
    if step["config"]["q_len"] == 8 and step["config"]["window"]:
        time.sleep(0.1)
    return steady(step)

def wrong(step):
    return reference(step) * 2
"""


@pytest.fixture
def bench(shell, tmp_path):
    (tmp_path / "mine.py").write_text(KERNELS)
    return lambda name, *more: shell(
        "bench", "--device", "cpu", "--kernel", f"mine.py:{name}", *more
    )


def document(seconds=1.0, fastest=None, iqr=0.01, control=1.0, device="card"):
    stats = {"median": seconds, "min": fastest or seconds, "iqr": iqr}
    entry = {"param": "a", "group": "attention", "stats": stats}
    return {
        "machine_info": {"roofproof": {"device": device}},
        "commit_info": {},
        "datetime": "2026-01-01",
        "benchmarks": [entry | {"extra_info": {"peers": {peers.CONTROL: control}}}],
    }


def test_a_slowed_kernel_is_flagged_and_a_rerun_is_not(bench, tmp_path):
    first = bench("steady", "--save", "main", "--json")
    assert first.status == 0
    for shape in first.json["shapes"]:
        assert shape["seconds"] > 0.005 > shape["floor_seconds"] > 0
        assert shape["speedups"][peers.CONTROL] == shape["peers"][peers.CONTROL] / shape["seconds"]
    assert first.json["machine"]["libraries"]["torch"] == torch.__version__
    assert {path.name for path in tmp_path.iterdir()} == {"mine.py", ".roofproof"}

    assert bench("steady", "--compare", "main").status == 0
    slowed = bench("slowed", "--compare", "main", "--json")
    assert slowed.status == 1
    names = {regression["name"] for regression in slowed.json["regressions"]}
    assert names == {"sliding-verify-b1", "sliding-verify-b2"}

    listing = [
        sys.executable,
        "-m",
        "pytest_benchmark",
        "--storage=.roofproof/benchmarks",
        "compare",
    ]
    assert "full-decode-b1" in subprocess.check_output(listing, cwd=tmp_path, text=True)


def test_a_wrong_kernel_is_neither_timed_nor_saved(bench, tmp_path):
    result = bench("wrong", "--save", "main")
    assert result.status == 1
    assert "FAILED full-decode-b1: the output is off by 1" in result.out
    assert not list(tmp_path.glob(".roofproof/**/*.json"))


def test_a_time_below_the_floor_is_an_error(bench, tmp_path):
    stopped_clock = (
        "from roofproof.gpu_tests.support.timing import Timed\nTimed.seconds = lambda self: 1e-9\n"
    )
    measured = "from roofproof.gpu_tests.support.machine import ceilings\nceilings('cpu')\n"
    (tmp_path / "mine.py").write_text(KERNELS + measured + stopped_clock)
    result = bench("steady")
    assert result.status == 1
    assert "below the floor" in result.out


def test_whole_steps_are_timed_with_their_peaks(shell):
    result = shell("bench", "--device", "cpu", "--only", "steps", "--json")
    steps = {step["name"]: step for step in result.json["steps"]}
    assert result.status == 0
    assert steps.keys() == {"train-full", "train-lora", "train-qlora", "prefill", "decode"}
    assert all(step["seconds"] > step["floor_seconds"] > 0 for step in steps.values())
    full = steps["train-full"]
    assert full["estimated_bytes"] == pytest.approx(full["peak_bytes"], rel=0.02)


@pytest.mark.parametrize(("peak", "figures"), [(104, []), (106, ["peak_bytes"])])
def test_peak_bytes_regress_like_time(peak, figures):
    before, after = document(), document()
    before["benchmarks"][0]["extra_info"]["peak_bytes"] = 100
    after["benchmarks"][0]["extra_info"]["peak_bytes"] = peak
    found = regressions(read_run(before), read_run(after), 0.05)
    assert [regression.figure for regression in found] == figures


def test_a_missing_kernel_is_bad_input(bench):
    bench("absent").assert_refused("has no absent")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_it_says_so(cli):
    cli("bench").assert_refused("no CUDA device", "--device cpu")


@pytest.mark.parametrize(
    ("after", "flagged"),
    [
        (document(1.07), True),
        (document(1.04), False),
        (document(0.5), False),
        (document(1.2, iqr=0.3), False),
        (document(1.5, fastest=1.0), False),
        (document(1.3, control=1.3), False),
        (document(1.07, control=0.5), True),
    ],
)
def test_a_regression_is_past_the_threshold_and_the_noise(after, flagged):
    assert bool(list(regressions(read_run(document()), read_run(after), 0.05))) == flagged


def test_the_baseline_is_the_latest_whole_run_on_this_device(tmp_path):
    for each in (document(1), document(2), document(3, device="other"), document(4)):
        latest = SavedRuns(tmp_path).save("main", each)
    latest.write_text(latest.read_text()[:50])
    storage = SavedRuns(tmp_path)
    assert storage.damaged == [latest]
    assert storage.baseline("main", "card").run.measurements["a"].seconds == 2
    with pytest.raises(ValueError, match="never compared"):
        storage.baseline("main", "a third")
    with pytest.raises(ValueError, match="did you mean main"):
        storage.baseline("mian", "card")
    assert storage.save("main", document()).name == "0005_main.json"


def test_an_interrupted_save_loses_nothing(tmp_path, monkeypatch):
    SavedRuns(tmp_path).save("main", document(1))

    def interrupted(document, file, **options):
        file.write('{"machine')
        raise KeyboardInterrupt

    monkeypatch.setattr(json, "dump", interrupted)
    with pytest.raises(KeyboardInterrupt):
        SavedRuns(tmp_path).save("main", document(2))
    storage = SavedRuns(tmp_path)
    assert (len(storage.runs), storage.damaged) == (1, [])


def test_a_save_on_a_full_disk_is_refused_and_leaves_no_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(ValueError, match="No space left"):
        SavedRuns(tmp_path).save("main", document())
    assert not list(tmp_path.glob("*/*"))


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("stats", {"min": 0}),
        ("stats", {"min": -1}),
        ("stats", {"median": math.nan}),
        ("stats", {"median": 10**400}),
        ("stats", {"iqr": math.inf}),
        ("extra_info", {"peak_bytes": "many"}),
        ("extra_info", {"peers": []}),
        ("extra_info", {"peers": {peers.CONTROL: "slow"}}),
    ],
)
def test_a_baseline_with_an_impossible_figure_is_damaged(tmp_path, part, change):
    damaged = document()
    damaged["benchmarks"][0][part] |= change
    path = SavedRuns(tmp_path).save("main", damaged)
    for name in ("main", str(path)):
        with pytest.raises(ValueError, match=r"main\.json is damaged"):
            SavedRuns(tmp_path).baseline(name, "card")


@pytest.mark.parametrize("name", ["../up", "", "a b", "*"])
def test_a_name_cannot_leave_the_storage(tmp_path, name):
    with pytest.raises(ValueError, match="name"):
        SavedRuns(tmp_path).save(name, document())


def test_the_score_is_sglangs_time_over_ours():
    def ours(case):
        return cases.SGLANG_MICROSECONDS[case.batch, case.q_len][case.layer] / 2e6 + 3e-6

    seconds = {case.name: ours(case) for case in cases.cases("cuda")}
    assert len(seconds) == 12
    assert cases.score(seconds, replay_seconds=3e-6) == pytest.approx(2)
    assert cases.score(seconds, replay_seconds=1) == cases.score(seconds, replay_seconds=4e-6)
    assert cases.score({"full-decode-b1": 1}, 0) is None


@pytest.mark.parametrize("peer", [peers.gather_and_sdpa, peers.flex])
@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_the_peers_are_right(peer):
    step = cases.Case("sliding", batch=2, q_len=8, context=2100).make_step("cpu")
    reference.store(step)
    attended = peer(step, reference.scaled_queries(step).bfloat16())()
    assert_within_bound(step, reference.gated(step, attended.float()).bfloat16())


def test_every_setting_of_the_sweep_is_right():
    results = list(sweep(cases.Case("sliding", batch=1, q_len=1, context=300), prepare_device()))
    assert len(results) > 8
    assert all("seconds" in result for result in results), results
