"""`roofproof explore`."""

import json

import pytest

from roofproof import impl
from roofproof.properties import oracles
from roofproof.properties.strategies.edges import small


def test_the_smallest_config_that_refutes_a_claim_is_saved(shell, tmp_path):
    claim = ("ulysses_bytes <= ring_bytes", "--set", "degree=8")
    result = shell("explore", *claim, "--save", "out/config.json", "--json")
    found = result.json["counterexample"]
    assert (result.status, result.json["holds"]) == (1, False)
    assert (found["tokens"], found["degree"], found["config"]["num_attention_heads"]) == (1, 8, 8)
    assert impl.ulysses_bytes(**found) > impl.ring_bytes(**found)
    assert json.loads((tmp_path / "out/config.json").read_text()) == found["config"]
    assert shell("serve", "out/config.json").status == 0
    assert oracles.parameters(found["config"]) == impl.parameters(found["config"])
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize(
    "claim",
    [
        "weight_bytes(4) < weight_bytes(bits=8) and parameters > 0",
        "hidden_size * vocab_size <= parameters",
        "0.1 * 3 * tokens == 0.3 * tokens",
    ],
)
def test_a_true_claim_says_how_many_were_tried(cli, claim):
    result = cli("explore", claim, "--examples", 40)
    assert result.status == 0
    assert int(result.out.split()[2]) > 20


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("claim", "least"),
    [
        ("kv_cache_bytes < 10 * GB", {"tokens": 76_294}),
        ("kv_cache_bytes != GiB", {"tokens": 8192}),
        ("ulysses_bytes >= ring_bytes", {"tokens": 1, "degree": 8}),
        ("lora_parameters < 1e8", {"rank": 39}),
        ("weight_bytes < 8 * GB", {"bits": 8}),
        ("pass_times(gpu='a100-80gb').prefill.bound == 'memory'", {"tokens": 165}),
    ],
)
def test_with_a_model_the_answer_is_the_boundary(cli, claim, least, seed):
    found = cli("explore", claim, "--model", "llama-3.1-8b", "--seed", seed, "--json").json
    assert {k: v for k, v in found["counterexample"].items() if k != "config"} == least


def test_fields_can_be_set_and_omitted_ones_have_their_defaults(cli, config_file):
    fields = ("--set", "model_type=qwen3", "--set", "num_key_value_heads=5")
    found = cli("explore", "head_dim * num_attention_heads == hidden_size", *fields, "--json").json
    assert found["counterexample"]["config"]["num_attention_heads"] % 5 == 0
    model = config_file(small("qwen3", "head_dim"))
    assert cli("explore", "head_dim == 128", "--model", model).status == 0
    assert cli("explore", "head_dim == 128", "--model", model, "--set", "head_dim=8").status == 1


def test_a_calculator_that_breaks_refutes_the_claim(shell, tmp_path):
    source = "print('loading')\ndef parameters(config): return config['head_dim']"
    (tmp_path / "mine.py").write_text(source)
    found = shell("explore", "parameters > 0", "--calculator", "mine.py", "--json").json
    assert "mine.parameters raised KeyError" in found["reason"]
    assert "head_dim" not in found["counterexample"]["config"]


def test_the_worst_error_is_found(cli):
    search = ("explore", "--worst", "parameters", "--examples", 5, "--json")
    assert cli(*search).json["holds"]
    found = cli(*search, "--calculator", "course").json
    config, values = found["counterexample"]["config"], found["values"]
    assert values["oracle"] == impl.parameters(config)
    assert abs(values["error"]) > 0.5


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["paramters > 0"], "did you mean parameters? known are parameters, "),
        (["open('x') == 1"], "unknown function 'open'"),
        (["__import__('os').system('true') == 0"], "cannot hold"),
        (["parameters.__class__ == 1"], "cannot hold"),
        (["[n for n in (1, 2)] == 1"], "cannot hold"),
        (["9 ** 9 ** 9 > 1"], "cannot evaluate"),
        (["parameters = 1"], "== for equality"),
        (["parameters"], "true or false"),
        (["10 ** 5000"], "true or false"),
        (["kv_cache_bytes(1, tokens=2) > 0"], "cannot be given tokens="),
        (["parameters < 'a'"], "cannot evaluate"),
        (["serving_memory.fit"], "has no 'fit'"),
        (["serving_memory(gpus=2).fits"], "gpus"),
        (["(" * 500 + "1" + ")" * 500], "cannot read"),
        (["ulysses_bytes > 0", "--set", "degree=3", "--model", "qwen3-4b"], "must divide"),
        (["active_parameters > 0", "--calculator", "course"], "course has no active_parameters"),
        (["parameters > 0", "--set", "degree=0"], "--set degree"),
        (["parameters > 0", "--set", "degre=2"], "did you mean degree"),
        (["parameters > 0", "--set", "hidden_size=-1"], "no valid config"),
        (["parameters > 0", "--save", "."], "a folder"),
        (["--worst", "kv_bytes"], "did you mean kv_cache_bytes"),
        ([], "either a claim"),
    ],
)
def test_a_bad_claim_is_refused(cli, arguments, named):
    cli("explore", *arguments, "--examples", 20).assert_refused(named)


def test_variables_reach_the_functions_that_take_keywords(cli):
    model = ("--model", "qwen3-4b", "--examples", 10)
    assert cli("explore", "serving_memory.bytes.weights >= weight_bytes", *model).status == 0
    assert (
        cli("explore", "training_memory.adapter_parameters == lora_parameters", *model).status == 0
    )
    assert "changes nothing" in cli("explore", "parameters > 0", "--set", "bits=4", *model).out


def test_real_models_are_tried_too(cli):
    found = cli("explore", "num_hidden_layers < 100", "--examples", 5, "--json").json
    assert found["values"] == {"num_hidden_layers": 126}


def test_a_calculator_that_ends_the_process_refutes_the_claim_on_that_input(shell, tmp_path):
    (tmp_path / "mine.py").write_text("import os\ndef parameters(config): os._exit(0)")
    result = shell("explore", "parameters > 0", "--calculator", "mine.py", "--json")
    assert result.status == 1
    assert result.json["reason"] == "mine.parameters crashed or ended the process"
    assert "model_type" in result.json["counterexample"]["config"]


def test_a_config_with_a_bare_infinity_still_gives_json(cli, config_file):
    model = config_file(small(time_step_limit=[0, float("inf")]))
    found = cli("explore", "parameters < 0", "--model", model, "--json").json
    assert found["counterexample"]["config"]["time_step_limit"] == [0, "Infinity"]
