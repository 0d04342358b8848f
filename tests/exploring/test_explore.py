"""`roofproof explore`: its search and its options. test_explore_verdicts.py has the verdicts."""

import json
from itertools import islice

import pytest

from roofproof import impl
from roofproof.exploring.query import Override, Query
from roofproof.exploring.space import Space
from roofproof.harness.claims.claim import Claim
from roofproof.properties import oracles
from roofproof.properties.oracles import calculator
from roofproof.properties.strategies.edges import small
from roofproof.properties.strategies.families import FAMILIES
from roofproof.spec.presets import preset
from roofproof.spec.schema import QUESTIONS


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
        (["10 ** 500"], "true or false"),
        (["tokens ** 4000000 > 0"], "over 1,000 digits"),
        (["round(tokens, -10 ** 9) >= 0"], "at most 1,000 digits"),
        (["'%999999999d' % 1 == ''"], "not text"),
        (["1e999 - 1e999 != 0"], "NaN"),
        (["tokens < 100 or serving_memory(gpu='h1000').fits"], "did you mean h100"),
        (["tokens > 0 or training_memory(method='lorra').state_bytes > 0"], "did you mean lora"),
        (["tokens > 0 or serving_memory.fit"], "has no 'fit'"),
        (["gpu != 'h1000'"], "did you mean h100"),
        (["model_type != 'lama' or parameters > 0"], "did you mean llama"),
        (["exact.paramters > 0"], "did you mean parameters"),
        (["training_memory.fits"], "such as gpu="),
        (["serving_memory.fits", "--set", "gpu=h100,h1000"], "did you mean h100"),
        (["pass_times.decode.bound != 'compute'"], "choose from arithmetic"),
        (["serving_memory.fits", "--set", "kv_bits=8"], "serving_memory(kv_bits=...)"),
        (["serving_memory.fits", "--set", "context=8k"], "did you mean tokens"),
        (["parameters > 0", "--set", "model_type=1..3"], "unknown model_type"),
        (["serving_memory.fits", "--set", "tp=2,,4"], "a value is missing"),
        (["serving_memory.fits", "--set", "tokens=8k..1k"], "from low to high"),
        (["--maximize", "serving_memory.fits"], "must give a finite number"),
        (["--maximize", "tokens", "--minimize", "tokens"], "either --maximize or --minimize"),
        (["--worst", "parameters", "--maximize", "tokens"], "--worst FUNCTION alone"),
        (["parameters > 0", "--html", "map.html"], "this has none"),
        (["tokens * chats * tp > 0", "--html", "map.html"], "this has 3"),
        (["kv_cache_bytes(1, tokens=2) > 0"], "cannot be given tokens="),
        (["parameters < 'a'"], "cannot evaluate"),
        (["serving_memory.fit"], "has no 'fit'"),
        (["serving_memory(gpus=2).fits"], "gpus"),
        (["tokens" + "+1" * 300 + " > 0"], "nests too deeply"),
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
    cli("explore", "parameters > 0", "--set", "bits=4", *model).assert_refused("changes nothing")


def test_the_presets_are_tried_too(cli):
    found = cli("explore", "parameters != 8_030_261_248", "--json").json
    assert found["counterexample"]["config"] == preset("llama-3.1-8b")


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


def test_every_given_model_is_tried(cli):
    models = ("--model", "llama-3.1-70b", "--model", "qwen3-4b", "--model", "qwen3-32b")
    found = cli("explore", "parameters < 10**10", *models, "--json").json
    assert found["refuted_by"] == ["llama-3.1-70b", "qwen3-32b"]
    assert [case["holds"] for case in found["cases"]] == [False, True, False]
    assert found["counterexample"]["config"] == preset("llama-3.1-70b")


def test_a_range_bounds_the_search_and_a_list_has_a_verdict_for_each(cli):
    settings = ("--set", "tokens=1k..4k", "--set", "chats=1,2,3")
    found = cli("explore", "tokens * chats < 6000", "--model", "qwen3-4b", *settings, "--json").json
    assert [(case["set"], case["boundary"]) for case in found["cases"]] == [
        ({"chats": 1}, {}),
        ({"chats": 2}, {"tokens": 2999}),
        ({"chats": 3}, {"tokens": 1999}),
    ]
    assert found["covered"]["ranges"]["tokens"] == [1024, 4096]


@pytest.mark.parametrize("seed", range(3))
def test_a_realistic_counterexample_shrinks_no_further_than_real_sizes(cli, seed):
    found = cli("explore", "kv_cache_bytes < 0", "--realistic", "--seed", seed, "--json").json
    assert found["counterexample"]["tokens"] == 512
    assert 10**8 < impl.parameters(found["counterexample"]["config"]) < 10**9


@pytest.mark.parametrize(
    ("arguments", "value"),
    [
        (["kv_cache_bytes <= 10 * GB", "--maximize", "tokens"], 10**10 // 131_072),
        (["tokens % 1000 == 0 and kv_cache_bytes < 10 * GB", "--maximize", "tokens"], 76_000),
        (["--minimize", "abs(tokens - 12_345) + rank"], 1),
        (["serving_memory(context=2**17, chats=16).fits", "--minimize", "tp"], 4),
        (["tokens * chats <= 50_000", "--maximize", "chats", "--set", "tokens=100..9k"], 500),
    ],
)
def test_an_extreme_is_exact_on_one_model(cli, arguments, value):
    result = cli("explore", *arguments, "--model", "llama-3.1-8b", "--json")
    assert (result.status, result.json["extreme"]["value"]) == (0, value)


def test_an_extreme_needs_an_input_where_the_claim_holds(cli):
    result = cli("explore", "parameters < 5", "--maximize", "tokens", "--model", "qwen3-4b")
    assert (result.status, result.out.split()[0]) == (1, "NONE")


def test_the_oracle_answers_every_function_that_it_has_as_the_exact_calculator_does(
    cli, config_file
):
    names = [name for name in QUESTIONS if hasattr(calculator, name) and name != "training_memory"]
    claim = " and ".join(f"oracle.{name} == {name}" for name in names)
    settings = [
        word for each in ("tokens=9", "degree=2", "bits=8", "rank=3") for word in ("--set", each)
    ]
    result = cli("explore", claim, "--model", config_file(small()), *settings)
    assert (len(names), result.status) == (10, 0), result


@pytest.mark.parametrize("family", FAMILIES)
def test_a_realistic_model_is_of_a_real_size_and_transformers_builds_it(family):
    query = Query(
        Claim("parameters > 0"), overrides={"model_type": Override([family])}, realistic=True
    )
    configs = [p.example["config"] for p in islice(Space(query, *query.cases).samples(), 20)]
    assert all(5e7 < impl.parameters(config) < 2e12 for config in configs)
    assert oracles.parameters(configs[0]) == impl.parameters(configs[0])


@pytest.mark.usefixtures("real_workers")
def test_a_long_search_shows_its_progress_apart_from_its_answer(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("roofproof.commands.progress._BETWEEN_LINES", 0.05)
    (tmp_path / "slow.py").write_text(
        "import time\ndef parameters(config): return time.sleep(0.1) or 1"
    )
    result = cli(
        "explore", "parameters > 0", "--calculator", tmp_path / "slow.py", "--examples", 8, "--json"
    )
    assert result.json["holds"]
    assert "calls to the calculator" in result.err


def test_a_claim_that_needs_no_oracle_imports_no_framework(imported_by):
    imported = imported_by("explore", "weight_bytes(4) <= weight_bytes(16)")
    assert "hypothesis" in imported
    assert not imported & {"torch", "transformers"}
