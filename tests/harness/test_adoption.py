"""From a calculator with faults to a strict gate, by each of the three fronts."""

import tomllib
from pathlib import Path

import pytest

WINDOWS_IGNORED = """
from roofproof import impl

def kv_cache_bytes(config, tokens):
    plain = {key: value for key, value in config.items() if key != "layer_types"}
    return impl.kv_cache_bytes(plain | {"sliding_window": None}, tokens)
"""
PROJECT = """
[tool.roofproof]
calculator = "mycalc.py"
families = ["llama", "mistral"]
known-failures = "known.toml"
strict = true
"""
OWN_LAWS = """
from roofproof.testing import configs, law, lengths, oracles

@law(needs="kv_cache_bytes", config=configs("llama"), tokens=lengths, examples=3)
def cache_is_small(calculator, config, tokens):
    'The cache is smaller than the weights.'
    assert calculator.kv_cache_bytes(config, tokens) < oracles.parameters(config), "it is larger"
"""
CACHE = "cache_matches_transformers"


@pytest.fixture
def project(tmp_path):
    for name, text in (
        ("mycalc.py", WINDOWS_IGNORED),
        ("pyproject.toml", PROJECT),
        ("own.py", OWN_LAWS),
    ):
        (tmp_path / name).write_text(text)
    (tmp_path / "known.toml").write_text("")
    return tmp_path


def test_a_team_reaches_a_strict_gate_and_then_sees_a_new_fault(command, project):
    known = project / "known.toml"
    known.write_text("# Ours.\n")
    assert command("check", "--write-known", "known.toml").status == 0
    assert known.read_text().startswith("# Ours.")
    entries = tomllib.loads(known.read_text())[CACHE]
    assert {name for entry in entries for name in entry["model_types"]} == {"mistral"}
    assert "sliding_window" in entries[0]["when"]

    waiting = command("check", "--json")
    assert (waiting.status, waiting.json["summary"]["failed"]) == (1, 0)
    assert "placeholder" in waiting.json["warnings"][0]
    known.write_text(known.read_text().replace("TODO: say why.", "We reserve the full length."))
    assert command("check", "--seed", 7).status == 0

    (project / "mycalc.py").write_text(WINDOWS_IGNORED.replace("return ", "return 10 * "))
    assert f"FAILED {CACHE}" in command("check").out


NO_CACHE_WITH_A_BIAS = """
from roofproof import impl

def kv_cache_bytes(config, tokens):
    if config["model_type"] not in ("llama", "mistral", "qwen3"):
        raise NotImplementedError
    return 0 if config.get("attention_bias") else impl.kv_cache_bytes(config, tokens)
"""


@pytest.mark.parametrize(
    ("calculator", "laws"),
    [
        pytest.param(NO_CACHE_WITH_A_BIAS, ["cache_never_shrinks"], id="with no oracle"),
        pytest.param(
            WINDOWS_IGNORED,
            [CACHE, "real_models_cache", "recorded_cache"],  # all that the entry excuses
            marks=pytest.mark.nightly,
            id="with the laws that repeat it",
        ),
    ],
)
def test_writing_narrows_an_entry_and_keeps_the_others(command, project, calculator, laws):
    (project / "mycalc.py").write_text(calculator)
    (known := project / "known.toml").write_text(
        f'[{laws[0]}]\nreason = "Ours."\n\n[adapters_match_peft]\nreason = "Kept."  # As it was.\n'
    )
    before = known.read_text()
    writing = ["check", "--write-known", "known.toml", *(f"--law={law}" for law in laws)]
    assert "still has no scope" in command(*writing).out  # the project chooses two families
    assert known.read_text() == before

    (project / "pyproject.toml").write_text(PROJECT.replace("families", "# families"))
    assert command(*writing).status == 0
    written = tomllib.loads(known.read_text())
    assert all(entry["reason"] == "Ours." for entry in written[laws[0]])
    # Gemma 4's two kinds of layer differ in size, so with no window it is wrong at any length.
    assert all(
        each.get("when") or each["model_types"] == ["gemma4_text"] for each in written[laws[0]]
    )
    assert 'reason = "Kept."  # As it was.' in known.read_text()


def test_writing_does_not_overwrite_another_file(cli, project, monkeypatch):
    monkeypatch.chdir(project)
    cli("check", "--write-known", "own.py").assert_refused("would overwrite")


def test_the_project_applies_in_a_subfolder_and_the_command_line_wins(cli, project, monkeypatch):
    (project / "below").mkdir()
    monkeypatch.chdir(project / "below")
    result = cli(
        "check", "--families", "llama", "--law", "cache_never_shrinks", "--seed", "random", "--json"
    )
    (law,) = result.json["laws"]
    assert (result.status, law["subject"], law["families"]) == (0, "mycalc", ["llama"])
    assert result.json["seed"] != 0


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("strickt = true", "did you mean strict"),
        ('strict = "no"', "cannot be 'no'"),
        ("tolerance = 2", "percentage"),
        ('seed = "any"', "random"),
        ('write-known = "known.toml"', "every new bug"),
        ('write_known = "known.toml"', "every new bug"),
    ],
)
def test_a_mistake_in_the_project_is_refused(cli, tmp_path, monkeypatch, line, named):
    (tmp_path / "pyproject.toml").write_text(f"[tool.roofproof]\n{line}")
    monkeypatch.chdir(tmp_path)
    cli("check").assert_refused("[tool.roofproof]", named)


