"""Makes `pytest`, `pytest properties` and so on work in a checkout."""

import compileall
import functools
import gc
import os
import sys
import tempfile

import pytest

from tests.frames import with_room_for_frames

pytest_plugins = ["roofproof.plugin"]
collect_ignore = ["spec", "impl", "properties", "golden", "gpu_tests"]

if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):  # they share the cores
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // int(workers))))

# torch and transformers make millions of objects, which the default would scan again and again.
gc.set_threshold(100_000)


def pytest_configure(config: pytest.Config) -> None:
    _collect_through_the_links(config)
    _start_with_an_empty_oracle_cache(config)
    if sys.dont_write_bytecode and not workers:  # or each subprocess would compile it all anew
        for folder in ["roofproof", *collect_ignore]:
            compileall.compile_dir(config.rootpath / folder, quiet=2)


def pytest_collection_finish() -> None:
    gc.freeze()  # what has been imported stays, so no later collection need look at it


def pytest_runtest_setup(item: pytest.Item) -> None:
    item.runtest = functools.partial(with_room_for_frames, item.runtest)  # type: ignore[method-assign]


def _collect_through_the_links(config: pytest.Config) -> None:
    """So that each module of the five folders has one name."""
    for index, argument in enumerate(config.args):
        path = os.path.relpath(config.invocation_params.dir / argument, config.rootpath)
        if path.split(os.sep)[0] in collect_ignore:  # noqa: PTH206 - it may end in ::test_name
            config.args[index] = str(config.rootpath / "roofproof" / path)


def _start_with_an_empty_oracle_cache(config: pytest.Config) -> None:
    """xdist's workers and the tests' subprocesses inherit it, so each question is asked once."""
    if not os.environ.get("ROOFPROOF_ORACLE_CACHE"):
        folder = tempfile.TemporaryDirectory(prefix="oracle-cache-", ignore_cleanup_errors=True)
        os.environ["ROOFPROOF_ORACLE_CACHE"] = folder.name
        config.add_cleanup(folder.cleanup)
