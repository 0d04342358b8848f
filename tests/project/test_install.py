"""The built wheel, used outside the checkout. It borrows this environment's dependencies."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from roofproof.cli import COMMANDS

LAWS = ("golden_course_cases", "golden_attention_kernel", "parameters_match_transformers")


def test_the_wheel_works_on_its_own(tmp_path, pytestconfig):
    source, home, folder = (tmp_path / name for name in ("source", "env", "user"))
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build")
    shutil.copytree(pytestconfig.rootpath, source, symlinks=True, ignore=unwanted)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    offline = ["--no-deps", "--no-index"]
    subprocess.run([*pip, "wheel", *offline, "--no-build-isolation", "."], cwd=source, check=True)
    (wheel,) = source.glob("*.whl")
    packed = set(zipfile.ZipFile(wheel).namelist())
    in_the_package = {
        Path(parent, file).relative_to(source).as_posix()
        for parent, _, files in os.walk(source / "roofproof", followlinks=True)
        for file in files
    }
    assert {name for name in packed if ".dist-info/" not in name} == in_the_package
    assert any(name.endswith("LICENSE") for name in packed)

    venv.create(home)
    subprocess.run([*pip, f"--python={home}", "install", *offline, wheel], check=True)
    shutil.rmtree(source)
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    folder.mkdir()

    def run(*arguments):
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        command = [home / "bin/roofproof", *arguments]
        return subprocess.check_output(command, cwd=folder, env=environment, text=True)

    assert run("--version").startswith("roofproof, version")
    assert "0 failed" in run("check", "--families=llama", *(f"--law={law}" for law in LAWS))
    assert "HOLDS" in run("explore", "parameters > 0", "--examples", "5")
    assert not list(folder.iterdir())
    assert "fits" in run("serve", "qwen3-4b", "--html", "page.html")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_help_has_an_example(cli, command):
    assert f"Example: roofproof {command}" in cli(command, "--help").out


def test_help_has_a_short_flag(shell):
    assert "Example: roofproof serve" in shell("serve", "-h").out


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("se", "serve"), ("serve qwen3-3", "qwen3-32b"), ("serve x --gpu gb", "gb200")],
)
def test_the_shell_completes(cli, monkeypatch, typed, offered):
    monkeypatch.setenv("_ROOFPROOF_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"roofproof {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    assert cli().out == f"plain,{offered}\n"
