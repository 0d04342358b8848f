"""How `make gpu` runs its stages, rehearsed on the CPU."""

import json
import os
import subprocess
import sys
import time

import pytest

from roofproof.tracking.gpu import everything, sweep
from roofproof.tracking.gpu.stages import STAGE_SECONDS, Stage, stages


def test_make_gpu_passes_if_its_stages_do_and_runs_only_those_named(tmp_path, monkeypatch):
    planned = [
        Stage("sound.txt", [sys.executable, "-c", ""]),
        Stage("other.txt", ["no-such-program"]),
        Stage("wrong.txt", [sys.executable, "-c", "raise SystemExit(1)"]),
    ]
    monkeypatch.setattr(everything, "stages", lambda *_: planned)
    monkeypatch.setattr(everything.signal, "signal", lambda *_: None)  # this process is pytest's
    with pytest.raises(SystemExit) as ended:
        everything.main([str(tmp_path), "--device=cpu", "--stage=sound", "--stage=other"])
    assert ended.value.code == 0
    summary = (tmp_path / "summary.md").read_text(encoding="utf-8")
    assert "| sound | passed |" in summary
    assert "| other | skipped, as it needs no-such-program |" in summary
    assert "wrong" not in summary


def test_make_gpu_keeps_the_path_to_packages_that_were_brought_along(tmp_path, pytestconfig):
    make = ["make", "-sf", pytestconfig.rootpath / "Makefile", "gpu", "PYTHON=sh -c env"]
    printed = subprocess.check_output(
        make, cwd=tmp_path, env=os.environ | {"PYTHONPATH": "/peers"}, text=True
    )
    assert f"PYTHONPATH={tmp_path}:/peers" in printed.splitlines()


def test_the_stages_fit_their_time_and_save_counterexamples_with_the_results(tmp_path):
    planned = stages(tmp_path, "cpu", tmp_path)
    assert STAGE_SECONDS < 600
    assert all(stage.in_the_results for stage in planned if "check" in stage.command)


def test_a_stage_that_runs_out_of_time_keeps_what_it_timed(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "import pathlib, time\nfrom roofproof.spec.attention.reference import reference\n"
        "def step(step):\n"
        "    if step['config']['q_len'] > 1:\n"
        "        pathlib.Path('stuck').touch()\n"
        "        time.sleep(100)\n"
        "    return reference(step)\n"
    )

    def wait(process, seconds=None, usual=everything.subprocess.Popen.wait):
        if seconds and seconds > 1000:  # time runs out once the kernel is stuck
            while process.poll() is None and not (tmp_path / "stuck").exists():
                time.sleep(0.1)
            seconds = 0
        return usual(process, seconds)

    monkeypatch.setattr(everything.subprocess.Popen, "wait", wait)
    bench = [
        sys.executable,
        "-m",
        "roofproof",
        "bench",
        "--device=cpu",
        "--kernel=mine.py:step",
        "--save=main",
        f"--storage={tmp_path}/runs",
        "--json",
    ]
    result = everything.run_stage(Stage("bench.json", bench), tmp_path, 2000)
    assert (result.ending, result.is_green) == ("ran out of time", False)
    report = json.loads((tmp_path / "bench.json").read_text())
    assert [shape["name"] for shape in report["shapes"]] == ["sliding-decode-b1"]
    assert not report["green"]
    assert len([*tmp_path.glob("runs/*/0001_main.json")]) == 1


def test_a_sweep_that_times_nothing_before_its_time_is_up_fails(tmp_path):
    stuck = [sys.executable, "-c", "import time; time.sleep(60)"]
    stage = Stage("sweep.jsonl", stuck, may_run_out=True)
    result = everything.run_stage(stage, tmp_path, 0)
    assert (result.ending, result.is_green) == ("ran out of time", False)


def test_a_sweep_whose_default_cannot_run_fails(monkeypatch, capsys):
    def step(step, **settings):
        raise OSError

    monkeypatch.setattr("roofproof.impl.attention.step", step)
    with pytest.raises(SystemExit, match="sliding-decode-b1, default: OSError"):
        sweep.main("cpu")
    entries = map(json.loads, capsys.readouterr().out.splitlines())
    is_fatal = {entry["setting"]: entry["fatal"] for entry in entries}
    assert (is_fatal["default"], is_fatal["one_launch"], is_fatal["tile=256"]) == (
        True,
        True,
        False,
    )
