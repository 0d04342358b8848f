"""Verdicts on a history of runs, and the history itself."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

from roofproof.tracking.history.runs import read_run
from roofproof.tracking.history.storage import SavedRuns
from roofproof.tracking.history.verdicts import Thresholds, judge
from tests.tracking.test_bench import document
from tools import tracking

STEADY = [1.0, 1.004, 0.996, 1.002, 0.998] * 4


def run(seconds, standing="baseline", **figures):
    return read_run(document(seconds, **figures))._replace(standing=standing)


def verdict(history, new, threshold=None):
    earlier = [run(each) if isinstance(each, float) else each for each in history]
    new = run(new) if isinstance(new, float) else new
    return judge(earlier, new, "a", Thresholds.of(threshold)).verdict


@pytest.mark.parametrize(
    ("history", "new", "want"),
    [
        ([1.0], 1.02, "same"),
        ([1.0], 1.07, "slower"),
        ([1.0], 0.9, "faster"),
        ([1.0], 1.055, "inconclusive"),
        ([1.0], run(1.0, iqr=0.2), "inconclusive"),
        ([1.0], run(4.0, iqr=0.8), "slower"),
        ([1.0], run(1.3, control=1.3), "inconclusive"),
        ([1.0, run(4.0, "regressed")], 4.0, "slower"),
        ([1.0, run(4.0, "regressed")], 1.0, "same"),
        ([*STEADY, run(1.03, "accepted"), 1.03, 1.03], 1.03, "same"),
        ([1.0, 4.0, 4.0], 4.0, "slower"),  # as pytest-benchmark saves them, unjudged
        ([1.0, 4.0, 4.0, 2.0], 2.0, "slower"),
        ([*STEADY, 0.97, 1.04], 1.08, "slower"),  # a step up within the baseline starts no level
        ([1.0, 1.03, 1.06], 1.10, "slower"),
        (STEADY, 1.02, "same"),
        ([*STEADY, 1.02, 1.02], 1.02, "slower"),
        ([*STEADY, 1.02, 1.02, *[run(1.02, "regressed")] * 40], 1.02, "slower"),
        ([*STEADY, 1.02, 1.02, run(1.02, "regressed")], 1.0, "same"),
        ([*STEADY, 0.98], 0.98, "faster"),
        ([*STEADY, 0.98], run(0.98, iqr=0.2), "inconclusive"),
        ([1.0], run(0.5, iqr=0.1), "faster"),
        ([1.0], run(0.7, control=0.7), "inconclusive"),
        ([run(1.0, fastest=0.8)], 0.8, "inconclusive"),
        ([*STEADY, *[0.97 * each for each in STEADY], 0.99, 0.99], 0.99, "slower"),
        ([*STEADY, 0.9], 1.0, "same"),  # one lucky run
        ([*STEADY, 1.04, 0.97], 1.03, "same"),  # a gain over its neighbour, but not over the level
        ([1.0, 1.0, 0.92], 1.0, "same"),
        ([*STEADY, 0.9, 0.9], 1.0, "slower"),
        ([*STEADY, 0.5], 1.0, "slower"),
        (
            [run(x, control=x) for x in (*STEADY, 1.03, 1.03)],
            run(1.03, control=1.03),
            "inconclusive",
        ),
    ],
)
def test_the_verdict(history, new, want):
    assert verdict(history, new) == want


def test_runs_on_a_slowed_machine_do_not_become_the_level():
    history = [run(each) for each in STEADY[:5]]
    for _ in range(12):
        slowed = run(1.3, control=1.3)
        assert judge(history, slowed, "a", Thresholds()).may_be_slower
        history.append(slowed._replace(doubted=["a"]))
    assert verdict(history, 1.25) == "slower"


def test_a_time_without_a_graph_is_not_compared_with_one_in_a_graph():
    eager = run(5.0)
    eager.measurements["a"].extra["eager"] = True
    assert (verdict([1.0], eager), verdict([1.0, eager], 2.0)) == ("inconclusive", "slower")


def test_a_threshold_that_is_given_holds_for_the_history_too():
    assert verdict([*STEADY, 1.1, 1.1], 1.1, threshold=0.2) == "same"


def test_a_doubted_time_does_not_join_the_baseline():
    doubted = run(1.5, iqr=0.01)._replace(doubted=["a"])
    assert verdict([1.0, doubted], 1.5) == "slower"


def test_a_throttled_gpu_is_not_blamed_on_the_kernel():
    slow = run(1.5)
    slow.measurements["a"].extra["throttled"] = True
    assert verdict([1.0], slow) == "inconclusive"


@pytest.mark.parametrize(("seconds", "fails"), [(1.04, False), (1.06, True)])
@pytest.mark.parametrize("excuse", ["spread", "fastest", "control", "throttled"])
def test_no_doubt_excuses_a_slowdown_over_the_threshold(seconds, fails, excuse):
    figures = {"spread": {"iqr": 0.3}, "fastest": {"fastest": 1.0}, "control": {"control": 1.5}}
    new = run(seconds, **figures.get(excuse, {}))
    new.measurements["a"].extra["throttled"] = excuse == "throttled"
    compared = judge([run(1.0)], new, "a", Thresholds())
    assert compared.verdict != "slower"
    assert bool(compared.regressions) == fails


def test_a_peak_cannot_creep_up():
    *history, new = runs = [run(1.0) for _ in range(4)]
    for each, peak in zip(runs, [100, 104, 104, 108], strict=True):
        each.measurements["a"].extra["peak_bytes"] = peak
    (regression,) = judge(history, new, "a", Thresholds()).regressions
    assert (regression.figure, regression.before) == ("peak_bytes", 100)


def test_a_run_that_is_picked_out_is_the_baseline_of_all_its_shapes(tmp_path):
    SavedRuns(tmp_path).save("main", document())
    SavedRuns(tmp_path).save("main", document() | {"tracking": {"doubted": ["a"]}})
    assert verdict([each.run for each in SavedRuns(tmp_path).history("0002_main")], 2.0) == "slower"


def test_simulated_steps_and_drifts_are_found_with_few_false_alarms():
    """A small sample of what `make tracking` measures."""
    figures = tracking.figures(tracking.NOISES["Gaussian"], seed=0, series=100)
    assert figures["false_alarms"] <= 0.02
    assert min(figures["steps"], figures["drifts"]) >= 0.93


def test_saves_at_one_instant_lose_nothing(tmp_path):
    together = Barrier(8)

    def save(seconds):
        storage = SavedRuns(tmp_path)
        together.wait()
        storage.save("main", document(seconds))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(save, range(1, 9)))
    kept = [saved.run.measurements["a"].seconds for saved in SavedRuns(tmp_path).runs]
    assert sorted(kept) == list(range(1, 9))


@pytest.fixture
def saved_history(tmp_path):
    noise = np.random.default_rng(0).normal(1, 0.003, 24)
    for number, seconds in enumerate(noise * ([1] * 12 + [1.025] * 8 + [0.5] * 4)):
        each = document(seconds) | {"commit_info": {"id": f"{number:02}" * 20}}
        each["benchmarks"][0]["param"] = "<b>|a"
        SavedRuns(tmp_path / "runs").save("main", each)
    return "--storage", tmp_path / "runs"


def test_the_history_names_the_commit_everywhere(cli, saved_history, tmp_path):
    files = {"--summary": tmp_path / "summary.md", "--html": tmp_path / "page.html"}
    options = (word for pair in files.items() for word in pair)
    result = cli("bench", "--history", "main", *saved_history, *options)
    summary, page = (file.read_text(encoding="utf-8") for file in files.values())
    assert result.status == 0
    assert all("CHANGED <b>|a at commit 1212121212" in text for text in (result.out, summary))
    assert "at commit <code>1212121212</code>" in page
    assert "<b>|a" not in page
    assert r"| \<b\>\|a |" in summary

    found = cli("bench", "--history", "main", *saved_history, "--json").json
    assert len(found["runs"]) == 24
    changes = [(each["commit"][:2], round(each["change"], 1)) for each in found["changes"]]
    assert changes == [("12", 0.0), ("20", -0.5)]


def test_a_history_is_refused_for_an_unknown_name_or_with_a_kernel(cli, saved_history):
    cli("bench", "--history", "mian", *saved_history).assert_refused("did you mean main")
    cli("bench", "--history", "main", "--kernel", "x.py").assert_refused("takes no --kernel")


def test_a_run_with_an_unknown_standing_is_damaged(tmp_path):
    path = SavedRuns(tmp_path).save("main", document())
    path.write_text(json.dumps(document() | {"tracking": {"standing": "fine"}}))
    assert SavedRuns(tmp_path).damaged == [path]
