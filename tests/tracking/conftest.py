import contextlib

import pytest

from roofproof.tracking.timing import bench


@pytest.fixture
def bench_in(cli, tmp_path, monkeypatch):
    """Runs `bench` in this process and an empty folder, on a worker that has already started."""
    monkeypatch.chdir(tmp_path)

    def run(runner, *options):
        def started(plan):
            return contextlib.nullcontext(bench.Bench(plan, runner))

        monkeypatch.setattr(bench, "started", started)
        return cli("bench", *options)

    return run
