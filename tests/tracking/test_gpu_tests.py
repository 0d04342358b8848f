"""pytest-benchmark's own options work on gpu_tests/, rehearsed on a CPU."""

import json

from roofproof.tracking.history.storage import SavedRuns

SOME = "full-decode-b1 or (test_pass and decode)"


def test_pytest_benchmark_compares_with_a_run_of_bench_and_saves_one_that_bench_opens(
    shell, tmp_path, pytestconfig
):
    stored = pytestconfig.rootpath / "tests/stored/benchmarks"
    (saved_by_bench,) = SavedRuns(stored).runs
    document = json.loads(saved_by_bench.path.read_bytes())
    for entry in document["benchmarks"]:
        entry["stats"]["median"] = 1e-9  # which no rehearsal can keep up with
    SavedRuns(tmp_path).save("quick", document)

    result = shell(
        pytestconfig.rootpath / "gpu_tests",
        f"-k={SOME}",
        "-pno:cacheprovider",
        "--benchmark-only",
        f"--benchmark-storage={tmp_path}",
        "--benchmark-save=mine",
        "--benchmark-compare=0001",
        "--benchmark-compare-fail=median:5%",
        module="pytest",
        TRITON_INTERPRET="1",
        PYTEST_XDIST_WORKER="",
    )
    printed = result.out + result.err
    assert result.status == 1
    assert "Performance has regressed" in printed, printed
    assert "test_attention[full-decode-b1] (0001_quick) - Field 'median' has failed" in printed

    (saved,) = SavedRuns(tmp_path).history("mine")
    shape, step = saved.run.measurements["full-decode-b1"], saved.run.measurements["decode"]
    assert (shape.group, step.group, shape.fingerprint) == ("attention", "steps", None)
    assert shape.seconds > shape.extra["floor_seconds"] > 0
    assert shape.control_seconds > 0
