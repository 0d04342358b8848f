"""The manual says what the product does.

A `console` block is run, and each line under a command must be printed, in order; `...` stands for
anything. A block that starts with a comment such as `# mycalc.py` is first saved under that name.
"""

import doctest
import importlib
import importlib.util
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from roofproof.cli import COMMANDS
from roofproof.spec.cards import CARDS
from tools import pages

ROOT, PAGES = pages.ROOT, pages.PAGES
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def assert_printed(expected, printed):
    lines = iter(" ".join(line.split()) for line in printed.splitlines())
    for line in filter(str.strip, expected.splitlines()):
        pattern = ".*".join(re.escape(part.strip()) for part in " ".join(line.split()).split("..."))
        assert any(re.fullmatch(pattern, each) for each in lines), f"no {line!r} in:\n{printed}"


# This takes minutes. `make test` runs a quicker form and checks that it succeeds.
QUICKER = {
    "roofproof check --attention mykernel.py:attend": (
        "roofproof check --attention mykernel.py:attend --law needle_returns_its_value"
    ),
}
SLOW_PAGES = [page for page in PAGES if any(f"$ {each}\n" in read(page) for each in QUICKER)]


def run_the_blocks(page, folder, quicker):
    if "_adapter.py" in read(page) and not importlib.util.find_spec("kvfit"):
        pytest.skip("examples/requirements.txt is not installed")
    (folder / "examples").symlink_to(ROOT / "examples")
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", read(page), re.DOTALL | re.MULTILINE)
    for language, block in blocks:
        if named := re.match(r"# (\w+\.\w+)\n", block):
            (folder / named[1]).write_text(block)
        elif language == "pycon":
            examples = doctest.DocTestParser().get_doctest(block, {}, page.name, None, 0)
            assert not doctest.DocTestRunner().run(examples).failed
        elif language == "console":
            for entry in block.replace("\\\n", "").split("$ ")[1:]:
                command, _, expected = entry.partition("\n")
                if command in quicker:
                    command, expected = quicker[command], ""
                assert_runs(command, expected, folder)


def assert_runs(command, expected, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": folder, "env": os.environ | {"PATH": path}, "text": True}
    ended = subprocess.run(command, shell=True, capture_output=True, **options)
    is_red = bool(re.search("FAILED|INCOMPLETE|REFUTED|REGRESSED", expected))
    assert ended.returncode == is_red, ended
    assert_printed(expected, ended.stdout)


@each_page
def test_the_documented_commands_print_what_is_shown(page, tmp_path):
    run_the_blocks(page, tmp_path, QUICKER)


@pytest.mark.nightly
@pytest.mark.parametrize("page", SLOW_PAGES, ids=lambda page: page.name)
def test_the_slow_commands_print_what_is_shown(page, tmp_path):
    run_the_blocks(page, tmp_path, {})


def test_the_readmes_sizing_commands_work(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = re.findall(r"^roofproof ((?:serve|train|latency|context) .*)", read(PAGES[0]), re.M)
    assert [cli(*command.split()).status for command in commands] == [0] * 4


def test_the_example_workflows_commands_are_accepted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jobs = yaml.safe_load(read("examples/github-workflow.yml"))["jobs"]
    scripts = [step.get("run", "") for job in jobs.values() for step in job["steps"]]
    commands = [shlex.split(each)[1:] for each in scripts if each.startswith("roofproof ")]
    assert [name for name, *_ in commands] == ["check", "check", "cost", "sanitize"]
    for name, *arguments in commands:
        command = importlib.import_module(f"roofproof.commands.{name}").command
        assert command.make_context(name, arguments).params["summary"] == "$GITHUB_STEP_SUMMARY"


@each_page
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", read(page), flags=re.DOTALL | re.MULTILINE)
    for file, anchor in re.findall(r"]\((?!https://)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@each_page
def test_the_generated_parts_are_current(page):
    assert read(page) == pages.current(page), "run `make docs`"


def test_every_gpu_is_listed():
    assert re.findall(r"^\| (\S+) \| \d", read("docs/gpus.md"), re.MULTILINE) == list(CARDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_manual_names_every_option(name):
    command = importlib.import_module(f"roofproof.commands.{name}").command
    flags = [flag for option in command.params for flag in option.opts if flag.startswith("--")]
    manual = "\n".join(map(read, PAGES))
    assert not [flag for flag in flags if not re.search(rf"{flag}(?![\w-])", manual)]


@pytest.mark.parametrize("name", ["model", "serve", "train", "context", "latency"])
def test_the_reference_names_every_key(cli, name):
    general, *sections = read("docs/reference.md").split("\n## ")
    (section,) = (each for each in sections if each.startswith(name))
    keys = cli(name, "qwen3-4b", "--json").json
    assert not [key for key in keys if not re.search(rf"`{key}\b", general + section)]
