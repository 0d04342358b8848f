"""Starts pytest so that it takes none of the user's settings and leaves nothing in their folder."""

import contextlib
import importlib
import io
import os
import pickle
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import pytest

from roofproof.checking.request import Request


def run_pytest(
    request: Request,
    packages: Sequence[str],
    options: Sequence[str],
    listener: object,
    scratch: str,
) -> int:
    request_file = Path(scratch, "request.pickle")
    request_file.write_bytes(pickle.dumps(request))
    root = _folder_of("roofproof")
    arguments = [
        *map(_folder_of, packages),
        *("-c", str(Path(__file__).with_name("pytest.ini"))),
        *("-p", "roofproof.plugin", "-p", "no:cacheprovider", "--assert=plain"),
        f"--rootdir={root}",
        f"--confcutdir={root}",
        f"--basetemp={scratch}/pytest",
        f"--roofproof-request={request_file}",
        *options,
    ]
    environment = {
        "PYTEST_ADDOPTS": "",
        "PYTEST_PLUGINS": "",
        "PYTEST_XDIST_WORKER": "",  # pytest-benchmark would take itself for a worker, and not time
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "HYPOTHESIS_STORAGE_DIRECTORY": scratch,
    }
    with mock.patch.dict(os.environ, environment), contextlib.redirect_stdout(io.StringIO()):
        return pytest.main(arguments, plugins=[listener])


def _folder_of(package: str) -> str:
    return importlib.import_module(package).__path__[0]
