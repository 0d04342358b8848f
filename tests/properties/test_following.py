"""Who is judged by vLLM's rows, and how the oracle's failures are told apart. No vLLM is needed."""

import json
import sys
import types

import pytest

from roofproof import impl
from roofproof.golden.data import document
from roofproof.golden.vllm import rows
from roofproof.golden.vllm.shorthand import expanded
from roofproof.harness.errors import NotApplicableError, OracleError
from roofproof.properties import oracles
from roofproof.properties.calculator import vllm_bounds
from roofproof.properties.calculator.serving import FOLLOWS_VLLM
from roofproof.properties.oracles.vllm import ask_vllm, asking, client, is_set_up
from roofproof.properties.oracles.vllm.checkpoints import checkpoint_of
from roofproof.properties.oracles.vllm.worker import offline
from roofproof.request import all_laws
from roofproof.spec.presets import preset
from tests.faults.follower import Follower
from tests.faults.planting import altering
from tests.faults.textbook import Textbook
from tests.faults.trying import outcomes
from tools import record_vllm

LLAMA = preset("llama-3.1-8b")
SERVING = [name for name, law in all_laws().items() if "serving_memory" in str(law.needs)]
OF_FOLLOWERS = [name for name in SERVING if FOLLOWS_VLLM in all_laws()[name].needs]
OPT_IN = [name for name in OF_FOLLOWERS if {"vllm", "tight"} & {*all_laws()[name].needs}]


def statuses(calculator, laws, **settings):
    results = outcomes("calculator", calculator, laws=laws, **settings)
    return {e.name: e.reason if e.status == "failed" else e.status for e in results}


def most_weights(config):
    return vllm_bounds.weight_bytes(config, oracles.parameters(config))[1]


def test_the_bound_on_weights_allows_for_the_padding_of_narrow_experts():
    """Real vLLM 0.35.0 holds 110,856,224 bytes for this model, 3.9% more than its parameters."""
    sizes = {
        "hidden_size": 384,
        "intermediate_size": 5,
        "num_hidden_layers": 2,
        "vocab_size": 59297,
    }
    heads = {"num_attention_heads": 6, "num_key_value_heads": 6}
    experts = {"n_routed_experts": 64, "num_experts_per_tok": 3, "moe_intermediate_size": 6}
    config = {"model_type": "deepseek_v2", "first_k_dense_replace": 1, **sizes, **heads, **experts}
    assert 110_856_224 < most_weights(config) < 1.1 * 110_856_224


@pytest.mark.parametrize(
    "config",
    [
        {
            "model_type": "opt",
            "num_hidden_layers": 1,
            "hidden_size": 24,
            "num_attention_heads": 1,
            "ffn_dim": 8,
            "vocab_size": 5,
            "word_embed_proj_dim": 13165,
        },
        {
            "model_type": "nemotron_h",
            "hybrid_override_pattern": "M*E",
            "hidden_size": 64,
            "vocab_size": 64,
            "moe_intermediate_size": 11,
            "moe_latent_size": 24250,
        },
    ],
)
def test_the_bound_on_weights_pads_at_the_width_that_a_tensor_really_has(config):
    assert impl.serving_memory(config)["bytes"]["weights"] <= most_weights(config)


def test_an_independent_follower_passes():
    got = statuses(Follower(), SERVING, families=("llama",))
    assert set(got.values()) == {"passed", "skipped"}, got
    skipped = {name for name in OF_FOLLOWERS if got[name] == "skipped"}
    assert skipped == {*OPT_IN, "each_sequence_has_a_block_of_state"}  # no Llama is recurrent


def test_anyone_else_is_skipped_by_name_with_no_warning():
    for outcome in outcomes("calculator", Textbook(), laws=OF_FOLLOWERS, vllm=True, tight=True):
        assert outcome.status == "skipped"
        assert outcome.reason == "subject.serving_memory returns no startup_cache_bytes"
        assert not outcome.remarks.warnings


def test_a_wrapper_of_the_first_contract_passes():
    def serving_memory(config, *, gpu, context, chats, kv_bits=16, tp=1, pp=1):
        options = {"kv_bits": kv_bits, "tp": tp, "pp": pp}
        return impl.serving_memory(config, gpu=gpu, context=context, chats=chats, **options)

    wrapper = types.SimpleNamespace(serving_memory=serving_memory)
    got = statuses(wrapper, SERVING, families=("llama", "gemma3"))
    assert set(got.values()) == {"passed", "skipped"}, got
    assert got["recorded_vllm_startup_cache"] == "passed"


