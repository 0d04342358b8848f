"""On every seed, a default run meets every family and moves every key that moves the oracle.

`impl` stands in for the oracle here, since it is a thousand times quicker. The laws hold the two
equal on these same configs.
"""

from types import SimpleNamespace

import pytest

from roofproof import impl
from roofproof.harness.errors import NoOracleError
from roofproof.harness.sampling.arguments import ExampleStrategy
from roofproof.harness.sampling.backend import sample
from roofproof.harness.sampling.plan import SamplingPlan
from roofproof.harness.settings import Settings
from roofproof.properties import oracles
from roofproof.properties.strategies import derived
from roofproof.properties.strategies.configs import EVERY_FAMILY
from roofproof.properties.strategies.families import FAMILIES
from roofproof.request import all_laws
from roofproof.spec.errors import BadInputError
from tests.faults.trying import outcomes

SEEDS = range(100, 120)
LAW = all_laws()["cache_matches_transformers"]
SHORTEST_PAST_ANY_WINDOW = 9000


def drawn(family, plan, domains=LAW.domains):
    strategy = ExampleStrategy(domains, Settings(families=(family,)), {})
    return [each.arguments for each in sample(strategy, plan)]


def configs_of(family, plan):
    return [each["config"] for each in drawn(family, plan, {"config": LAW.domains["config"]})]


def covering(family, seed):
    return configs_of(family, SamplingPlan(seed, "every key"))


def answers(config):
    tokens = SHORTEST_PAST_ANY_WINDOW
    return {
        "parameters": impl.parameters(config),
        "cache": impl.kv_cache_bytes(config, tokens),
        "flops": impl.prefill_flops(config, tokens),
    }


def moved(configs, or_invalid=False):
    """Each key and figure such that, in some config, ignoring the key would change the figure."""
    found = set()
    for config in configs:
        right = answers(config)
        for key in config.keys() - {"model_type"}:
            try:
                wrong = answers({k: v for k, v in config.items() if k != key})
            except BadInputError:  # it is then no valid config, which a law would notice too
                wrong = dict.fromkeys(right) if or_invalid else right
            found |= {(key, figure) for figure in right if wrong[figure] != right[figure]}
    return found


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "seeds", [SEEDS[:1], pytest.param(SEEDS[1:], marks=pytest.mark.nightly)], ids=["1", "19 more"]
)
def test_every_key_that_can_move_a_figure_does_on_every_seed(family, seeds):
    can_move = {key for key, _ in moved(configs_of(family, SamplingPlan(examples=100)))}
    assert len(can_move) > 3
    for seed in seeds:
        assert not can_move - {key for key, _ in moved(covering(family, seed), or_invalid=True)}, (
            seed
        )


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_real_sizes_and_lengths_are_met(seed):
    examples = drawn("llama", SamplingPlan(seed, "every key"))
    assert max(impl.parameters(each["config"]) for each in examples) > 2**32
    assert max(impl.kv_cache_bytes(**each) for each in examples) > 2**32
    assert max(each["config"]["num_hidden_layers"] for each in examples) > 64
    assert min(each["tokens"] for each in examples) <= 64


def test_a_default_run_meets_every_family():
    (outcome,) = outcomes("calculator", impl, laws=["weight_bytes_rise_with_bits"], pinned=False)
    assert outcome.families == sorted(EVERY_FAMILY)


@pytest.mark.parametrize("family", ["olmo3", "gptj", "lfm2", "olmoe", "smollm3"])
def test_a_derived_familys_covering_moves_its_sizes(family):
    base, *others = covering(family, 0)
    changed = [config for config in others if config != base]  # transformers refuses some changes
    counts = {oracles.parameters(config) for config in (base, *changed)}
    assert len(counts) > 3
    assert all(len(config) == len(base) + 1 for config in changed)


@pytest.mark.nightly
def test_transformers_classes_give_120_model_types():
    def is_derived(family):
        try:
            return bool(derived.base_config(family))
        except NoOracleError:
            return False

    others = [name for name in derived.model_types() if name not in EVERY_FAMILY]
    assert len(EVERY_FAMILY) + sum(map(is_derived, others)) >= 120


def test_a_length_that_a_derived_family_cannot_take_is_passed_over():
    def kv_cache_bytes(config, tokens):
        layers, hidden = config.get("num_layers", 24), config.get("hidden_size", 2048)
        return 4 * layers * hidden * tokens

    subject = SimpleNamespace(kv_cache_bytes=kv_cache_bytes)
    (outcome,) = outcomes("calculator", subject, laws=[LAW.name], families=("gpt_neo",))
    assert (outcome.status, outcome.families) == ("passed", ["gpt_neo"])


@pytest.mark.parametrize(("error", "status"), [(0, "passed"), (1, "failed")])
def test_a_derived_family_is_judged_only_when_asked_for(error, status):
    class OfGptJ:
        """By hand, and wrong by `error` where n_embd is given."""

        def parameters(self, config):
            if config["model_type"] != "gptj":
                return impl.parameters(config)
            hidden, vocabulary = config.get("n_embd", 4096), config.get("vocab_size", 50400)
            tables = (1 if config.get("tie_word_embeddings") else 2) * vocabulary * hidden
            layers = config["n_layer"] * (12 * hidden**2 + 7 * hidden)
            right = tables + vocabulary + layers + 2 * hidden
            return right + error if "n_embd" in config else right

    law = ["parameters_match_transformers"]
    (outcome,) = outcomes("calculator", OfGptJ(), laws=law, families=("gptj",))
    assert outcome.status == status
    assert "gptj" not in LAW.configs.families(())
