"""`explore` says HOLDS only where the search has earned it."""

import re

import pytest

from roofproof.properties.strategies.edges import small
from roofproof.spec.presets import preset


@pytest.fixture
def explore(cli, tmp_path):
    """The JSON answer. `source` is a calculator's, which may use `impl` and `math`."""

    def run(claim, *options, source=None):
        if source:
            (tmp_path / "mine.py").write_text(f"import math\nfrom roofproof import impl\n{source}")
            options += ("--calculator", tmp_path / "mine.py")
        result = cli("explore", claim, *options, "--json")
        assert result.status == (0 if result.json["holds"] else 1)
        return result.json

    return run


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("claim", "family"),
    [
        ("parameters < 10**9", "llama"),
        ("parameters < 500e9", "llama"),
        ("num_hidden_layers < 16 or kv_cache_bytes(1) < 20_000", "deepseek_v2"),
        ("tokens < 10**9", "gpt2"),
    ],
)
def test_a_claim_that_is_true_only_of_toys_is_refuted(explore, claim, family, seed):
    assert explore(claim, "--set", f"model_type={family}", "--seed", seed)["holds"] is False


def test_what_was_covered_is_said(explore):
    covered = explore("kv_cache_bytes > 0")["covered"]
    assert (len(covered["families"]), covered["untried"]) == (61, [])
    assert covered["ranges"]["tokens"] == [1, 2**24]
    assert covered["ranges"]["hidden_size"] == [8, 16384]
    assert explore("kv_cache_bytes > 0", "--examples", 8)["covered"]["untried"]


@pytest.mark.parametrize(
    ("claim", "part"),
    [
        ("num_hidden_layers < 1000 or parameters < 0", "parameters < 0"),
        ("parameters < 0 if hidden_size > 10**6 else True", "parameters < 0"),
        ("not (tokens < 0 < exact.parameters)", "exact.parameters"),
        ("tokens > 2 or 1 / (tokens // 3) > 0", "1 / (tokens // 3) > 0"),
    ],
)
def test_a_part_that_was_not_tested_makes_it_inconclusive(explore, claim, part):
    found = explore(claim, "--examples", 60)
    assert (found["holds"], found["unreached"]) == (None, [part])


@pytest.mark.parametrize(
    "declined",
    ["tokens > 10", "impl.parameters(config) > 10**8 and config['model_type'] != 'gpt2'"],
)
def test_a_calculator_that_mostly_declines_makes_it_inconclusive(explore, declined):
    source = (
        f"def kv_cache_bytes(config, tokens):\n if {declined}: raise NotImplementedError\n return 1"
    )
    found = explore("kv_cache_bytes > 0", source=source)
    assert (found["holds"], bool(found["doubts"])) == (None, True)


def test_a_calculator_of_one_family_is_judged_on_that_family_and_says_so(explore):
    source = (
        "def parameters(c):\n if c['model_type'] != 'phi': raise NotImplementedError\n return 1"
    )
    found = explore("parameters > 0", source=source)
    assert (found["holds"], found["covered"]["families"]) == (True, ["phi"])
    assert found["examples"] > 200
    assert len(found["covered"]["declined"]) == 60


@pytest.mark.parametrize(
    ("answer", "named"),
    [("math.nan", "nan"), ("math.inf", "inf"), ("None", "None"), ("math.log(-1)", "ValueError")],
)
def test_a_calculator_that_breaks_in_one_corner_refutes_any_claim_there(explore, answer, named):
    source = f"def kv_cache_bytes(config, tokens): return {answer} if tokens > 5000 else 1"
    found = explore("not kv_cache_bytes < 0", source=source)
    assert (found["counterexample"]["tokens"], found["boundary"]) == (5001, {"tokens": 5000})
    assert named in found["reason"]


def test_nan_in_an_entry_that_the_contract_lacks_refutes_too(explore):
    source = "def pass_times(config, **_): return {'own': math.nan}"
    assert "nan" in explore("pass_times.own != 0", source=source)["reason"]


@pytest.mark.usefixtures("real_workers")
def test_a_hang_refutes_the_claim(explore):
    source = "def parameters(config):\n while True: pass"
    assert "did not return" in explore("parameters > 0", "--timeout", 0.2, source=source)["reason"]