@pytest.mark.parametrize(("factor", "status"), [(1, "skipped"), (2, "failed")])
def test_transformers_never_verifies_its_own_answer(factor, status):
    right = altering("", "serving_memory", "bytes.kv_cache", lambda n, **_: factor * n).make()

    def serving_memory(config, **options):
        return right.serving_memory(config, **options) | {"source": "transformers"}

    built = types.SimpleNamespace(serving_memory=serving_memory)
    laws = ["serving_holds_the_real_cache"]
    (outcome,) = outcomes("calculator", built, laws=laws, families=("qwen3",), pinned=False)
    assert (outcome.status, outcome.held) == (status, 0)


def test_the_drawn_rows_are_those_that_the_recorder_draws():
    drawn = {json.dumps(each, sort_keys=True) for each in record_vllm.drawn_questions()}
    recorded = {
        json.dumps({key: row[key] for key in ("config", "options")}, sort_keys=True)
        for row in document(rows.FILE)["drawn"]
    }
    assert recorded <= drawn, "the strategies have changed: run `make vllm`"
    assert len(recorded) > 0.9 * len(drawn)


def test_the_rows_are_of_the_pinned_release(pytestconfig):
    (release,) = {each["vllm"]["release"] for each in rows.examples()}
    assert (
        f"vllm=={release}\n" in (pytestconfig.rootpath / "tools/vllm-requirements.txt").read_text()
    )


def test_shorthand_is_expanded_at_any_depth():
    short = {
        "a": {"length": 4, "first": [0], "cycle": [1, 2]},
        "b": {"c": {"names": ["x.{0-1,5}"]}},
    }
    assert expanded(short) == {"a": [0, 1, 2, 1], "b": {"c": ["x.0", "x.1", "x.5"]}}


def test_modelopts_keys_go_back_to_their_own_file():
    described = {"quant_algo": "NVFP4", "exclude_modules": ["lm_head"]}
    config = LLAMA | {"quantization_config": {"quant_method": "modelopt", **described}}
    files = checkpoint_of(config, None, None).files
    assert (files["config.json"], files["hf_quant_config.json"]["quantization"]) == (
        LLAMA,
        described,
    )


@pytest.mark.parametrize("options", [{"gpu": "mi300x"}, {"quant": "nf4"}, {"bits": 4}])
def test_what_vllm_has_no_equivalent_of_is_not_applicable(options):
    with pytest.raises(NotApplicableError, match=r"cannot simulate|vLLM has no"):
        ask_vllm(LLAMA, **options)


REFUSAL, RUNS = {"refusal": "no"}, {"stages": [[3, 2, 1]]}


@pytest.mark.parametrize(
    ("replies", "error"),
    [
        ([REFUSAL, REFUSAL], NotApplicableError),
        ([{"failure": "a stub's"}], OracleError),
        ([REFUSAL, {"failure": "a stub's"}], OracleError),
        ([REFUSAL, RUNS], None),
    ],
)
def test_a_refusal_counts_only_if_the_model_runs_without_the_options(monkeypatch, replies, error):
    left = iter(replies)
    monkeypatch.setattr(asking, "send", lambda *_: {"release": "1", **next(left)})
    if error:
        with pytest.raises(error):
            ask_vllm(LLAMA, tp=2)
    else:
        assert ask_vllm(LLAMA, tp=2).refusal == "no"


def test_a_broken_environment_is_the_oracles_failure(monkeypatch, tmp_path):
    (tmp_path / "lib/python3/site-packages/vllm").mkdir(parents=True)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").write_text(f"#!{sys.executable}\nraise SystemExit('no torch')\n")
    (tmp_path / "bin/python").chmod(0o755)
    monkeypatch.setenv(client.VARIABLE, str(tmp_path))
    with pytest.raises(OracleError, match="worker ended: no torch"):
        ask_vllm(LLAMA)


def test_asking_for_vllm_where_there_is_none_is_bad_input(cli, monkeypatch, tmp_path):
    monkeypatch.setenv(client.VARIABLE, str(tmp_path))
    assert not is_set_up()
    cli("check", "--calculator", "exact", "--vllm").assert_refused("make vllm-env")


@pytest.mark.parametrize("event", ["socket.connect", "socket.getaddrinfo", "socket.sendto"])
def test_the_workers_guard_forbids_connections(event):
    offline.forbid_connections("open", ())
    with pytest.raises(PermissionError, match="no network"):
        offline.forbid_connections(event, ())
