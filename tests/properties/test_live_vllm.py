"""The vLLM oracle itself, and the laws that ask it. These skip where it is not set up."""

import dataclasses
import types

import pytest

from roofproof.golden.data import document
from roofproof.golden.vllm.rows import DEFAULTS_FILE, MODELS, examples
from roofproof.harness.errors import NotApplicableError
from roofproof.harness.running.trials import SubjectRef, Trial
from roofproof.harness.settings import Settings
from roofproof.harness.workers.runner import run
from roofproof.properties.oracles.vllm import (
    HOW_TO_SET_UP,
    VllmAnswer,
    ask_vllm,
    is_set_up,
    settings_of_vllm,
)
from roofproof.request import all_laws
from roofproof.spec.cards import GIB, find_card
from roofproof.spec.presets import preset
from tests.faults.follower import Follower
from tests.faults.serving import LIVE_FAULTS
from tools import vllm_defaults

pytestmark = pytest.mark.skipif(not is_set_up(), reason=f"vLLM is not set up: {HOW_TO_SET_UP}")

TWO_LAYERS = preset("llama-3.1-8b") | {"num_hidden_layers": 2}
FAMILIES = ("llama", "qwen3_next")
LIVE_LAWS = [fault.law for fault in LIVE_FAULTS.values()]


def tried(name, calculator, **changes):
    law = dataclasses.replace(all_laws()[name], **changes)
    settings = Settings(shrink=False, vllm=True, tight=True, timeout=600, families=FAMILIES)
    return run(Trial(law, SubjectRef("calculator", "subject", calculator, settings)))


def test_it_still_gives_a_recorded_answer():
    row = next(each for each in examples() if each["vllm"].get("least_blocks"))
    got, recorded = ask_vllm(row["config"], **row["options"]), VllmAnswer.from_json(row["vllm"])
    assert got._replace(kv_tokens=None, shortfall=None) == recorded


def test_its_defaults_are_still_the_recorded_ones():
    """tests/impl/test_vllm_defaults.py holds ours to these. Each other GPU takes a worker."""
    for row in document(DEFAULTS_FILE)["defaults"]:
        is_bare = not row["flags"] and row.keys().isdisjoint({"load", "memory"})
        if row["options"]["gpu"] == "h100" and not is_bare:
            assert vllm_defaults.answered(row) == row


def test_a_flag_that_it_lacks_is_refused():
    assert (
        "--tensor-parallelism" in settings_of_vllm(TWO_LAYERS, ["--tensor-parallelism"])["refusal"]
    )


def test_a_refusal_is_vllms_own_message():
    answer = ask_vllm(TWO_LAYERS, tp=3)
    assert "divisible by tensor parallel size (3)" in answer.refusal
    assert answer.weight_bytes is None


def test_too_small_a_budget_is_no_refusal():
    answer = ask_vllm(TWO_LAYERS, context=8192, budget=2**20)
    assert (answer.refusal, answer.kv_tokens) == (None, None)
    assert "KV cache is needed" in answer.shortfall


def test_16_bits_override_a_checkpoints_cache_format():
    config = MODELS["nvidia--Llama-3.1-8B-Instruct-NVFP4"] | {"num_hidden_layers": 2}
    own, forced = (ask_vllm(config, context=8192, kv_bits=bits) for bits in (None, 16))
    assert forced.startup_cache_bytes == 2 * own.startup_cache_bytes == 2 * 8192 * 4096


def test_a_model_that_it_cannot_build_is_no_refusal_of_a_split():
    with pytest.raises(NotApplicableError, match="cannot build this model"):
        ask_vllm(TWO_LAYERS | {"architectures": ["NoSuchForCausalLM"], "model_type": "no"}, tp=2)


@pytest.mark.parametrize("name", LIVE_FAULTS)
def test_a_planted_fault_is_caught(name):
    outcome = tried(LIVE_FAULTS[name].law, LIVE_FAULTS[name].make())
    assert (outcome.status, outcome.blame) == ("failed", "subject")
    assert "vLLM 0.36" in outcome.reason


@pytest.mark.parametrize("name", LIVE_LAWS)
def test_an_independent_follower_passes(name):
    assert tried(name, Follower(), examples=2).status == "passed"


def through_vllm(config, *, gpu, context, chats, utilization=0.9, **options):
    """As much of a calculator as the laws on its rows read, with every figure vLLM's own."""
    answer = ask_vllm(config, gpu=gpu, context=context, **options)
    if answer.refusal:
        raise ValueError(answer.refusal)
    budget = int(utilization * find_card(gpu).memory_bytes) - answer.weight_bytes - GIB
    starts = not ask_vllm(config, gpu=gpu, context=context, budget=budget, **options).shortfall
    return {
        "bytes": {
            "weights": answer.weight_bytes,
            "kv_cache": 0,
            "total": answer.weight_bytes + GIB,
        },
        "cache_budget_bytes": budget,
        "startup_cache_bytes": answer.startup_cache_bytes,
        "fits": starts,
        "max_context": context * starts,
    }


@pytest.mark.parametrize(
    "name",
    [
        "recorded_vllm_weights",
        "recorded_vllm_startup_cache",
        "recorded_vllm_splits",
        "what_fits_starts_in_vllm",
        "each_sequence_has_a_block_of_state",
    ],
)
def test_vllm_itself_passes_on_its_rows(name):
    rows = [each for each in all_laws()[name].pinned if "drawn" in each["entry"]]
    rows = [each for each in rows if each["options"]["gpu"] == "h100"]
    one_of_each = {each["config"]["model_type"]: each for each in rows}.values()
    outcome = tried(name, types.SimpleNamespace(serving_memory=through_vllm), pinned=[*one_of_each])
    assert outcome.status == "passed", outcome.reason
