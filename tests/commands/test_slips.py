"""A slip on the command line gives the number that was meant, or one clear error."""

import json

import pytest

from roofproof import impl
from roofproof.commands.options import number, numbers
from roofproof.properties.strategies.edges import PLAIN
from roofproof.spec.errors import BadInputError
from roofproof.spec.presets import preset

MODEL = ("--model", "llama-3.2-1b")


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("2,049", [2049]),
        ("131,072", [131072]),
        ("1,000,000", [10**6]),
        ("32, 768", [32, 768]),
        ("2,4,8", [2, 4, 8]),
        ("16,32,64,128", [16, 32, 64, 128]),
        ("512,1024,8k", [512, 1024, 8192]),
    ],
)
def test_commas_with_one_reading_are_read_that_way(text, want):
    assert numbers(text) == want


@pytest.mark.parametrize(
    "text", ["32,768", "8,128", "262,144", "8,192,16,384", "4,096,8k", "1,024, 2,048", "32.000"]
)
def test_a_separator_with_two_readings_is_refused(text):
    for read in (number, numbers):
        with pytest.raises(BadInputError):
            read(text)


def test_a_thousands_separator_is_never_a_list(cli):
    cli("context", "qwen3-8b", "--seq-len", "32,768").assert_refused("32768", "32, 768")
    cli("explore", "tokens < 1000", "--set", "tokens=32,768").assert_refused("ambiguous")


@pytest.mark.parametrize(
    ("printed", "ends"), [("2,049", [2049, 2049]), ("1,024..16,384", [1024, 16384])]
)
def test_what_explore_prints_can_be_pasted_back(cli, printed, ends):
    answer = cli("explore", "tokens > 1000", "--set", f"tokens={printed}", *MODEL, "--json").json
    assert (answer["holds"], answer["covered"]["ranges"]["tokens"]) == (True, ends)


@pytest.mark.parametrize(
    "arguments",
    [
        ("serve", "qwen3-8b", "--gpu", "h100", "--gpu=h200"),
        ("context", "qwen3-8b", "--degree", "2", "--degree", "4"),
        ("check", "--calculator", "course", "--calculator", "exact"),
        ("train", "qwen3-8b", "--checkpointing", "--no-checkpointing"),
        ("explore", "serving_memory.fits", "--set", "chats=64", "--set", "chats=1"),
    ],
)
def test_a_repeated_option_is_not_dropped(cli, arguments):
    cli(*arguments).assert_refused("is given")


@pytest.mark.parametrize(
    ("command", "option", "value", "hint"),
    [
        ("train", "--overhead", "1.5", "1.5GB"),
        ("train", "--overhead", "1500", "1.5GB"),
        ("context", "--value-bytes", "16", "bits"),
        ("context", "--value-bytes", "8", "bits"),
        ("serve", "--utilization", "90", "at most 1"),
        ("serve", "--kv-bits", "2", "16"),
    ],
)
def test_a_figure_in_another_unit_is_refused(cli, command, option, value, hint):
    cli(command, "qwen3-8b", option, value).assert_refused(hint)


def test_a_variable_that_the_claim_cannot_use_is_refused(cli):
    result = cli("explore", "serving_memory.fits", "--set", "batch=64", *MODEL)
    result.assert_refused("--set batch changes nothing", "chats")


def test_a_model_on_disk_comes_before_a_preset(cli, config_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Llama-3.1-8B").mkdir()
    asked = ("model", "Llama-3.1-8B", "--json")
    assert cli(*asked).json["parameters"] == impl.parameters(preset("llama-3.1-8b"))
    config_file(PLAIN, "Llama-3.1-8B/config.json")
    assert cli(*asked).json["parameters"] == impl.parameters(PLAIN)
    claim = f"parameters == {impl.parameters(PLAIN)}"
    assert cli("explore", claim, "--model", "Llama-3.1-8B").status == 0


def test_a_file_named_like_a_built_in_subject_is_not_passed_over(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "course.py").touch()
    cli("check", "--calculator", "course").assert_refused("built in", "course.py")


def test_an_adapters_folder_names_its_base_model(cli, config_file):
    adapter = {"peft_type": "LORA", "base_model_name_or_path": "Qwen/Qwen3-8B"}
    file = config_file(adapter, "lora/adapter_config.json")
    for asked in (("serve", file.parent), ("model", file), ("check", "--model", file.parent)):
        cli(*asked).assert_refused("is an adapter", "Qwen/Qwen3-8B")


def test_modelopts_file_is_read_or_refused_and_never_passed_over(cli, config_file):
    folder = config_file(PLAIN).parent
    plain, beside = cli("model", folder, "--json").json, folder / "hf_quant_config.json"
    beside.write_text(json.dumps({"quant_algo": "FP8"}))
    assert cli("model", folder, "--json").json["weight_bytes"] < plain["weight_bytes"]
    beside.write_text("{}")
    cli("model", folder).assert_refused(beside.name)
    beside.unlink()
    beside.symlink_to("a blob that was deleted")
    cli("model", folder).assert_refused(beside.name)
