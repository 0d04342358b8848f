"""The cache of oracle answers saves time, and whatever happens to it, changes no answer."""

import ast
import errno
import importlib.metadata
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import pytest

from roofproof.harness.errors import NotApplicableError, OracleError
from roofproof.properties import oracles
from roofproof.properties.oracles import cache, models, weights
from roofproof.properties.oracles.asking import cached_oracle, uncached
from roofproof.properties.strategies.configs import EVERY_FAMILY

TINY = {"model_type": "llama", "num_hidden_layers": 1, "vocab_size": 77}


class Pair(NamedTuple):
    left: object
    right: object


ANSWER = Pair({"b": (1, 2), "a": ["tuple", True, 1.0]}, [None, 2**70, float("inf"), "é\udc80", ()])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


class Asked:
    """One oracle as several runs meet it: each `new_run` starts with nothing in memory."""

    def __init__(self, answer=ANSWER):
        self.answer, self.times = answer, 0

    def new_run(self):
        @cached_oracle
        def ask(config, tokens=1, progress=str):
            self.times += 1
            if isinstance(self.answer, Exception):
                raise self.answer
            return self.answer

        return ask


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_later_run_reads_the_same_types_and_values(folder):
    asked = Asked()
    asked.new_run()(TINY)
    assert repr(asked.new_run()(TINY)) == repr(ANSWER)
    assert asked.times == 1
    (file,) = files_in(folder)
    assert json.loads(file.read_bytes()).keys() == {"answer", "checksum"}


def test_a_question_is_its_arguments_however_they_are_written(folder):
    asked = Asked()
    asked.new_run()({"a": 1, "b": 2})
    asked.new_run()({"b": 2, "a": 1}, tokens=1)
    assert asked.times == 1
    for config, tokens in [({"a": 1, "b": 2}, 2), ({"a": True, "b": 2}, 1), ({"a": 1}, 1)]:
        asked.new_run()(config, tokens)
    assert asked.times == 4


def test_a_call_that_is_watched_really_runs(folder):
    asked = Asked()
    ask = asked.new_run()
    ask(TINY)
    ask(TINY, progress=print)
    assert asked.times == 2


@pytest.mark.parametrize("library", ["torch", "transformers", "peft", "bitsandbytes"])
def test_another_version_of_a_library_is_asked_afresh(folder, library):
    asked = Asked()
    asked.new_run()(TINY)
    usual = importlib.metadata.version
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "_versions", cache._versions.__wrapped__)
        asked.new_run()(TINY)
        assert asked.times == 1
        patch.setattr(importlib.metadata, "version", lambda n: "0" if n == library else usual(n))
        asked.new_run()(TINY)
    assert asked.times == 2


def test_an_edit_to_any_source_is_asked_afresh(folder, tmp_path):
    copies = [tmp_path / str(number) for number, _ in enumerate(cache.source_files())]
    for source, copy in zip(cache.source_files(), copies, strict=True):
        copy.write_bytes(source.read_bytes())
    asked = Asked()
    for copy in copies:
        copy.write_bytes(copy.read_bytes() + b"#")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(cache, "_SOURCE_HASH", cache.hash_of_files(copies))
            asked.new_run()(TINY)
    assert asked.times == len(copies) > 20


def test_the_key_covers_all_our_code_that_a_cached_oracle_imports():
    harmless = {
        "roofproof.harness.errors",  # errors are not kept
        "roofproof.spec.errors",
        "roofproof.spec.arguments",  # it checks a recipe before the oracle is asked
        "roofproof.spec.questions",  # types
    }
    covered = {path.resolve() for path in cache.source_files()}
    waiting = [path for path in covered if "@cached_oracle\n" in path.read_text(encoding="utf-8")]
    assert len(waiting) >= 8
    seen = set()
    while waiting:
        for node in ast.walk(ast.parse(waiting.pop().read_bytes())):
            name = node.module if isinstance(node, ast.ImportFrom) else ""
            if name.startswith("roofproof.") and name not in harmless | seen:
                seen.add(name)
                waiting.append(Path(importlib.import_module(name).__file__).resolve())
                assert waiting[-1] in covered, f"add {name} to SOURCES"


