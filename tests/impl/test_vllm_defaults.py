"""Each default of `serve`, and the command that it prints, against what real vLLM recorded."""

import inspect

import pytest
from transformers import AutoConfig

from roofproof import impl
from roofproof.golden.data import document
from roofproof.golden.vllm.rows import DEFAULTS_FILE, config_of
from roofproof.impl.families.registry import FAMILIES, read_model
from roofproof.impl.serving import vllm_profile
from roofproof.impl.serving.context import context_limits
from roofproof.spec.cards import CARDS
from roofproof.spec.errors import NotCoveredError
from tools import vllm_defaults

ROWS = document(DEFAULTS_FILE)["defaults"]
RUNNING = [row for row in ROWS if "refusal" not in row["vllm"]]
DEFAULTS = {
    name: parameter.default
    for name, parameter in inspect.signature(impl.serving_memory).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY
}
NOT_COVERED = ("deepseek_v4", "chatglm")


def each(rows):
    def name(row):
        model = row["config"] if isinstance(row["config"], str) else row["config"]["model_type"]
        return " ".join([model, row["options"]["gpu"], *row["flags"]])

    return pytest.mark.parametrize("row", rows, ids=name)


def ours(row):
    return impl.serving_memory(config_of(row), **row["options"])


def test_the_recorded_questions_are_the_current_ones():
    recorded = [{k: row[k] for k in row.keys() - {"flags", "vllm", "source"}} for row in ROWS]
    asked = sorted(vllm_defaults.questions(), key=lambda row: row["options"]["gpu"])
    assert recorded == asked, "run `python -m tools.record_vllm defaults`"


def test_every_option_of_vllms_has_a_recorded_default():
    """`bits` and `quant` default to the checkpoint's format, which rows.json holds us to."""
    recorded = {name for row in RUNNING if not row["flags"] for name in row["vllm"]}
    assert DEFAULTS.keys() - recorded == {"gpu", "chats", "bits", "quant"}


@each(RUNNING)
def test_each_setting_is_vllms(row):
    if config_of(row)["model_type"] in NOT_COVERED:
        with pytest.raises(NotCoveredError):
            ours(row)
        return
    answer = ours(row)
    settings = DEFAULTS | row["options"] | answer["settings"]
    want = {name: value for name, value in row["vllm"].items() if name in DEFAULTS}
    assert {name: settings[name] for name in want} == want
    assert answer["starts"] or answer["obstacle"]["kind"] in ("weights", "states", "cache")


@each([row for row in ROWS if row["flags"]])
def test_the_printed_flags_are_those_that_vllm_read(row):
    assert vllm_defaults.flags_of(row) == row["flags"]


@each([row for row in RUNNING if "quant" in row["options"]])
def test_the_printed_format_gives_our_weights(row):
    assert ours(row)["bytes"]["weights"] == pytest.approx(row["vllm"]["weight_bytes"], rel=0.01)


@each([row for row in ROWS if "refusal" in row["vllm"]])
def test_what_vllm_refuses_does_not_start(row):
    answer = ours(row)
    assert not answer["starts"]
    assert answer["obstacle"]["kind"] in ("unsupported", "context")


@each([row for row in RUNNING if "memory" in row])
def test_the_reserve_is_vllms(row):
    memory, card = row["memory"], CARDS[row["options"]["gpu"]]
    offered = int(ours(row)["settings"]["utilization"] * card.memory_bytes)
    reserve = vllm_profile.reserve(card, card.memory_bytes - offered, memory["peak"])
    budget = offered - memory["resident"] - memory["peak"] - reserve
    assert budget == pytest.approx(row["vllm"]["budget_bytes"], abs=1)


@each([row for row in RUNNING if "dp" in row["options"]])
def test_the_default_all_to_all_is_named(row):
    assert row["vllm"]["all2all_backend"] in " ".join(ours(row)["notes"])


@each([row for row in RUNNING if row["vllm"].get("workspace_bytes")])
def test_sparse_attentions_workspace_is_vllms(row, monkeypatch):
    """vLLM reserves FlashMLA's part while it loads, and the indexer's part later."""
    sizes, size_of = [], vllm_profile.attention_workspace

    def without_the_indexer(worker, mixer):
        sizes.append(size_of(worker, mixer._replace(indexer=None)))
        return size_of(worker, mixer)

    monkeypatch.setattr(vllm_profile, "attention_workspace", without_the_indexer)
    ours(row)
    assert sizes[0] == row["vllm"]["workspace_bytes"]


@pytest.mark.parametrize("family", [f for f in FAMILIES if "text_config" not in FAMILIES[f][1]])
def test_an_omitted_limit_is_transformers_default(family):
    theirs = AutoConfig.for_model("deepseek_v3" if family == "kimi_k2" else family)
    want = getattr(theirs, "max_position_embeddings", getattr(theirs, "max_seq_len", None))
    needed = {"num_experts_per_tok": 1} if family == "deepseek_v2" else {}
    model = read_model({"model_type": family, **needed})
    assert context_limits(model).longest == want
