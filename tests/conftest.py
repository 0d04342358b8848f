import json
import subprocess
import sys
from typing import NamedTuple

import pytest

from roofproof.cli import main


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


@pytest.fixture
def cli(capsys):
    """Runs a command in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Result(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def shell(tmp_path):
    """Runs a command as a user would, in an empty folder."""

    def run(*arguments):
        command = [sys.executable, "-m", "roofproof", *map(str, arguments)]
        ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        return Result(ended.returncode, ended.stdout, ended.stderr)

    return run


@pytest.fixture
def config_file(tmp_path):
    def write(config, name="config.json"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(config))
        return path

    return write
