import contextlib
import json
import os
import subprocess
import sys
from typing import NamedTuple

import pytest

from roofproof.cli import main
from roofproof.properties.oracles.asking import uncached
from roofproof.sanitizer.devices import prepare_device

prepare_device()  # some tests import Triton kernels into this process


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def assert_refused(self, *words):
        assert (self.status, self.out) == (2, "")
        assert len(self.err.splitlines()) == 1, self.err
        for word in words:
            assert word in self.err


class OracleAwarePatch(pytest.MonkeyPatch):
    """Turns the oracles' cache off while any of their code is patched. Otherwise a kept answer
    would hide the patch, and a patched answer would be kept for other tests."""

    ORACLES = ("roofproof.properties.oracles", "transformers", "peft", "bitsandbytes")

    def __init__(self):
        super().__init__()
        self._cache_off = contextlib.ExitStack()

    def setattr(self, target, *arguments, **options):
        owner = getattr(target, "__module__", None) or getattr(target, "__name__", target)
        if isinstance(owner, str) and owner.startswith(self.ORACLES):
            self._cache_off.enter_context(uncached())
        super().setattr(target, *arguments, **options)

    def undo(self):
        super().undo()
        self._cache_off.close()


@pytest.fixture
def monkeypatch():
    with OracleAwarePatch.context() as patch:
        yield patch


@pytest.fixture
def cli(capsys):
    """Runs a command in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Result(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def command(cli, tmp_path, monkeypatch):
    """Runs a command in this process and in an empty folder. That saves `shell`'s start-up."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return cli


@pytest.fixture
def shell(tmp_path):
    """Runs a command as a user would, in an empty folder."""

    def run(*arguments, module="roofproof", **variables):
        command = [sys.executable, "-m", module, *map(str, arguments)]
        environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"} | variables
        options = {"cwd": tmp_path, "env": environment, "timeout": 600}
        ended = subprocess.run(command, capture_output=True, text=True, **options)
        return Result(ended.returncode, ended.stdout, ended.stderr)

    return run


@pytest.fixture
def imported_by():
    def run(*arguments):
        """The modules that a command imports, in a process of its own. It must exit with 0."""
        command = [sys.executable, "-X", "importtime", "-m", "roofproof", *arguments]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        return {line.rpartition("|")[2].strip() for line in log.splitlines()}

    return run


@pytest.fixture
def config_file(tmp_path):
    def write(config, name="config.json"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(config))
        return path

    return write
