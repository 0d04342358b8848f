"""The training and adapter laws, on real models, on every family, and in other conventions."""

import json
import types
from pathlib import Path

import pytest

from roofproof import impl
from roofproof.golden.recorded.production import as_recorded, step_examples
from roofproof.harness.ledger import ANY_OPTIONS, Cell, Ledger
from roofproof.harness.running.trials import GivenModel, SubjectRef, Trial
from roofproof.harness.settings import Settings
from roofproof.harness.workers.runner import run
from roofproof.impl.families import read_model
from roofproof.impl.model import Role
from roofproof.properties.calculator.adapters import OnExperts
from roofproof.properties.oracles import peaks, steps
from roofproof.properties.strategies.configs import EVERY_FAMILY
from roofproof.properties.strategies.production import language_model
from roofproof.request import all_laws
from roofproof.spec.cards import find_card
from roofproof.spec.figures import figures_of
from roofproof.spec.presets import preset
from roofproof.spec.questions import METHODS
from roofproof.spec.recipe import OPTIMIZERS, PRECISIONS, SHARDINGS, Recipe
from roofproof.spec.schema import QUESTIONS
from tests.faults.training import (
    PEAKS,
    SHARDED_PEAKS,
    STATES,
    scaled,
    with_a_frozen_base_in_bf16,
    with_qlora_at_rank_16,
    within_one_node,
)

PEAK = "the_training_peak_is_the_traced_one"
OPTIONS = [each.name for each in QUESTIONS["training_memory"].options]


def example_model(name):
    return json.loads((Path(__file__).parents[2] / f"examples/models/{name}.json").read_bytes())


def judged(law, model=None, families=(), **functions):
    settings = Settings(shrink=False, families=families)
    subject = SubjectRef("calculator", "subject", types.SimpleNamespace(**functions), settings)
    return run(Trial(all_laws()[law], subject, model and GivenModel("the model", model)))


def assert_red(outcome):
    assert (outcome.status, outcome.blame) == ("failed", "subject"), outcome.reason
    assert " raised " not in outcome.reason


@pytest.mark.parametrize("length", [2**15, 2**17])
def test_a_sixth_of_the_logits_is_red_on_a_real_model(length):
    def training_memory(config, *, method, batch, seq_len):
        answer = impl.training_memory(config, method=method, batch=batch, seq_len=seq_len)
        if seq_len == length:
            answer["bytes"]["total"] -= answer["bytes"]["logits"] * 5 // 6
        return answer

    model = preset("llama-3.1-8b")
    outcome = judged(PEAK, model, training_memory=training_memory)
    assert_red(outcome)
    assert outcome.counterexample["recipe"]["seq_len"] == length


@pytest.mark.parametrize(
    "change", [with_a_frozen_base_in_bf16, with_qlora_at_rank_16, within_one_node]
)
def test_a_bug_under_one_method_or_on_many_gpus_is_red_on_a_given_model(change):
    def training_memory(config, **step):
        if "optimizer" in step:
            raise NotImplementedError("only AdamW")
        return impl.training_memory(config, **step | change(step))

    model = preset("llama-3.2-1b")
    assert_red(judged("training_state_is_the_traced_one", model, training_memory=training_memory))