def test_a_tolerance_that_admits_anything_is_refused(command, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.roofproof]\ntolerance = "100%"')
    command("check").assert_refused("tolerance of 100%")


@pytest.mark.parametrize(
    "table",
    [
        "tool.roofprof",
        "tool.Roofproof",
        "tool.roof-proof",
        "tool.roofproof-check",
        "tool.roofproof.check",
        "tools.roofproof",
        "Tool.roofproof",
        "roofproof",
        '"tool.roofproof"',
    ],
)
def test_a_near_miss_of_our_table_is_refused(command, tmp_path, table):
    (tmp_path / "pyproject.toml").write_text(f'[{table}]\ncalculator = "mycalc.py"')
    command("check").assert_refused(f"[{table}] is not read", "[tool.roofproof]")


def test_other_tools_tables_are_left_alone(command, tmp_path):
    tables = ("tool.ruff", "tool.roofline", "tool.foolproof", "tool.uv.sources.roofproof")
    text = "".join(f"[{table}]\nkey = 1\n" for table in tables)
    (tmp_path / "pyproject.toml").write_text(f"{text}[dependency-groups]\nroofproof = []")
    command("check", "--law", "no_such_law").assert_refused("no_such_law")


def test_a_users_own_law_runs_and_replays(command, project):
    (law,) = command("check", "--extra-laws", "own.py", "--law", "cache_is_small", "--json").json[
        "laws"
    ]
    assert (law["status"], law["reason"]) == ("failed", "it is larger")
    assert "--extra-laws own.py --families llama,mistral" in law["replay"]


def test_law_tests_takes_the_same_options(shell, project):
    (project / "known.toml").write_text(f'[{CACHE}]\nreason = "Windows."')
    (project / "test_mine.py").write_text(
        "from roofproof.testing import law_tests\n"
        "USUAL = dict(calculator='mycalc.py', families='mistral', known_failures='known.toml')\n"
        f"test_lax = law_tests(**USUAL, laws='{CACHE}', seed='random', summary='summary.md')\n"
        f"test_strict = law_tests(**USUAL, laws='{CACHE}', strict=True)\n"
    )
    printed = shell("-q", module="pytest").out
    assert "1 failed, 1 xfailed" in printed, printed
    assert "has no scope" in printed
    assert "Windows." in (project / "summary.md").read_text()


def test_pytest_takes_the_same_options(shell, project):
    options = ("calculator=mycalc.py", "families=llama", "extra-laws=own.py", "strict")
    laws = ("law=cache_never_shrinks", "law=cache_is_small")
    flags = (f"--roofproof-{each}" for each in (*options, *laws))
    where = ("-p", "roofproof.plugin", "--pyargs", "roofproof.properties")
    printed = shell("-q", *where, *flags, module="pytest").out
    assert "1 failed, 1 passed" in printed, printed


def test_a_kernel_is_not_failed_for_the_families_of_the_projects_calculator(shell, project):
    law = ("--law", "inputs_are_untouched")
    (project / "mykernel.py").write_text(
        "from tests.faults.attention import SOUND_ATTENTION\n"
        "attend = next(iter(SOUND_ATTENTION.values()))()"
    )
    result = shell(
        "check",
        "--attention",
        "mykernel.py:attend",
        *law,
        "--json",
        PYTHONPATH=str(Path(__file__).parents[2]),
    )
    assert (result.status, result.json["warnings"]) == (0, [])


def test_an_entry_whose_bug_is_fixed_is_pointed_out_and_fails_nothing(command, project):
    scope = 'model_types = ["mistral"]\nwhen = "tokens > sliding_window"'
    (project / "known.toml").write_text(f'[{CACHE}]\nreason = "Windows."\n{scope}')
    assert "excused nothing" not in command("check", "--law", CACHE).out
    (project / "mycalc.py").write_text("from roofproof.impl import kv_cache_bytes")
    fixed = command("check", "--law", CACHE)
    assert (fixed.status, "tokens > sliding_window excused nothing" in fixed.out) == (0, True)


def test_explore_says_that_it_did_not_ask_the_projects_calculator(command, project):
    claim = ("explore", "kv_cache_bytes(1) > 0", "--model", "qwen3-4b")
    assert "For yours, give --calculator mycalc.py" in command(*claim).out
    assert "For yours" not in command(*claim, "--calculator", "mycalc.py").out


def test_a_file_inside_a_package_is_told_to_be_named_as_a_module(command, tmp_path):
    (tmp_path / "kv.py").write_text("from . import sizes")
    command("explore", "parameters > 0", "--calculator", "kv.py").assert_refused("as a module")
