"""`train`, `latency` and `context` for a model that no formula covers."""

import json

import pytest

from roofproof import impl
from roofproof.commands import real_step
from roofproof.commands.traced_answer import position_limit
from roofproof.impl import built
from roofproof.impl.families import read_model
from roofproof.impl.formulas.flops import flops_of_decode, flops_of_prefill
from roofproof.properties import oracles
from roofproof.properties.oracles import peaks
from roofproof.properties.strategies.edges import EDGE_CONFIGS, small
from roofproof.properties.strategies.recipes import sizable
from roofproof.spec.errors import BadInputError
from roofproof.spec.recipe import Recipe

SMOL = small("smollm3", pad_token_id=0)
LATENT = {"kv_lora_rank": 16, "q_lora_rank": 16, "qk_nope_head_dim": 16, "qk_rope_head_dim": 16}
ROUTED = {"n_routed_experts": 8, "num_experts_per_tok": 2, "n_group": 1, "topk_group": 1}
DEEPSEEK = {
    "model_type": "deepseek_v3",
    "hidden_size": 64,
    "intermediate_size": 128,
    "moe_intermediate_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "v_head_dim": 16,
    "vocab_size": 100,
    "num_hidden_layers": 7,
    "first_k_dense_replace": 2,
    **LATENT,
    **ROUTED,
}
WINDOWS = small("gemma2", num_hidden_layers=7, sliding_window=16)


@pytest.mark.parametrize("command", ["latency", "context"])
def test_a_built_model_gets_the_answer_of_its_twin_with_a_reader(cli, config_file, command):
    options = {"latency": ("--tp", 2, "--quant", "fp8"), "context": ("--gpu", "h100")}[command]
    ours, twins = (
        cli(command, config_file(config), *options, "--json").json
        for config in (SMOL, SMOL | {"model_type": "llama"})
    )
    assert (ours.pop("source"), twins.pop("source")) == ("transformers", "formula")
    assert ours | {"notes": []} == twins | {"notes": []}


@pytest.mark.parametrize("config", EDGE_CONFIGS, ids=lambda config: config["model_type"])
def test_building_a_covered_model_gives_the_flops_and_traffic_of_its_formulas(config):
    def figures(model):
        flops = flops_of_prefill(model, 1000), flops_of_decode(model, 1000)
        return flops, impl.sequence_bytes(model, 1000, 2), impl.ring_bytes(model, 1000, 2)

    assert figures(built._built_model(json.dumps(config))) == figures(read_model(config))


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "mimo_v2_flash", "num_hidden_layers": 2},  # values narrower than keys
        {"model_type": "phi4_multimodal", "num_hidden_layers": 1},  # encoders inside its decoder
    ],
    ids=lambda config: config["model_type"],
)
def test_a_built_models_flops_are_those_that_torch_counts(cli, config_file, config):
    prefill = cli("latency", config_file(config), "--prompt", 300, "--json").json["prefill"]
    assert prefill["flops"] == oracles.prefill(config, 300).flops


