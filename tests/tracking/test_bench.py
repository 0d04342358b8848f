"""Timing, saving and comparing, on a CPU."""

import contextlib
import errno
import math
import os
import subprocess
import sys

import pytest
import torch

from roofproof.contracts.shapes import Case, challenge_cases
from roofproof.harness.workers.runner import Runner
from roofproof.sanitizer.devices import prepare_device
from roofproof.tracking.gpu.sweep import sweep
from roofproof.tracking.history.figures import SGLANG_MICROSECONDS, score
from roofproof.tracking.history.runs import CONTROL, outgrown, read_run
from roofproof.tracking.history.storage import SavedRuns

KERNELS = """
import os, random, threading, time, torch
from roofproof.spec.attention.reference import reference, store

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

def four_times(step):
    time.sleep(0.03)
    return reference(step)

def jittery(step):
    time.sleep(random.uniform(0, 0.006))
    return reference(step)

def compiles_for_long(step):
    time.sleep(600)

def exits(step):
    os._exit(0)

kept = {}

def keeps_by_address(step):
    if (key := step["qkv"].data_ptr()) not in kept:
        kept[key] = reference(step)
    return kept[key]

def keeps_by_content(step):
    if (key := float(step["qkv"].float().sum())) not in kept:
        kept[key] = four_times(step)
    return kept[key]

def keeps_the_cache(step):
    values = kept.setdefault(step["v_cache"].data_ptr(), step["v_cache"].clone())
    store(step)
    return reference(step | {"v_cache": values})

def on_a_thread(step):
    output, calls = torch.zeros(1, 1, 1024, dtype=torch.bfloat16), kept.setdefault("calls", [])
    calls.append(threading.Thread(target=lambda: output.copy_(four_times(step))))
    calls[-1].start()
    if len(calls) < 3:
        calls[-1].join()
    return output

def skips_most_rounds(step):
    kept["calls"] = kept.get("calls", 0) + 1
    if not 6 < kept["calls"] < 16:
        kept["output"] = four_times(step)
    time.sleep(0.001)
    return kept["output"]

class Lazy(torch.Tensor):
    pass

def lazy(step):
    return reference(step).as_subclass(Lazy)

def slows_the_clock(step):
    time.perf_counter = lambda: time.monotonic() / 2
    return steady(step)
"""
RERUN = ("sliding-decode-b1", "sliding-verify-b1", "sliding-verify-b2", "full-verify-b1")
ONE_SHAPE = "--shapes", "shapes.toml"


@pytest.fixture(scope="module")
def runner():
    with contextlib.closing(Runner("cpu", silent=True)) as shared:
        yield shared


@pytest.fixture
def bench(bench_in, runner, tmp_path):
    (tmp_path / "mine.py").write_text(KERNELS)
    (tmp_path / "shapes.toml").write_text('["né [1]"]\ncontext = 40')
    return lambda name, *more: bench_in(runner, "--device=cpu", f"--kernel=mine.py:{name}", *more)


def regressions(before, after, threshold):
    old, new = (read_run(each).measurements["a"] for each in (before, after))
    return list(outgrown(old, new, threshold))


def document(seconds=1.0, fastest=None, iqr=0.01, control=1.0, device="card"):
    stats = {"median": seconds, "min": fastest or seconds, "iqr": iqr}
    entry = {"param": "a", "group": "attention", "stats": stats}
    return {
        "machine_info": {"roofproof": {"device": device}},
        "commit_info": {},
        "datetime": "2026-01-01",
        "benchmarks": [entry | {"extra_info": {"peers": {CONTROL: control}}}],
    }


def test_a_slowed_kernel_is_flagged_and_a_rerun_is_not(bench, shell, tmp_path, monkeypatch):
    first = shell("bench", "--device=cpu", "--kernel=mine.py:steady", "--save=main", "--json")
    assert first.status == 0
    for shape in first.json["shapes"]:
        assert shape["seconds"] > 0.005 > shape["floor_seconds"] > 0
        assert shape["speedups"][CONTROL] == shape["peers"][CONTROL] / shape["seconds"]
    assert first.json["machine"]["libraries"]["torch"] == torch.__version__
    assert {path.name for path in tmp_path.iterdir()} == {"mine.py", "shapes.toml", ".roofproof"}

    some = [case for case in challenge_cases("cpu") if case.name in RERUN]
    monkeypatch.setattr("roofproof.contracts.paged.challenge_cases", lambda _: some)
    gate = "--compare=main", "--threshold=100%", "--json"  # a shared CPU is noisy, and doubt fails
    rerun = bench("steady", *gate).json
    assert rerun["regressions"] == []
    left_out = {shape["name"] for shape in first.json["shapes"]} - set(RERUN)
    assert {failure["name"] for failure in rerun["failures"]} == left_out
    slowed = bench("slowed", *gate)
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


