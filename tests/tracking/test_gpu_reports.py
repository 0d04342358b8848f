"""What `make gpu` concludes from the output of its stages."""

import json

import pytest

from roofproof.contracts.shapes import challenge_cases
from roofproof.tracking.gpu.summary import read_sweep, summary
from roofproof.tracking.history.figures import SGLANG_MICROSECONDS
from tools.agreement import print_comparison

PASSED, FAILED = ({"status": status, "reason": ""} for status in ("passed", "failed"))


def test_a_setting_is_scored_with_the_default_on_shapes_that_it_does_not_change(tmp_path):
    entries = []
    for case in challenge_cases("cuda"):
        sglang = SGLANG_MICROSECONDS[case.batch, case.q_len][case.layer] / 1e6
        times = {"default": sglang / 2, "gluon": sglang / 8 if case.q_len > 1 else None}
        entries += [
            {"shape": case.name, "setting": name, "seconds": seconds, "replay_seconds": 0}
            for name, seconds in times.items()
            if seconds
        ]
    cut_off = '{"shape": "full-de'
    (tmp_path / "sweep.jsonl").write_text("\n".join([*map(json.dumps, entries), cut_off]))
    swept = read_sweep(tmp_path / "sweep.jsonl")
    assert [swept.score_of("default"), swept.score_of("gluon")] == pytest.approx([2, 4])
    assert "| gluon | 4.00 |" in summary("a GPU", [], tmp_path)


@pytest.mark.parametrize(
    ("real", "agrees"),
    [
        ({"sound": PASSED, "fault": FAILED}, True),
        ({"sound": PASSED, "fault": PASSED}, False),
        ({"sound": PASSED}, False),
    ],
)
def test_the_gpus_agree_only_if_every_trial_has_the_same_verdict(real, agrees):
    assert print_comparison({"sound": PASSED, "fault": FAILED}, real.items()) == agrees


def test_a_shape_whose_default_failed_is_left_out_of_the_sweeps_table(tmp_path):
    entries = [
        {"shape": "broken", "setting": "default", "error": "wrong", "fatal": True},
        {"shape": "broken", "setting": "one_launch", "seconds": 1e-6, "replay_seconds": 0},
        {"shape": "sound", "setting": "default", "seconds": 2e-6, "replay_seconds": 0},
    ]
    (tmp_path / "sweep.jsonl").write_text("\n".join(map(json.dumps, entries)))
    written = summary("a GPU", [], tmp_path)
    assert ("| sound | 2.0 |" in written, "broken" in written) == (True, False)
