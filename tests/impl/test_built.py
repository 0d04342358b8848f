"""Models that no reader covers, which transformers builds."""

import json

import pytest

from roofproof import impl
from roofproof.impl import built
from roofproof.impl.families import read_model
from roofproof.properties.strategies.edges import EDGE_CONFIGS, small
from roofproof.spec.errors import NotCoveredError

SMOL = small("smollm3", pad_token_id=0)
BERT = {"model_type": "bert", "architectures": ["BertModel"]}


@pytest.mark.parametrize("config", EDGE_CONFIGS, ids=lambda config: config["model_type"])
def test_building_a_covered_model_gives_what_its_formulas_give(config):
    ours, theirs = read_model(config), built._built_model(json.dumps(config))
    assert (theirs.parameters, theirs.active_parameters) == (
        ours.parameters,
        ours.active_parameters,
    )
    assert not theirs.unknown_cache
    assert [theirs.cache_bytes(n) for n in (1, 1000)] == [ours.cache_bytes(n) for n in (1, 1000)]


def test_the_source_is_named(cli, config_file):
    for command in ("model", "serve"):
        assert cli(command, config_file(SMOL), "--json").json["source"] == "transformers"
        assert cli(command, "qwen3-4b", "--json").json["source"] == "formula"


def test_a_bare_number_never_comes_from_transformers():
    """The laws would count it as verified."""
    with pytest.raises(NotCoveredError, match="smollm3"):
        impl.parameters(SMOL)


def test_a_built_model_splits_as_its_twin_with_a_reader():
    def served(config, **split):
        return impl.serving_memory(config, context=8192, **split)["bytes"]

    for split in ({"tp": 2}, {"tp": 4}, {"pp": 3}):
        assert served(SMOL, **split) == served(SMOL | {"model_type": "llama"}, **split)


def test_an_encoder_has_no_cache(cli, config_file):
    assert cli("model", config_file(BERT), "--json").json["parameters"] == 109_482_240
    answer = impl.serving_memory(BERT, context=512, max_num_seqs=64)
    assert (answer["startup_cache_bytes"], answer["chats_that_fit"]) == (0, 64)


def test_an_unknown_cache_is_left_out_or_refused(cli, config_file):
    path = config_file({"model_type": "deepseek_v4", "num_hidden_layers": 4, "expert_dtype": "fp4"})
    answer = cli("model", path, "--json").json
    assert answer["kv_cache_bytes"] is answer["weight_bytes"] is None
    assert 0 < answer["active_parameters"] < answer["parameters"]
    cli("serve", path, "--bits", 8).assert_refused("cache of deepseek_v4")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "t5"}, "both an encoder"),
        ({"model_type": "vit"}, "no language model"),
        (SMOL | {"hidden_size": "wide"}, "hidden_size"),
        (SMOL | {"num_hidden_layers": 10**6}, "layers"),
        ({"model_type": "step3p7", "vocab_size": 10}, "ignores the config's vocab_size"),
    ],
)
def test_what_cannot_be_built_is_refused_with_the_cause(cli, config_file, config, cause):
    cli("model", config_file(config)).assert_refused(cause)


def test_remote_code_never_runs(cli, config_file, tmp_path):
    (tmp_path / "remote.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    remote = {"auto_map": {"AutoConfig": "remote.Config", "AutoModelForCausalLM": "remote.Model"}}
    assert cli("model", config_file(SMOL | remote).parent).status == 0
    cli("model", config_file({"model_type": "mine"} | remote).parent).assert_refused("remote code")
    assert not (tmp_path / "ran").exists()


def test_a_second_run_imports_no_framework(shell, config_file, tmp_path):
    def run():
        variables = {"XDG_CACHE_HOME": str(tmp_path), "PYTHONPROFILEIMPORTTIME": "1"}
        return shell("serve", config_file(SMOL), "--json", **variables)

    first, second = run(), run()
    assert first.json == second.json
    assert " torch\n" in first.err
    assert " torch\n" not in second.err