def test_a_regression_becomes_the_baseline_only_when_it_is_accepted(bench, cli, tmp_path):
    gate = (*ONE_SHAPE, "--compare", "main", "--save", "main", "--json")
    assert bench("jittery", *ONE_SHAPE, "--save", "main").status == 0
    first, retry = bench("four_times", *gate), bench("four_times", *gate, "--summary", "s.md")
    assert (first.status, retry.status, retry.json["shapes"][0]["verdict"]) == (1, 1, "slower")
    assert "CHANGED né [1] at commit" in (tmp_path / "s.md").read_text(encoding="utf-8")
    assert bench("four_times", *gate, "--accept").status == 0
    assert bench("four_times", *gate, "--threshold", "50%").json["shapes"][0]["verdict"] == "same"
    history = cli(
        "bench", "--history=main", "--storage", tmp_path / ".roofproof/benchmarks", "--json"
    )
    standings = [run["standing"] for run in history.json["runs"]]
    assert standings == ["baseline", "regressed", "regressed", "accepted", "baseline"]


def test_a_noisy_shape_gets_more_rounds_and_stays_inconclusive(bench):
    assert bench("jittery", *ONE_SHAPE, "--save", "main").status == 0
    noisy = bench("jittery", *ONE_SHAPE, "--compare", "main", "--threshold=1%", "--strict")
    assert noisy.status == 1
    assert "Timed again, in more rounds: né [1]" in noisy.out
    assert "Warning: né [1] is inconclusive" in noisy.out


OPERATOR = """
import time, torch

def op(x):
    time.sleep(SECONDS)
    return x + 1

op.supports = {
    "inputs": lambda n: {"x": torch.randn(n)},
    "reference": lambda x: x + 1,
    "sizes": {"n": range(1, 100)},
}
"""


def test_an_operator_is_saved_compared_and_traced(bench_in, runner, cli, tmp_path):
    for name, seconds in (("quick", 0.002), ("slow", 0.05)):
        (tmp_path / f"{name}.py").write_text(OPERATOR.replace("SECONDS", str(seconds)))
    gate = "--device=cpu", "--save=main", "--threshold=100%"
    assert bench_in(runner, "--op=quick.py:op", *gate).status == 0
    slowed = bench_in(runner, "--op=slow.py:op", *gate, "--compare=main")
    assert (slowed.status, "REGRESSED default" in slowed.out) == (1, True)
    changes = cli("bench", "--history=main", "--json").json["changes"]
    assert [(each["name"], each["run"]) for each in changes] == [("default", "0002_main")]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("exits", "ended the process"),
        ("keeps_by_address", "as timed, on fresh contents"),
        ("keeps_the_cache", "as timed, on fresh contents"),
        ("on_a_thread", "as timed, on fresh contents"),
        ("skips_most_rounds", "as timed, on fresh contents"),
        ("lazy", "returned a Lazy"),
        ("slows_the_clock", "replaced time.perf_counter"),
    ],
)
def test_a_cheat_fails(bench, runner, name, reason):
    result = bench(name, *ONE_SHAPE, "--json")
    if name == "slows_the_clock":
        runner.close()  # its clock stays slow
    assert (result.status, result.json["shapes"]) == (1, [])
    assert reason in result.json["failures"][0]["reason"]


def test_a_call_may_take_as_long_as_the_timeout_says(bench):
    result = bench("compiles_for_long", *ONE_SHAPE, "--timeout=2", "--json")
    assert "did not return in 2 s (see --timeout)" in result.json["failures"][0]["reason"]
    bench("steady", "--timeout=0").assert_refused("timeout")


def test_versus_gives_a_ratio_and_outputs_kept_by_content_gain_nothing(bench):
    result = bench("steady", *ONE_SHAPE, "--versus", "mine.py:keeps_by_content", "--json")
    versus = result.json["shapes"][0]["versus"]
    assert versus["seconds"] > 0.03
    assert 1 < versus["interval"][0] <= versus["ratio"] <= versus["interval"][1]


