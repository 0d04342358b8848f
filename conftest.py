"""Makes `pytest`, `pytest properties` and so on work in a checkout."""

import os

import pytest

pytest_plugins = ["roofproof.plugin"]
collect_ignore = ["spec", "impl", "properties", "golden", "gpu_tests"]

if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):  # they share the cores
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // int(workers))))


def pytest_configure(config: pytest.Config) -> None:
    """Collects the five folders through their links, so that each module has one name."""
    for index, argument in enumerate(config.args):
        path = os.path.relpath(config.invocation_params.dir / argument, config.rootpath)
        if path.split(os.sep)[0] in collect_ignore:  # noqa: PTH206 - it may end in ::test_name
            config.args[index] = str(config.rootpath / "roofproof" / path)
