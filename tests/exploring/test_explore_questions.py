"""Eight sizing questions, each checked another way. test_docs.py holds four to the manual."""

import json
import re
import shlex
from pathlib import Path

import pytest

from roofproof import impl
from roofproof.impl import course
from roofproof.properties import oracles
from roofproof.properties.oracles import peaks, traffic
from roofproof.spec.cards import CARDS
from roofproof.spec.presets import PRESETS, preset
from roofproof.spec.recipe import Recipe

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/exploring.md").read_text(encoding="utf-8")
ON_THE_PAGE = re.findall(r"\$ roofproof explore (.*)", PAGE.replace("\\\n", ""))
_, FOR_EACH_TP, LARGEST_BATCH, ULYSSES_OR_RING, MY_CALCULATOR = ON_THE_PAGE
MODELS = {
    f"examples/models/{p.name}": json.loads(p.read_bytes())
    for p in (ROOT / "examples/models").iterdir()
}
H100, OVERHEAD = CARDS["h100"].memory_bytes, 1.5e9


@pytest.fixture
def answer_to(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (source,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / "mycalc.py").write_text(source)

    def run(arguments):
        return cli("explore", *shlex.split(arguments), "--json").json

    return run


def room_for_the_cache(config, tp=1):
    """By hand: the GPU, less the real model's weights. vLLM takes some GB more."""
    return H100 - 2 * oracles.parameters(config) / tp


def test_which_models_cannot_serve_the_workload(answer_to):
    too_large = {
        name
        for name, config in MODELS.items()
        if 8 * impl.kv_cache_bytes(config, 2**15) > room_for_the_cache(config)
    }
    found = answer_to(
        "'serving_memory.chats_that_fit >= chats and tokens <= max_position_embeddings' "
        "--model examples/models --set chats=8 --set tokens=32k --set gpu=h100"
    )
    assert set(found["refuted_by"]) == too_large != set()


def test_where_a_batch_stops_fitting_for_each_tp(answer_to, cli):
    for tp, case in zip((1, 2, 4, 8), answer_to(FOR_EACH_TP)["cases"], strict=True):
        served = cli("serve", "qwen3-32b", "--chats", 16, "--tp", tp, "--json").json
        assert case["boundary"]["tokens"] == served["max_context"]
        cache = 16 * case["boundary"]["tokens"] * 2 * 2 * 64 * 8 * 128 / tp
        assert 0 < room_for_the_cache(preset("qwen3-32b"), tp) - cache < 0.1 * H100


def test_the_largest_training_batch(answer_to, cli):
    trained = cli("train", "qwen3-8b", "--seq-len", "4k", "--gpu", "h100", "--json").json
    assert answer_to(LARGEST_BATCH)["extreme"]["value"] == trained["max_batch"] > 1


def test_where_ulysses_sends_more_than_ring(answer_to):
    def sends_more(config):
        heads = traffic.heads_of(config)
        ulysses, ring = (
            traffic.sent_on_the_fake_group(s, heads, 64, 8) for s in ("ulysses", "ring")
        )
        return ulysses > ring

    for case in answer_to(ULYSSES_OR_RING)["cases"]:
        config = case["counterexample"]["config"]
        assert config["num_attention_heads"] == 8 * config["num_key_value_heads"]
        assert sends_more(config)
        assert not sends_more(
            config
            | case["boundary"]
            | {"hidden_size": 64 * case["boundary"]["num_attention_heads"]}
        )


def test_an_fp8_cache_never_slows_decode(answer_to):
    """It does the same arithmetic on fewer bytes, and a roofline time rises with each."""
    found = answer_to(
        "'pass_times(kv_bits=8).decode.seconds <= pass_times(kv_bits=16).decode.seconds' "
        "--realistic --set batch=1..256 --set gpu=h100"
    )
    assert found["holds"]
    for config in MODELS.values():
        fp8, bf16 = (impl.pass_times(config, kv_bits=bits, batch=8)["decode"] for bits in (8, 16))
        assert (fp8["flops"], fp8["bytes"] < bf16["bytes"]) == (bf16["flops"], True)


@pytest.mark.nightly  # the next question makes the same kind of search, and traces it too
def test_qlora_comes_near_loras_peak_and_no_further(answer_to):
    ratio = (
        "training_memory(method='qlora').bytes.total / training_memory(method='lora').bytes.total"
    )
    found = answer_to(f'--realistic --maximize "{ratio}"')
    value, example = found["extreme"].values()
    qlora, lora = (
        peaks.traced_peak(example["config"], Recipe(method, seq_len=example["tokens"])).bytes
        for method in ("qlora", "lora")
    )
    assert 0.99 < qlora / lora < 1
    assert value == pytest.approx(qlora / lora, abs=1e-3)


def test_where_the_courses_training_rule_is_furthest_off(answer_to):
    found = answer_to(
        "'exact.training_memory.bytes.total < 80 * GB' --realistic --maximize "
        "'exact.training_memory.bytes.total / course.training_memory.bytes.total'"
    )
    value, example = found["extreme"].values()
    config, tokens = example["config"], example["tokens"]
    real = peaks.traced_peak(config, Recipe(seq_len=tokens)).bytes + OVERHEAD
    assert value == pytest.approx(
        real / course.training_memory(config, seq_len=tokens)["bytes"]["total"], rel=0.01
    )
    for name in PRESETS:
        exact, rule = (
            c.training_memory(preset(name), seq_len=8192)["bytes"]["total"] for c in (impl, course)
        )
        assert exact / rule < value


def test_where_a_users_calculator_is_off(answer_to):
    """It ignores two things, so it is off where a config has either."""
    affected = [
        name
        for name, config in sorted(MODELS.items())
        if "kv_lora_rank" in config or config.get("sliding_window", 2**14) < 2**14
    ]
    found = answer_to(MY_CALCULATOR)
    assert found["refuted_by"] == affected != []
    assert found["values"]["oracle.kv_cache_bytes"] == 2 * 27 * (512 + 64) * 2**14  # the latents