@pytest.mark.parametrize(
    ("kernel", "shapes", "skipped"),
    [
        ("--paged-kernel=examples/torch_attention.py:sdpa", "", []),
        ("--attention=tests.faults.triton_attention:attend", "", ["b"]),
        ("--attention=tests.faults.plain_attention:attend", "sinks = true", []),
    ],
)
def test_each_contract_is_timed(bench_in, runner, tmp_path, pytestconfig, kernel, shapes, skipped):
    text = f"[a]\ncontext = [40, 0]\n[b]\ncontext = 50\nq_len = 3\nwindow = 9\n{shapes}"
    (tmp_path / "shapes.toml").write_text(text)
    root = pytestconfig.rootpath
    if ".py" in kernel:
        kernel = kernel.replace("=", f"={root}/")
    result = bench_in(runner, "--device=cpu", kernel, *ONE_SHAPE, "--json")
    assert (result.status, result.json["failures"]) == (0, [])
    assert [shape["name"] for shape in result.json["shapes"]] + skipped == ["a", "b"]
    assert result.json["shapes"][0]["best_peer"] == "sdpa"


def test_whole_steps_are_timed_with_their_peaks(bench_in, runner):
    result = bench_in(runner, "--device", "cpu", "--only", "steps", "--json")
    steps = {step["name"]: step for step in result.json["steps"]}
    assert (result.status, result.json["failures"]) == (0, [])
    assert steps.keys() == {"train-full", "train-lora", "train-qlora", "prefill", "decode"}
    assert all(step["seconds"] > step["floor_seconds"] > 0 for step in steps.values())
    full = steps["train-full"]
    assert full["estimated_bytes"] == pytest.approx(full["peak_bytes"], rel=0.02)


@pytest.mark.parametrize(("peak", "figures"), [(104, []), (106, ["peak_bytes"])])
def test_peak_bytes_regress_like_time(peak, figures):
    before, after = document(), document()
    before["benchmarks"][0]["extra_info"]["peak_bytes"] = 100
    after["benchmarks"][0]["extra_info"]["peak_bytes"] = peak
    found = regressions(before, after, 0.05)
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
    assert bool(regressions(document(), after, 0.05)) == flagged


def test_the_baseline_is_the_latest_whole_run_on_this_device(tmp_path):
    for each in (document(1), document(2), document(3, device="other"), document(4)):
        latest = SavedRuns(tmp_path).save("main", each)
    latest.write_text(latest.read_text()[:50])
    storage = SavedRuns(tmp_path)
    assert storage.damaged == [latest]
    assert storage.history("main", "card")[-1].run.measurements["a"].seconds == 2
    with pytest.raises(ValueError, match="never compared"):
        storage.history("main", "a third")
    with pytest.raises(ValueError, match="did you mean main"):
        storage.history("mian", "card")
    assert storage.save("main", document()).name == "0005_main.json"


def test_an_interrupted_save_loses_nothing(tmp_path, monkeypatch):
    SavedRuns(tmp_path).save("main", document(1))

    def interrupted(descriptor):
        os.ftruncate(descriptor, 9)
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupted)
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
        ("extra_info", {"peers": {CONTROL: "slow"}}),
    ],
)
def test_a_baseline_with_an_impossible_figure_is_damaged(tmp_path, part, change):
    damaged = document()
    damaged["benchmarks"][0][part] |= change
    path = SavedRuns(tmp_path).save("main", damaged)
    for name in ("main", str(path)):
        with pytest.raises(ValueError, match=r"main\.json is damaged"):
            SavedRuns(tmp_path).history(name, "card")


@pytest.mark.parametrize("name", ["../up", "", "a b", "*"])
def test_a_name_cannot_leave_the_storage(tmp_path, name):
    with pytest.raises(ValueError, match="name"):
        SavedRuns(tmp_path).save(name, document())


def test_the_score_is_sglangs_time_over_ours():
    def ours(case):
        return SGLANG_MICROSECONDS[case.batch, case.q_len][case.layer] / 2e6 + 3e-6

    seconds = {case.name: ours(case) for case in challenge_cases("cuda")}
    assert len(seconds) == 12
    assert score(seconds, replay_seconds=3e-6) == pytest.approx(2)
    assert score(seconds, replay_seconds=1) == score(seconds, replay_seconds=4e-6)
    assert score({"full-decode-b1": 1}, 0) is None


def test_every_setting_of_the_sweep_is_another_launch_and_is_right():
    results = list(sweep(Case("sliding", batch=1, q_len=1, context=300), prepare_device()))
    assert all("seconds" in result for result in results), results
    timed = [result["setting"] for result in results]
    assert timed[:5] == ["default", "one_launch", "no_overlap", "rope_table", "fp8_queries"]
    assert "more_registers" not in timed  # which changes nothing for decode
