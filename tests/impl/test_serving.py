"""`serve`: public set-ups that calculators get wrong, and the command's own options."""

import json

import pytest
import torch
import transformers

from roofproof import impl
from roofproof.golden.vllm.rows import MODELS
from roofproof.impl.formats.served import stored_bytes
from roofproof.properties.oracles.vllm import VllmAnswer
from roofproof.properties.oracles.vllm.answer import Stage
from roofproof.spec.cards import GIB
from roofproof.spec.presets import preset

PARAMETERS = "parameters_match_transformers"
BY_NAME = {name.partition("--")[2]: config for name, config in MODELS.items()}


def serve(name, **options):
    return impl.serving_memory(BY_NAME[name], **{"context": 8192} | options)


# Real vLLM's figures, but for Gemma 4's and Qwen3.8's, which their reporters logged.
@pytest.mark.parametrize(
    ("name", "options", "gib"),
    [
        ("gemma-4-31B-it", {"context": 262144, "max_num_batched_tokens": 16384}, 45.79),
        ("gemma-3-27b-it", {"context": 131072}, 18.00),
        ("Llama-3.1-8B-Instruct-NVFP4", {}, 0.5),
        ("Llama-3.1-8B-Instruct-NVFP4", {"kv_bits": 16}, 1),
        ("DeepSeek-V3.2", {"kv_bits": 8}, 788 * 61 * 8192 / GIB),
        ("Qwen3.5-27B", {}, 0.965),
    ],
)
def test_the_cache_needed_to_start(name, options, gib):
    needed = serve(name, text_only=True, **options)["startup_cache_bytes"]
    assert needed / GIB == pytest.approx(gib, rel=0.002)


@pytest.mark.parametrize(
    ("name", "options", "gib"),
    [
        ("Qwen2-VL-2B-Instruct-AWQ", {}, 2.35),
        ("Qwen3.8-27B", {"quant": "fp8-block", "tp": 2}, 14.28),
        ("Qwen3-235B-A22B-FP8", {"tp": 8}, 27.68),
    ],
)
def test_the_weights_on_each_gpu(name, options, gib):
    assert serve(name, **options)["bytes"]["weights"] / GIB == pytest.approx(gib, rel=0.01)


def test_an_ignored_parent_does_not_spare_its_children():
    name = "Qwen3.8-27B-AWQ-INT4"
    assert stored_bytes(BY_NAME[name]) == pytest.approx(19_246_824_448, rel=1e-4)
    assert serve(name, gpu="rtx-4090", text_only=True, max_num_seqs=8)["fits"]


def test_a_cache_that_fits_is_not_enough_to_start():
    answer = serve("gemma-3-27b-it", context=131072, utilization=0.87, text_only=True)
    assert answer["bytes"]["kv_cache"] < answer["cache_budget_bytes"]
    assert not answer["fits"]
    assert answer["obstacle"]["kind"] == "cache"


def test_each_of_max_num_seqs_needs_a_block_of_state():
    answer = serve("Qwen3.5-27B", text_only=True)
    assert not answer["fits"]
    (advice,) = (note for note in answer["notes"] if "lower --max-num-seqs" in note)
    assert serve("Qwen3.5-27B", text_only=True, max_num_seqs=int(advice.split()[-3]))["fits"]


@pytest.mark.parametrize(
    ("architecture", "labels"),
    [("ForSequenceClassification", 1), ("ForTokenClassification", 5), ("Model", 2)],
)
def test_architectures_names_the_head(architecture, labels):
    config = preset("llama-3.1-8b") | {"num_hidden_layers": 1, "num_labels": labels}
    with torch.device("meta"):
        real = getattr(transformers, f"Llama{architecture}")(transformers.LlamaConfig(**config))
    config["architectures"] = [f"Llama{architecture}"]
    assert impl.parameters(config) == real.num_parameters()


def test_a_classifier_has_no_vocabulary_logits(cli, config_file):
    config = BY_NAME["Skywork-Reward-Llama-3.1-8B"]
    assert impl.parameters(config) == 7_504_928_768
    assert impl.sequence_bytes(config, 8192, 1)["logits"] == 0
    assert impl.training_memory(config, seq_len=8192)["bytes"]["logits"] < 2**20
    cli("train", config_file(config), "--trace").assert_refused("LlamaForSequenceClassification")
    assert cli("check", "--model", config_file(config), "--law", PARAMETERS).status == 0


def test_a_config_that_names_no_format_gets_a_note(cli, config_file):
    path = config_file(preset("qwen3-4b") | {"architectures": ["Qwen3ForCausalLM"]})
    for command in ("model", "serve"):
        assert "hf_quant_config.json" in cli(command, path).out


def test_falcon_as_transformers_saves_it():
    saved = json.loads(transformers.FalconConfig().to_json_string()) | {"num_key_value_heads": 1}
    assert impl.serving_memory(saved)["bytes"]["kv_cache"] == 2048 * 32 * 2 * 64 * 2


def test_a_verdict_inside_the_range_is_borderline(cli):
    def at(context):
        return cli("serve", "llama-3.1-8b", "--context", context, "--json").json

    lowest, highest = (edge // 2**17 // 64 * 64 for edge in at(8)["cache_budget_range_bytes"])
    verdicts = [at(n)["verdict"] for n in (lowest, lowest + 1, highest, highest + 1)]
    assert verdicts == ["fits", "borderline", "borderline", "does not fit"]
    assert "borderline (likely no)" in cli("serve", "llama-3.1-8b", "--context", highest).out


def test_several_gpus_each_get_their_smallest_split(cli, config_file):
    workload = ("serve", "llama-3.1-70b", "--context", "32k", "--chats", 8)
    rows = cli(*workload, "--gpu", "h100, b200", "--json").json["gpus"]
    assert [row["gpu"] for row in rows] == ["h100", "b200"]
    for row in rows:
        split = ("--tp", row["split"]["tp"], "--pp", row["split"]["pp"])
        assert row["at_split"] == cli(*workload, "--gpu", row["gpu"], *split, "--json").json
        assert row["at_split"]["fits"]
    assert "no split fits" in cli(*workload, "--gpu", "t4,h100", "--utilization", 0.05).out
    hybrid = config_file(BY_NAME["Qwen3.5-27B"])
    assert "On one h100" in cli("serve", hybrid, "--text-only", "--gpu", "h100,a100").out
    cli(*workload, "--gpu", "h100,h1000").assert_refused("h1000")
    cli(*workload, "--gpu", "h100,h200", "--tp", 2).assert_refused("one GPU")


def test_trace_says_when_vllm_is_not_set_up(cli, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("roofproof.properties.oracles.vllm.client.environment", lambda: None)
    answer = cli("serve", "qwen3-4b", "--trace", "--json").json
    assert answer["fits"]
    assert "make vllm" in answer["vllm"]["unanswered"]


def test_trace_prints_both_answers(cli, monkeypatch):
    theirs = VllmAnswer("0.36.0", stages=(Stage(3 * GIB, 5 * GIB, 1),))
    monkeypatch.setattr("roofproof.commands.real_vllm.ask_vllm", lambda *_, **__: theirs)
    lines = [" ".join(line.split()) for line in cli("serve", "qwen3-4b", "--trace").out.split("\n")]
    assert {"weights 7.50 GiB 3.00 GiB", "cache needed to start 5.62 GiB 5.00 GiB"} <= {*lines}
