"""With no options, `serve` predicts `vllm serve`: whether it starts, and what would."""

import json
import shlex

import pytest

from roofproof import impl
from roofproof.commands.vllm_command import vllm_command
from roofproof.golden.vllm.rows import MODELS
from roofproof.impl import course
from roofproof.spec.cards import CARDS, GIB
from roofproof.spec.presets import PRESETS, preset

GEMMA = MODELS["google--gemma-4-31B-it"]
GLM = MODELS["zai-org--GLM-5.2-FP8"]
R1 = MODELS["deepseek-ai--DeepSeek-R1"]


def test_llama_will_not_start_on_a_4090(cli):
    asked = ("serve", "llama-3.1-8b", "--gpu", "rtx-4090")
    answer, printed = cli(*asked, "--json").json, cli(*asked).out
    assert (answer["fits"], answer["starts"]) == (False, False)
    assert answer["startup_cache_bytes"] == 16 * GIB
    assert answer["vllm_command"].endswith("Llama-3.1-8B-Instruct --max-model-len 131072")
    longest = answer["obstacle"]["longest_context"]
    for words in ("will not start", f"{longest:,} tokens", "--kv-bits 8", answer["vllm_command"]):
        assert words in printed
    assert cli(*asked, "--context", longest, "--json").json["starts"]
    assert not cli(*asked, "--context", longest + 1, "--json").json["starts"]
    safe = answer["obstacle"]["safe_context"]
    assert cli(*asked, "--context", safe, "--json").json["verdict"] == "fits"


def test_a_smaller_batch_lets_gemma_start_with_more(cli, config_file):
    answer = cli("serve", config_file(GEMMA), "--utilization", 0.92, "--json").json
    assert answer["startup_cache_bytes"] / GIB == pytest.approx(33.33, abs=0.01)
    assert answer["obstacle"]["longest_context"] == 10_560
    helps = {"options": {"max_num_batched_tokens": 2560}, "longest_context": 56_704}
    assert helps in answer["remedies"]


@pytest.mark.parametrize(
    ("config", "options", "kind", "first"),
    [
        (GEMMA, {}, "cache", "kv_bits"),
        (
            GEMMA,
            {"context": 4096, "max_num_batched_tokens": 2048},
            "batch",
            "max_num_batched_tokens",
        ),
        (MODELS["Qwen--Qwen3.5-27B"], {}, "states", "max_num_seqs"),
        (preset("llama-3.1-70b"), {}, "weights", "quant"),
        (preset("qwen3-32b"), {"utilization": 0.9}, "cache", "utilization"),
        (preset("qwen3-1.7b"), {"gpu": "t4", "kv_bits": 8}, "unsupported", "kv_bits"),
    ],
)
def test_each_remedy_starts(cli, config_file, config, options, kind, first):
    flags = [word for k, v in options.items() for word in (f"--{k.replace('_', '-')}", v)]
    answer = cli("serve", config_file(config), *flags, "--json").json
    assert answer["obstacle"]["kind"] == kind
    assert first in answer["remedies"][0]["options"]
    for remedy in answer["remedies"]:
        changed = options | remedy["options"] | {"context": remedy["longest_context"]}
        assert remedy["longest_context"] > answer["obstacle"]["longest_context"]
        assert impl.serving_memory(config, **changed)["starts"]


def test_a_context_beyond_the_models_limit_is_no_bare_yes(cli):
    asked = ("serve", "qwen3-4b", "--context", "64k")
    answer = cli(*asked, "--json").json
    assert (answer["fits"], answer["starts"]) == (True, False)
    assert answer["obstacle"]["longest_context"] == 40960
    assert "yes" not in cli(*asked).out


def test_with_no_utilization_vllm_takes_all_but_a_reserve():
    def budget(**options):
        return impl.serving_memory(preset("qwen3-32b"), **options)["cache_budget_bytes"] / GIB

    assert budget(utilization=0.92) == pytest.approx(8.18, abs=0.01)
    assert budget() == budget(utilization=1) == pytest.approx(budget(utilization=0.99))
    assert 12 < budget() < 13


def test_the_courses_rules_keep_their_defaults(cli):
    answer = cli("serve", "qwen3-8b", "--accounting", "course", "--json").json
    assert answer == course.serving_memory(preset("qwen3-8b"), context=8192, utilization=0.92)