def test_only_a_split_that_must_run_may_not_be_refused(explore):
    source = "def serving_memory(config, *, tp=1, **_): return {'fits': math.sqrt(1 - tp) == 0}"
    settings = ("--model", "llama-3.1-8b", "--set", "tp=1,2,3,16")
    cases = explore("serving_memory.fits", *settings, source=source)["cases"]
    assert [case["holds"] for case in cases] == [True, False, None, None]


def test_an_error_on_invalid_input_is_not_the_calculators_fault(explore):
    source = "def kv_cache_bytes(config, tokens): return math.sqrt(tokens) + 1"
    found = explore("kv_cache_bytes(tokens - 2) > 0", "--model", "qwen3-4b", source=source)
    assert (found["holds"], found["passed_over"]) == (True, 1)


def test_a_gpu_that_only_the_users_calculator_knows_is_no_mistake(explore):
    source = "def peak_flops(gpu, dtype): return {'tpu-v5e': 197e12}[gpu]"
    assert explore("peak_flops('tpu-v5e') > 0", "--examples", 5, source=source)["holds"]


def test_no_drawn_quantization_decides_a_claim(explore):
    claim = "pass_times(quant='fp8').decode.bytes <= 1.01 * pass_times.decode.bytes + MB"
    assert explore(claim)["holds"]


def test_a_given_models_quantization_is_pointed_out(explore, config_file):
    model = config_file(small(quantization_config={"quant_method": "fp8"}))
    notes = explore("pass_times.ridge > 0", "--model", model)["notes"]
    assert any("quantization_config" in note for note in notes)


def gaps_of(found):
    assert found["holds"] is None
    return {gap["name"]: gap["reason"] for gap in found["gaps"]}


def test_a_claim_does_not_hold_while_a_model_fits_nowhere(cli, explore, config_file):
    huge = str(config_file(preset("llama-3.1-405b") | {"intermediate_size": 2**26}))
    claim = ("serving_memory.cards_needed <= 1024", "--set", "tokens=4k")
    claim += ("--model", "qwen3-4b", "--model", "qwen3-8b", "--model", huge)
    assert gaps_of(explore(*claim)) == {huge: "serving_memory.cards_needed is null"}
    printed = cli("explore", *claim).out
    assert (printed.split()[0], "not judged" in printed) == ("INCONCLUSIVE", True)


DECLINING = """
def kv_cache_bytes(config, tokens):
    if {}: raise NotImplementedError("not that")
    return impl.kv_cache_bytes(config, tokens)
"""
QWEN, TWO_MODELS = "config['model_type'] == 'qwen3'", "--model qwen3-4b --model llama-3.2-1b"


@pytest.mark.parametrize(
    ("declined", "arguments", "name"),
    [
        (QWEN, f"kv_cache_bytes>0 {TWO_MODELS} --model llama-3.1-8b", "qwen3-4b"),
        (QWEN, "kv_cache_bytes>0 --model qwen3-4b", "qwen3-4b"),
        (QWEN, f"--maximize kv_cache_bytes {TWO_MODELS} --model llama-3.1-8b", "qwen3-4b"),
        (QWEN, f"--worst kv_cache_bytes {TWO_MODELS} --examples 1", "qwen3-4b"),
        (QWEN, "kv_cache_bytes>0 --set model_type=qwen3", "model_type=qwen3"),
        (QWEN, "kv_cache_bytes>0 --set model_type=llama,phi,qwen3", "model_type=qwen3"),
        ("tokens == 8", "kv_cache_bytes>0 --set tokens=2,4,8", "tokens=8"),
        ("tokens == 7", "kv_cache_bytes>0 --set tokens=1..9 --examples 8", "tokens=7"),
        ("tokens == 5000", "kv_cache_bytes>0 --set tokens=1..5000 --examples 8", "tokens=5000"),
        ("tokens > 10**7", "kv_cache_bytes>0 --model qwen3-4b", "qwen3-4b"),
        ("tokens > 10**7", "--maximize kv_cache_bytes --model qwen3-4b", "qwen3-4b"),
        (
            "tokens == 512",
            "kv_cache_bytes>0 --model qwen3-4b --examples 2 --html map.html",
            "qwen3-4b",
        ),
    ],
)
def test_whatever_was_named_and_declined_is_a_gap(
    explore, tmp_path, monkeypatch, declined, arguments, name
):
    monkeypatch.chdir(tmp_path)
    gaps = gaps_of(explore(*arguments.split(), source=DECLINING.format(declined)))
    assert (list(gaps), "not that" in gaps[name]) == ([name], True)