@pytest.mark.parametrize("command", ["train", "latency", "context"])
def test_progress_goes_to_standard_error(cli, config_file, command, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    result = cli(command, config_file(SMOL | {"name": command}), "--json")
    assert result.json["source"] == "transformers"
    assert "transformers is building it" in result.err


@pytest.mark.parametrize(
    ("command", "config", "cause"),
    [
        ("train", {"model_type": "mine"}, "no class for it"),
        ("train", SMOL | {"architectures": ["SmolLM3ForSequenceClassification"]}, "causal"),
        ("train", small(kv_lora_rank=8), "kv_lora_rank"),
        ("latency", {"model_type": "deepseek_v4", "num_hidden_layers": 4}, "cache of deepseek_v4"),
        ("latency", {"model_type": "bert", "architectures": ["BertModel"]}, "keeps no cache"),
        ("context", {"model_type": "bert", "architectures": ["BertModel"]}, "keeps no cache"),
    ],
)
def test_a_refusal_ends_with_its_cause(cli, config_file, command, config, cause):
    result = cli(command, config_file(config))
    assert (result.status, result.out) == (2, "")
    assert cause in result.err.splitlines()[-1]


@pytest.mark.parametrize(
    ("config", "options"),
    [
        (WINDOWS, {"method": "qlora", "optimizer": "adamw_8bit", "precision": "mixed"}),
        pytest.param(
            WINDOWS,
            {"method": "full", "checkpointing": False, "precision": "mixed", "gpus": 2},
            marks=pytest.mark.nightly,
        ),
        pytest.param(
            DEEPSEEK,
            {"method": "full", "optimizer": "adamw_foreach", "grad_accum_buffer": True},
            marks=pytest.mark.nightly,
        ),
        (DEEPSEEK, {"method": "full", "gpus": 4, "sharding": "fsdp", "precision": "master"}),
    ],
    ids=lambda each: each.get("model_type") or " ".join(map(str, each.values())),
)
def test_one_layer_of_each_kind_gives_the_peak_of_them_all(config, options):
    recipe, said = Recipe(seq_len=32, **options), []
    sampled = peaks.traced_step(config, recipe, said.append)
    assert said.count("running the step") == 1, "it fell back on more layers"
    assert sampled.bytes == pytest.approx(peaks.traced_peak(config, recipe).bytes, abs=64)


def test_a_model_that_is_only_multimodal_trains_as_its_text_twin(cli, config_file):
    text = sizable("qwen3", num_hidden_layers=4)
    whole = {"model_type": "qwen3_vl", "text_config": text | {"model_type": "qwen3_vl_text"}}
    whole["vision_config"] = {"depth": 1}
    ours, twins = (cli("train", config_file(config), "--json").json for config in (whole, text))
    assert ours["state_bytes"] == pytest.approx(twins["state_bytes"], rel=1e-3)
    assert ours["bytes"]["total"] - 1.5e9 == pytest.approx(
        twins["bytes"]["total"] - 1.5e9, rel=0.01
    )


@pytest.mark.parametrize("sharding", ["ddp", "fsdp"])
def test_a_chunked_loss_is_traced_on_several_gpus(sharding):
    recipe = Recipe("full", seq_len=512, fused_ce=True, gpus=2, sharding=sharding)
    dry = impl.training_memory(sizable(), **recipe._asdict(), overhead=0)["bytes"]["total"]
    assert peaks.traced_step(sizable(), recipe).bytes == pytest.approx(dry, rel=0.03)


def test_latent_attention_keeps_no_scores():
    config = DEEPSEEK | {"num_hidden_layers": 1}
    short, long = (peaks.traced_step(config, Recipe(seq_len=n)).bytes for n in (4096, 8192))
    assert long < 2 * short


def test_a_family_with_no_sdpa_is_traced_with_eager_attention(cli, config_file):
    config = small("gpt_oss", num_hidden_layers=2, num_local_experts=4, pad_token_id=None)
    assert "eager attention" in cli("train", config_file(config)).out.splitlines()[0]


@pytest.mark.parametrize(
    "model_type",
    [
        "gemma4_text",  # its head looks at the token ids
        "opt",  # its head calls a decoder inside the base model
        "llama4_text",  # it is its own base model, and its experts have only one form
    ],
)
def test_a_chunked_loss_is_traced_however_the_model_is_put_together(model_type):
    config = {"model_type": model_type, "num_hidden_layers": 2, "num_local_experts": 2}
    recipes = (Recipe(targets="q,v", fused_ce=on) for on in (False, True))
    whole, chunked = (peaks.traced_step(config, recipe) for recipe in recipes)
    assert chunked.bytes < whole.bytes - 0.8 * whole.buckets["logits"]


def test_no_step_is_longer_than_a_table_of_positions(cli, config_file):
    file = config_file({"model_type": "gpt2", "n_layer": 2, "n_positions": 1024})
    answer = cli("train", file, "--gpu", "t4", "--json").json
    assert answer["recipe"]["seq_len"] == answer["max_seq_len"] == 1024
    assert "longer sequence" not in " ".join(answer["notes"])
    cli("train", file, "--seq-len", 1025).assert_refused("only 1,024 positions")


@pytest.mark.parametrize("model_type", ["bloom", "rwkv", "xglm", "xlnet"])
def test_a_model_that_can_run_any_length_has_no_position_limit(model_type):
    assert position_limit({"model_type": model_type}) is None


def test_a_step_that_cannot_fit_on_any_gpus_is_not_traced_on_them_all(cli, config_file):
    huge = small("olmo2", pad_token_id=None, hidden_size=2**14, intermediate_size=2**20)
    result = cli("train", config_file(huge), "--method", "full", "--gpu", "t4", "--json")
    assert result.json["changes_that_fit"] == []
    assert result.err.count("finding what fits") <= 4


def test_a_fit_is_not_bare_where_trls_defaults_have_no_answer(cli, config_file, monkeypatch):
    def answer(config, model, recipe, overhead, gpu):
        if recipe.fused_ce:
            raise BadInputError("it has no chunked loss")
        return {"fits": True, "max_batch": 1, "max_seq_len": 1} | impl.training_memory(small())

    monkeypatch.setattr(real_step, "answer", answer)
    shown = cli("train", config_file(SMOL), "--gpu", "h100").out
    assert "yes, but unknown with TRL's defaults" in shown
    assert "it has no chunked loss" in shown