def test_a_global_batch_is_red_on_a_given_model():
    def training_memory(config, *, batch, gpus=1, **step):
        return impl.training_memory(config, batch=max(1, batch // gpus), gpus=gpus, **step)

    law, model = "the_sharded_peak_is_the_traced_one", preset("llama-3.2-1b")
    assert_red(judged(law, model, training_memory=training_memory))


def nightly(*values):
    return pytest.param(*values, marks=pytest.mark.nightly)


@pytest.mark.parametrize(
    ("config", "options"),
    [
        (preset("llama-3.2-1b"), {"method": "full", "checkpointing": False}),
        nightly(preset("llama-3.1-8b"), {"method": "qlora", "seq_len": 2**15}),
        nightly(language_model("gemma3_text"), {"method": "full", "gpus": 8, "sharding": "fsdp"}),
        nightly(example_model("qwen3-30b-a3b"), {"method": "lora", "checkpointing": False}),
        nightly(example_model("deepseek-v2-lite"), {"method": "full", "precision": "mixed"}),
        nightly(language_model("bloom"), {"method": "full", "eager_attention": True}),
        nightly(language_model("gemma4_text"), {"method": "full", "fused_ce": True}),
        nightly(language_model("qwen3_next"), {"method": "full", "seq_len": 32}),
    ],
    ids=lambda each: each.get("model_type") or " ".join(each),
)
def test_a_few_layers_give_the_peak_of_a_real_depth(config, options):
    recipe, said = Recipe(**options), []
    extended = peaks.traced_step(config, recipe, said.append).bytes
    assert not any("every one is traced" in each for each in said)
    assert extended == pytest.approx(peaks.traced_peak(config, recipe).bytes, rel=1e-6)


def test_every_family_is_recorded_under_each_value_of_each_option():
    choices = {"method": METHODS, "optimizer": OPTIMIZERS[1:]}
    choices |= {"precision": PRECISIONS[1:], "sharding": SHARDINGS[1:]}
    for family in EVERY_FAMILY:
        recipes = [e["recipe"] for e in step_examples() if e["config"]["model_type"] == family]
        assert {name for recipe in recipes for name in recipe} >= set(OPTIONS), family
        for name, values in choices.items():
            assert {recipe.get(name) for recipe in recipes} >= set(values), family


def test_a_recorded_step_is_what_a_trace_gives():
    example = next(e for e in step_examples() if e["config"]["model_type"] == "gpt2")
    live, recorded = steps.traced(example["config"], example["recipe"]), as_recorded(example["row"])
    assert live == pytest.approx(recorded.traced, rel=1e-3)


@pytest.mark.parametrize("family", ["gemma3", "qwen2_moe"])
def test_each_figure_is_compared_under_each_option(family):
    ledger = Ledger()
    for law in (PEAKS, SHARDED_PEAKS, STATES):
        outcome = judged(law, families=(family,), training_memory=impl.training_memory)
        assert outcome.status == "passed", outcome.reason
        ledger.add(outcome.remarks.ledger)
    cells = {
        Cell("training_memory", figure, option, family)
        for figure in figures_of("training_memory")
        for option in (ANY_OPTIONS, *OPTIONS)
    }
    assert cells - ledger.compared.keys() == {
        Cell("training_memory", "bytes.total", "degree", family)
    }


@pytest.mark.parametrize(
    ("law", "figure"),
    [(PEAKS, "bytes.total"), *((STATES, each) for each in figures_of("training_memory")[:3])],
)
def test_a_family_that_no_live_law_draws_is_judged_with_no_options(law, figure):
    def olmo2(factor):
        """Its tensors are Qwen3's, but for the norms, which are small."""

        def training_memory(config, *, method, batch, seq_len):
            like = {"head_dim": config["hidden_size"] // config["num_attention_heads"]} | config
            step = {"method": method, "batch": batch, "seq_len": seq_len}
            answer = impl.training_memory(like | {"model_type": "qwen3"}, **step)
            return scaled(answer, figure, factor)

        return judged(law, families=("olmo2",), training_memory=training_memory)

    assert olmo2(1).status == "passed"
    assert_red(olmo2(1.1))


def test_a_calculator_for_lora_alone_is_compared_under_its_options():
    def training_memory(config, *, method, batch, seq_len, keep_logits=False):
        if method == "full":
            raise NotImplementedError("only adapters")
        return impl.training_memory(config, method=method, batch=batch, seq_len=seq_len)

    outcome = judged(PEAKS, families=("llama",), training_memory=training_memory)
    assert_red(outcome)
    assert outcome.counterexample["recipe"]["keep_logits"]


def adapters_on(*roles, named=""):
    def lora_parameters(config, rank):
        model = read_model(config)
        if not model.has_experts:
            return impl.lora_parameters(config, rank)
        matrices = (t for t in model.tensors() if t.role in roles and named in t.name)
        return rank * sum(sum(t.shape) * t.copies for t in matrices if len(t.shape) == 2)

    return lora_parameters


WITH_EXPERTS = ("mixtral", "qwen2_moe", "qwen3_moe", "deepseek_v3", "gpt_oss")
CONVENTIONS = {
    OnExperts.PEFT: impl.lora_parameters,
    OnExperts.SEPARATE: adapters_on(Role.LINEAR, Role.EXPERT, Role.ROUTER),
    OnExperts.NONE: adapters_on(Role.LINEAR),
    OnExperts.ATTENTION: adapters_on(Role.LINEAR, named="attn"),
}


@pytest.mark.parametrize("convention", CONVENTIONS, ids=lambda each: each.name)
def test_each_convention_for_experts_passes_and_is_named(convention):
    outcome = judged(
        "recorded_adapters", families=WITH_EXPERTS, lora_parameters=CONVENTIONS[convention]
    )
    assert outcome.status == "passed", outcome.reason
    assert outcome.remarks.ledger.conventions == {("lora_parameters", convention.value)}


@pytest.mark.parametrize("convention", CONVENTIONS, ids=lambda each: each.name)
def test_forgetting_the_layers_is_red_in_each_convention(convention):
    def lora_parameters(config, rank):
        return CONVENTIONS[convention](config | {"num_hidden_layers": 1}, rank)

    model = example_model("qwen3-30b-a3b")
    assert_red(judged("adapters_match_peft", model, lora_parameters=lora_parameters))


def test_two_conventions_for_experts_are_red():
    def lora_parameters(config, rank):
        is_mixtral = config["model_type"] == "mixtral"
        return CONVENTIONS[OnExperts.NONE if is_mixtral else OnExperts.SEPARATE](config, rank)

    assert_red(judged("recorded_adapters", families=WITH_EXPERTS, lora_parameters=lora_parameters))


@pytest.mark.parametrize("law", [PEAKS, STATES])
def test_a_step_with_adapters_on_attention_alone_passes(law):
    def training_memory(config, *, method, batch, seq_len, rank=16):
        step = {"method": method, "batch": batch, "seq_len": seq_len, "rank": rank}
        return impl.training_memory(config, **step, targets="q,k,v,o")

    outcome = judged(law, families=("qwen2_moe",), training_memory=training_memory)
    assert outcome.status == "passed", outcome.reason
    assert (
        Cell(
            "training_memory", "bytes.total" if law == PEAKS else "state_bytes", "rank", "qwen2_moe"
        )
        in outcome.remarks.ledger.compared
    )


@pytest.mark.parametrize(("usable", "status"), [(0.95, "passed"), (0.7, "failed")])
def test_a_calculator_may_keep_a_little_memory_free_and_stop_at_the_limit(usable, status):
    def training_memory(config, *, method, batch, seq_len, gpu=None):
        card = gpu and find_card(gpu)
        overhead = (1 - usable) * card.memory_bytes + 1.5e9 if card else 1.5e9
        step = {"method": method, "batch": batch, "seq_len": seq_len}
        answer = impl.training_memory(config, **step, gpu=gpu, overhead=overhead)
        if card and (limit := config.get("max_position_embeddings")):
            answer["max_seq_len"] = min(answer["max_seq_len"], limit)
        return answer

    model = preset("llama-3.2-1b") | {"max_position_embeddings": 512}
    outcome = judged("the_largest_step_does_fit", model, training_memory=training_memory)
    assert outcome.status == status, outcome.reason