@pytest.mark.parametrize(
    ("claim", "reason"),
    [
        ("1 / (tokens - 1) > 0", "no answer at tokens=1: the claim divides by zero"),
        ("serving_memory(chats=4096).cards_needed > 0", "is null"),
    ],
)
def test_a_named_model_needs_an_answer_over_the_whole_range(explore, claim, reason):
    found = explore(claim, "--model", "qwen3-32b", "--examples", 10)
    assert reason in gaps_of(found)["qwen3-32b"]


def test_a_split_that_no_model_could_run_is_no_gap_within_a_range(explore):
    claim = ("serving_memory(context=1).fits", "--model", "qwen3-4b")
    assert explore(*claim, "--set", "tp=1..4")["holds"]
    assert list(gaps_of(explore(*claim, "--set", "tp=1,2,3"))) == ["qwen3-4b, tp=3"]


def test_a_refutation_shows_the_cause_that_the_calculator_gave(cli, config_file):
    """The language model of Qwen3.8-27B, whose 1,024 recurrent states do not fit beside it."""
    sizes = {"hidden_size": 5120, "intermediate_size": 17408, "num_hidden_layers": 64}
    heads = {"num_attention_heads": 24, "num_key_value_heads": 4, "linear_num_value_heads": 48}
    model = config_file({"model_type": "qwen3_5_text", **sizes, **heads})
    result = cli("explore", "serving_memory(gpu='h100', chats=16).fits", "--model", model)
    assert re.search("the calculator says: .*max.num.seqs", result.out), result.out


@pytest.mark.usefixtures("real_workers")
def test_a_crash_on_one_model_leaves_the_others_their_verdicts(explore):
    source = "import os\ndef parameters(c): return os._exit(1) if c['hidden_size'] == 2560 else 1"
    models = ("--model", "qwen3-4b", "--model", "qwen3-8b")
    found = explore("parameters > 0", *models, source=source)
    assert [case["holds"] for case in found["cases"]] == [False, True]


def test_nan_in_an_objective_is_shrunk_to_where_it_starts(explore):
    source = "def kv_cache_bytes(config, tokens): return math.nan if tokens > 5000 else tokens"
    found = explore(
        "tokens > 99", "--maximize", "kv_cache_bytes", "--model", "qwen3-4b", source=source
    )
    assert (found["counterexample"]["tokens"], "nan" in found["reason"]) == (5001, True)


def test_an_answer_may_hold_numpy_values(explore):
    source = "import numpy\ndef pass_times(config, **_): return {'own': numpy.int64(1)}"
    assert explore("pass_times.own < 2", "--examples", 4, source=source)["holds"]


def test_toys_alone_earn_nothing(explore):
    assert explore("parameters < 1e12", "--examples", 1)["holds"] is None


def test_each_variable_that_is_left_at_its_default_is_named(explore):
    notes = explore("pass_times.ridge > chats - 5000", "--model", "qwen3-4b", "--examples", 4)[
        "notes"
    ]
    assert "defaults: gpu='h100', batch=1, tp=1." in notes[0]


def test_a_field_that_the_model_does_not_read_is_pointed_out(cli, explore, config_file):
    notes = explore("parameters > 0", "--model", "qwen3-4b", "--set", "sliding_window=64")["notes"]
    assert notes == ["--set sliding_window does not change the shape of qwen3-4b."]
    gpt2 = config_file({"model_type": "gpt2", "n_layer": 12})
    cli(
        "explore", "parameters > 0", "--model", gpt2, "--set", "num_hidden_layers=2"
    ).assert_refused("n_layer")


def test_a_realistic_model_stays_so_when_its_width_is_set(explore):
    settings = ("--set", "model_type=llama", "--set", "hidden_size=8192")
    assert explore("head_dim <= 256", "--realistic", *settings)["holds"]


def test_a_map_over_a_field_tries_only_valid_models(explore, tmp_path):
    settings = ("--set", "model_type=llama", "--set", "num_attention_heads=8..64", "--realistic")
    claim = "num_attention_heads % num_key_value_heads == hidden_size % num_attention_heads == 0"
    assert explore(claim, *settings, "--html", tmp_path / "map.html")["holds"]


def test_a_guard_does_not_hide_that_a_family_is_declined(explore):
    found = explore("tokens < 100 or training_memory.state_bytes > 0")
    assert (found["holds"], "mamba" in found["covered"]["declined"]) == (True, True)