def test_splits_fill_a_node_and_then_add_whole_ones(cli, config_file):
    path = config_file(MODELS["moonshotai--Kimi-K2.5"])
    asked = ("--chats", 16, "--context", "128k", "--gpu", "h100,h200,b200", "--json")
    rows = cli("serve", path, *asked).json["gpus"]
    assert [row["split"] for row in rows] == [{"tp": 8, "pp": pp} for pp in (3, 2, 2)]
    assert [row["cards_needed"] for row in rows] == [24, 16, 16]


@pytest.mark.parametrize("name", PRESETS)
def test_no_preset_gets_an_unusual_split(name):
    for gpu in CARDS:
        split = impl.serving_memory(preset(name), gpu=gpu, chats=8)["split"]
        assert split["tp"] == 8 or (split["tp"] in (1, 2, 4) and split["pp"] == 1)


def test_stages_fill_a_node_that_the_heads_cannot():
    config = MODELS["Qwen--Qwen2.5-7B-Instruct"]  # 28 heads
    assert impl.serving_memory(config, gpu="l4", chats=48)["split"] == {"tp": 4, "pp": 2}


def test_any_split_is_a_last_resort():
    config = preset("llama-3.1-70b") | {"num_hidden_layers": 1, "num_key_value_heads": 64}
    assert impl.serving_memory(config, chats=200)["split"] == {"tp": 16, "pp": 1}


def test_wide_data_parallelism_names_its_all_to_all(cli, config_file):
    asked = ("serve", config_file(R1), "--gpu", "h200", "--dp", 64, "--ep")
    cli(*asked).assert_refused("allgather_reducescatter", "max_num_batched_tokens of 2,048")
    answer = cli(*asked, "--max-num-batched-tokens", 2048, "--json").json
    assert answer["verdict"] == "fits"
    assert any("allgather_reducescatter" in note for note in answer["notes"])


def test_sparse_attentions_buffers_explain_glms_log():
    """vLLM 0.28 logged 94.46 GiB after loading, and a budget of 25.94 (vllm-project/recipes#893).

    It held a workspace for five contexts at 16 bits, where 0.36 holds only the indexer's.
    """
    answer = impl.serving_memory(GLM, gpu="h200", tp=8, kv_bits=8, utilization=0.92)
    then, now = (5 * 2**20 + 8192 * 8) * 576 * 2, 16 * 2**20 * 132
    assert (answer["bytes"]["weights"] + then) / GIB == pytest.approx(94.46, abs=0.1)
    assert (answer["cache_budget_bytes"] + now - then) / GIB == pytest.approx(25.94, abs=0.5)
    assert not answer["starts"]


@pytest.mark.parametrize("options", [(), ("--quant", "fp8"), ("--bits", 8), ("--text-only",)])
def test_a_refusal_comes_before_any_advice(cli, config_file, options):
    result = cli("serve", config_file(MODELS["deepseek-ai--DeepSeek-V4-Flash"]), *options)
    result.assert_refused("cache of deepseek_v4")
    assert "give" not in result.err


def test_the_command_is_quoted_for_a_shell(cli, tmp_path):
    folder = tmp_path / "it's; $mine"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(preset("qwen3-4b")))
    for model in (folder, folder / "config.json"):
        line = cli("serve", model, "--context", "32k", "--tp", 2, "--json").json["vllm_command"]
        flags = ["--max-model-len", "32768", "--tensor-parallel-size", "2"]
        assert shlex.split(line) == ["vllm", "serve", str(folder), *flags]


@pytest.mark.parametrize(
    ("model", "given", "start", "notes"),
    [
        ("org/name@v2", {}, "org/name --revision v2 --max", 0),
        ("org/name", {"quant": "FP8"}, "org/name --max-model-len 9 --quantization fp8_per", 0),
        ("org/name", {"quant": "awq"}, "CHECKPOINT --max-model-len 9 --quantization awq", 1),
        ("org/name", {"bits": 4}, "CHECKPOINT --max", 1),
        ("org/name", {"bits": 16}, "org/name --max", 0),
        ("mine.json", {}, "mine.json --max", 1),
        *((name, {}, ("Qwen/" if "qwen" in name else "meta-llama/"), 0) for name in PRESETS),
    ],
)
def test_the_command_names_a_checkpoint_with_those_weights(model, given, start, notes):
    command = vllm_command(model, preset("qwen3-4b"), given, 9)
    assert command.line.startswith(f"vllm serve {start}")
    assert len(command.notes) == notes