DAMAGE = {
    "empty": lambda text: b"",
    "truncated": lambda text: text[: len(text) // 2],
    "garbage": lambda text: bytes(range(128, 256)),
    "nested too deeply": lambda text: b"[" * 100_000,
    "a list": lambda text: b"[1, 2]",
    "null": lambda text: b"null",
    "no checksum": lambda text: b'{"answer": 3}',
    "an altered value": lambda text: text.replace(b"true", b"false"),
    "an altered type": lambda text: text.replace(b"1.0", b"1"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_answer_is_worked_out_again_and_mended(folder, damage):
    asked = Asked()
    asked.new_run()(TINY)
    (file,) = files_in(folder)
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert [repr(asked.new_run()(TINY)) for _ in range(2)] == [repr(ANSWER)] * 2
    assert asked.times == 2


def test_another_questions_file_is_not_believed(folder):
    cache.write("one", 1)
    cache.write("two", 2)
    first, second = files_in(folder)
    first.write_bytes(second.read_bytes())
    found = []
    for question, answer in [("one", 1), ("two", 2)]:
        try:
            found.append(cache.read(question) == answer)
        except KeyError:
            found.append(None)
    assert set(found) == {True, None}


@pytest.mark.parametrize("code", [errno.EROFS, errno.ENOSPC], ids=["read-only", "full"])
def test_a_disk_that_refuses_writes_is_still_read(folder, monkeypatch, code):
    """The errors are simulated, since no permission stops root."""
    asked = Asked()
    asked.new_run()(TINY)

    def refuse(path, *_, **__):
        if code == errno.ENOSPC and not Path(path).exists():
            Path(path).write_bytes(b'{"check')
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(Path, "write_text", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    assert asked.new_run()(TINY) == asked.new_run()(TINY, 2) == ANSWER
    assert asked.times == 2
    assert len(files_in(folder)) == 1


def test_a_file_in_the_folders_place_is_left_alone(folder):
    folder.write_text("mine")
    assert Asked().new_run()(TINY) == ANSWER
    assert folder.read_text() == "mine"


def test_writers_at_once_never_show_a_reader_half_a_file(folder):
    answer = list(range(5_000))
    cache.write("question", answer)

    def write_and_read(_):
        cache.write("question", answer)
        return cache.read("question") == answer

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(write_and_read, range(20)))
    assert len(files_in(folder)) == 1


def test_it_drops_the_least_recently_used_and_only_its_own_files(folder):
    large = "x" * (cache._MOST_BYTES_PER_FOLDER // 3 - 200)
    home = cache._path_of("0").parent
    questions = [q for q in map(str, range(3000)) if cache._path_of(q).parent == home][:4]
    home.mkdir(parents=True)
    (home / "notes.json").write_text(large)
    for age, question in enumerate(questions[:3]):
        cache.write(question, large)
        os.utime(cache._path_of(question), (age, age))
    cache.read(questions[0])
    cache.write(questions[3], large)
    assert [cache._path_of(q).exists() for q in questions] == [True, False, True, True]
    assert (home / "notes.json").exists()


@pytest.mark.parametrize(
    ("error", "raised"),
    [(MemoryError(), OracleError), (NotApplicableError("busy"), NotApplicableError)],
)
def test_an_error_is_not_kept(folder, error, raised):
    asked = Asked(error)
    ask = asked.new_run()
    with pytest.raises(raised):
        ask(TINY)
    asked.answer = 3
    assert ask(TINY) == 3


@pytest.mark.parametrize("answer", [Fraction(1, 3), {1: 2}, {"a"}], ids=repr)
def test_an_answer_that_json_would_change_stays_in_memory(folder, answer):
    asked = Asked(answer)
    ask = asked.new_run()
    assert ask(TINY) is ask(TINY) is answer
    assert (asked.times, files_in(folder)) == (1, [])


def test_it_lives_in_the_users_cache_folder_unless_turned_off(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv(cache.VARIABLE, "off")
    Asked().new_run()(TINY)
    assert not files_in(tmp_path)
    monkeypatch.delenv(cache.VARIABLE)
    Asked().new_run()(TINY)
    assert len(files_in(tmp_path / "roofproof" / "oracles")) == 1


def test_uncached_neither_reads_nor_writes(folder):
    asked = Asked(1)
    ask = asked.new_run()
    ask(TINY)
    asked.answer = 2
    with uncached():
        assert ask(TINY) == ask(TINY, 5) == 2
    asked.answer = 3
    assert (ask(TINY), ask(TINY, 5)) == (1, 3)


def test_a_test_that_patches_an_oracle_sees_its_patch_and_leaves_no_trace(monkeypatch):
    right, new = oracles.parameters(TINY), TINY | {"vocab_size": 78}
    monkeypatch.setattr(weights, "shared_model", lambda _: models.build(TINY | {"vocab_size": 1}))
    assert oracles.parameters(TINY) == oracles.parameters(new) < right
    monkeypatch.undo()
    assert oracles.parameters(new) > oracles.parameters(TINY) == right


def read(config, name):
    try:
        return repr(getattr(config, name))
    except Exception as error:
        return type(error)


@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_a_kept_config_reads_like_transformers_own(family):
    config = {"model_type": family}
    try:
        own = models.read_text_config(config)
    except NotApplicableError as error:
        pytest.skip(str(error))
    kept = oracles.text_config(config)
    for name in {*dir(own), *own.attribute_map, "head_dim", "no_such_name"}:
        if not name.startswith("_") and not callable(getattr(type(own), name, None)):
            if name != "per_layer_config":  # a new view each time
                assert read(kept, name) == read(own, name), name
            assert oracles.setting(config, name) == (vars(own).get(name) or None), name


# No other test asks these questions, so none is answered from memory.
EVERY_KIND = """
from roofproof.properties import oracles
from roofproof.properties.oracles import peaks, traffic
from roofproof.spec.recipe import Recipe

config = {"model_type": "llama", "num_hidden_layers": 1, "vocab_size": 79}
answers = [
    oracles.dimensions(config),
    oracles.weights.inventory(config),
    oracles.prefill(config, 9),
    oracles.whole_pass(config, 10),
    oracles.adapter_parameters(config, 4),
    peaks.traced_peak(config, Recipe("full", seq_len=9, optimizer="sgd", checkpointing=False)),
    traffic.sent_on_the_fake_group("ring", traffic.heads_of(config), 158, 2),
]
"""


def test_another_process_gets_the_real_oracles_answers_without_transformers(folder):
    fresh = {}
    exec(EVERY_KIND, fresh)
    program = EVERY_KIND + "import sys; print(answers, 'transformers' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == f"{fresh['answers']} False\n"
