"""Makes `pytest`, `pytest properties` and so on work in a checkout."""

import os

import pytest

pytest_plugins = ["roofproof.plugin"]
collect_ignore = ["spec", "impl", "properties", "golden", "gpu_tests"]


def pytest_configure(config: pytest.Config) -> None:
    """Collects the five folders through their links, so that each module has one name."""
    for index, argument in enumerate(config.args):
        path = os.path.relpath(config.invocation_params.dir / argument, config.rootpath)
        if path.split(os.sep)[0] in collect_ignore:  # noqa: PTH206 - it may end in ::test_name
            config.args[index] = str(config.rootpath / "roofproof" / path)
