"""What the user docs show is the promise: each import, flag, law and JSON key in them exists.

test_docs.py runs their commands and programs.
"""

import importlib
import inspect
import pkgutil
import re

import pytest

from roofproof import testing
from roofproof.cli import COMMANDS
from roofproof.request import all_laws
from tools import pages

USER_DOCS = {
    page.name: page.read_text(encoding="utf-8")
    for page in pages.PAGES
    if page.name != "architecture.md"
}
MANUAL = "\n".join(USER_DOCS.values())
SECTIONS = {each.split()[0]: each for each in USER_DOCS["reference.md"].split("\n## ")[1:]}


def flags_of(name):
    command = importlib.import_module(f"roofproof.commands.{name}").command
    return {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}


def test_every_python_name_resolves():
    names = set(re.findall(r"(?<![\w./@-])roofproof(?:\.[a-zA-Z_]+)+", MANUAL))
    for module, imported in re.findall(r"from (roofproof[\w.]*) import ([\w, ]+)", MANUAL):
        names |= {f"{module}.{name.strip()}" for name in imported.split(",")}
    assert names >= {"roofproof.testing.law_tests", "roofproof.plugin", "roofproof.load_config"}
    for name in names:
        pkgutil.resolve_name(name)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_is_taken(name):
    lines = re.findall(rf"roofproof {name} ([^`#|\n]*)", MANUAL.replace("\\\n", ""))
    rows = re.findall(r"^\| (`--[^|]*)\|", SECTIONS[name], re.MULTILINE)
    shown = set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", " ".join([*lines, *rows])))
    assert shown <= flags_of(name) | {"--help"}


# Of the other programs that the docs use.
OTHERS_FLAGS = {
    "pip": ["--no-deps", "--constraint"],
    "pytest": [
        "--pyargs",
        "--benchmark-save",
        "--benchmark-compare",
        "--benchmark-compare-fail",
        "--benchmark-only",
        "--benchmark-storage",
    ],
    "vllm": ["--enforce-eager", "--max-model-len", "--trust-remote-code"],
}


def test_every_flag_in_the_prose_is_somebodys():
    known = {"--help", "--version"}.union(*map(flags_of, COMMANDS), *OTHERS_FLAGS.values())
    known |= {flag.replace("--", "--roofproof-", 1) for flag in flags_of("check")}
    for tool in [
        *pages.ROOT.glob("tools/*.py"),
        pages.ROOT / "roofproof/tracking/gpu/everything.py",
    ]:
        known.update(re.findall(r'"(--[a-z-]+)"', tool.read_text(encoding="utf-8")))
    named = set(re.findall(r"(?<![\w-])--[a-z][a-z0-9-]*", MANUAL))
    assert len(named) > 80
    assert not named - known


def test_every_make_target_exists():
    rules = re.findall(r"^([a-z][a-z -]*):", (pages.ROOT / "Makefile").read_text(), re.MULTILINE)
    named = set(re.findall(r"(?:`|^)make ([a-z][a-z-]*)(?=`| +#| [A-Z]+=|$)", MANUAL, re.MULTILINE))
    assert {"test", "speed"} <= named <= set(" ".join(rules).split())


def test_every_law_exists_and_is_listed():
    named = set(re.findall(r"(?:--law |FAILED |KNOWN |^\[\[)([a-z]+(?:_\w+)+)", MANUAL, re.M))
    listed = set(re.findall(r"`(\w+)`", USER_DOCS["laws.md"]))
    the_readers_own = set(re.findall(r"def (?:test_)?(\w+)", MANUAL))
    assert named - the_readers_own <= all_laws().keys() <= listed


def test_law_tests_takes_every_keyword():
    (sentence,) = re.findall(r"`law_tests` takes (.*?)\.\s", MANUAL, re.DOTALL)
    keywords = set(re.findall(r"`(\w+)`", sentence)) - {"check"}
    assert {"calculator", "timeout"} <= keywords
    assert keywords <= inspect.signature(testing.law_tests).parameters.keys()


def keys_in(document):
    if isinstance(document, dict):
        yield from document
        document = [*document.values()]
    for each in document if isinstance(document, list) else ():
        yield from keys_in(each)


RUNS = {
    "laws": [""],
    "check": ["--calculator wrong.py --model llama-3.2-1b --law weight_bytes_rise_with_bits"],
    "sanitize": ["wrong.py"],
    "explore": ["tokens<9 --model qwen3-4b"],
    "model": ["qwen3-4b"],
    "serve": ["qwen3-4b", "qwen3-4b --gpu h100,h200"],
    "train": ["qwen3-8b --method full --gpu l4", "qwen3-4b --gpus 2 --sharding zero2"],
    "context": ["qwen3-4b --gpu h100"],
    "latency": ["llama-3.1-8b", "llama-3.1-8b --accounting course --extras"],
    "cost": ["--shapes shapes.toml"],
    "bench": ["--device cpu --shapes shapes.toml"],
}
# It needs real vLLM, and test_live_vllm.py reads it.
ELSEWHERE = {"vllm"}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_json_key_is_printed(name, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shapes.toml").write_text("[small]\ncontext = 40")
    (tmp_path / "wrong.py").write_text("weight_bytes = lambda config, bits: 1")
    printed = {key for run in RUNS[name] for key in keys_in(cli(name, "--json", *run.split()).json)}
    _, _, table = SECTIONS[name].partition("| JSON key |")
    first_cells = re.findall(r"^\| (`[^|]*)\|", table, re.MULTILINE)
    sentences = re.findall(r"^JSON: (.*?)\.\s", SECTIONS[name], re.MULTILINE | re.DOTALL)
    text = re.sub(r"\([^)]*\)", "", " ".join([*first_cells, *sentences]))
    shown = {key.rpartition(".")[2] for key in re.findall(r"`([\w.\[\]]+)`", text)}
    assert shown
    assert shown - ELSEWHERE <= printed
