"""Hypothesis draws every generated example, meets every case, and shrinks every failure."""

import json
import zlib
from types import SimpleNamespace

import hypothesis
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from roofproof import impl, testing
from roofproof.contracts.calculator import CalculatorSubject
from roofproof.harness.reporting.report import explain_failure
from roofproof.harness.running.verdict import run_law
from roofproof.harness.sampling.cases import cases, ranked
from roofproof.harness.settings import Settings
from roofproof.properties.strategies.configs import EVERY_FAMILY
from roofproof.properties.strategies.ragged import Workload
from roofproof.request import all_laws
from roofproof.testing import configs, law, lengths
from tests.faults.attention import BOUND, plain
from tests.faults.trying import outcomes

SEEDS = [11, 12, 13]
PLAIN_GIVEN = settings(max_examples=30, derandomize=True, database=None, deadline=None)


def examples_met(seed=0, families=(), **declared):
    """The examples on which a law with these keywords is judged."""
    met = []

    @law(**declared)
    def noting(calculator, **example):
        assert hypothesis.currently_in_test_context()
        met.append(example)

    subject = CalculatorSubject("mine", settings=Settings(seed=seed, families=families))
    outcome = run_law(noting.law, subject)
    assert outcome.status == ("passed" if met else "skipped"), outcome.reason
    return met


def counterexample(holds, seed=0, **declared):
    @law(**declared)
    def failing(calculator, **example):
        assert holds(**example), "it fails"

    outcome = run_law(failing.law, CalculatorSubject("mine", settings=Settings(seed=seed)))
    assert (outcome.status, outcome.blame) == ("failed", "subject"), outcome.reason
    return outcome.counterexample


def half_of(value):
    return zlib.crc32(json.dumps(value, sort_keys=True).encode()) % 2 == 0


def has_an_odd_depth(config):
    """It rejects each family's first config, which has two or four layers."""
    text = config.get("text_config", config)
    depths = [text[key] for key in ("num_hidden_layers", "n_layer", "n_layers") if key in text]
    return not depths or depths[0] % 2 == 1


WRAPPED_CONFIGS = {
    "as it is": configs(),
    "mapped": configs().map(dict),
    "filtered at random": configs().filter(half_of),
    "filtered by a key": configs().filter(has_an_odd_depth),
    "in a tuple": st.tuples(st.booleans(), configs()).map(lambda pair: pair[1]),
    "as one of two": st.one_of(configs(*EVERY_FAMILY[:9]), configs(*EVERY_FAMILY[9:])),
    "from a function": lambda: configs().filter(half_of),
}


@pytest.mark.parametrize("how", WRAPPED_CONFIGS)
def test_every_family_is_met(how):
    met = examples_met(seed=len(how), config=WRAPPED_CONFIGS[how], examples=1)
    assert {each["config"]["model_type"] for each in met} == set(EVERY_FAMILY)


def test_every_family_is_met_behind_assume():
    met = set()

    @law(config=configs(), examples=1)
    def assuming(calculator, config):
        assume(half_of(config))
        met.add(config["model_type"])

    assert run_law(assuming.law, CalculatorSubject("mine")).status == "passed"
    assert met == set(EVERY_FAMILY)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("accepts", [half_of, has_an_odd_depth])
def test_a_filter_loses_no_key(seed, accepts):
    strategy = configs("qwen3").filter(accepts)
    met = [
        each["config"]
        for each in examples_met(seed, config=strategy, effort="every key", examples=0)
    ]
    for flag in ("attention_bias", "use_sliding_window", "tie_word_embeddings"):
        assert {config.get(flag) for config in met} >= {True, False}
    for key in ("head_dim", "vocab_size", "sliding_window", "layer_types"):
        assert {key in config for config in met} == {True, False}


def test_a_filter_that_rejects_whole_families_still_meets_the_rest():
    last = EVERY_FAMILY[11]
    only_one = configs(*EVERY_FAMILY[:12]).filter(lambda config: config["model_type"] == last)
    met = examples_met(config=only_one, examples=10)
    assert {each["config"]["model_type"] for each in met} == {last}
    assert len(met) >= 12


def test_a_filter_that_rejects_everything_verifies_nothing():
    assert not examples_met(n=testing.batches.filter(lambda n: False), examples=1)


@pytest.mark.parametrize("seed", SEEDS)
def test_each_case_is_met_in_as_many_examples_through_a_filter(seed):
    forty_cases = cases(*(range(start, start + 100) for start in range(0, 4000, 100)))
    met = examples_met(seed, n=forty_cases.filter(half_of), examples=40, effort="few examples")
    assert {each["n"] // 100 for each in met} == set(range(40))


def test_hypothesis_own_strategies_are_stratified_too():
    met = examples_met(n=st.sampled_from(range(40)), examples=40, effort="few examples")
    assert {each["n"] for each in met} == set(range(40))


def test_ranked_cases_come_in_order_through_a_filter():
    strategy = ranked(range(900, 1000), range(100), range(500, 600)).filter(half_of)
    met = examples_met(n=strategy, examples=3, effort="few examples")
    assert [each["n"] // 100 for each in met] == [9, 0, 5]


@pytest.mark.parametrize("effort", ["every family", "few examples"])
def test_two_configs_meet_in_every_pairing(effort):
    two = configs("llama", "gpt2")
    met = examples_met(config=two, other=two, effort=effort, examples=30)
    assert len({(each["config"]["model_type"], each["other"]["model_type"]) for each in met}) == 4


def test_two_ranked_choices_meet_in_every_pairing():
    met = examples_met(a=ranked([1], [2], [3]), b=ranked([1], [2], [3]), examples=60)
    assert len({(each["a"], each["b"]) for each in met}) == 9


def test_the_ends_of_a_wide_case_are_met():
    assert {1000, 10**6} <= {
        each["n"] for each in examples_met(n=cases([0], range(1000, 10**6 + 1)), examples=200)
    }


def test_examples_that_are_not_json_are_all_tried_and_never_saved(tmp_path):
    @law(data=st.data())
    def drawing(calculator, data):
        assert data.draw(configs("llama", "qwen2"))["model_type"] != "qwen2", "it is Qwen"

    subject = CalculatorSubject("mine", settings=Settings(failures_folder=str(tmp_path)))
    outcome = run_law(drawing.law, subject)
    assert (outcome.status, outcome.reason, outcome.saved) == ("failed", "it is Qwen", None)


def test_the_counterexample_is_the_input_even_if_the_law_changes_it():
    def holds(config):
        config["num_hidden_layers"] *= 2
        return config["num_hidden_layers"] < 4

    assert counterexample(holds, config=configs("llama"))["config"]["num_hidden_layers"] == 2


def test_families_limit_a_wrapped_strategy():
    met = examples_met(families=("gpt2", "phi"), config=configs().filter(half_of), examples=1)
    assert {each["config"]["model_type"] for each in met} == {"gpt2", "phi"}


def test_a_strategy_that_needs_the_config_can_be_filtered():
    even = lengths.filter(lambda tokens: tokens % 2 == 0)
    met = examples_met(config=configs("llama"), tokens=even, examples=5)
    assert {each["tokens"] % 2 for each in met} == {0}


def test_laws_draw_the_same_configs_and_lengths_and_seeds_do_not():
    def texts(seed, effort, *families):
        met = examples_met(
            seed, config=configs(*families), tokens=lengths, effort=effort, examples=0
        )
        return {json.dumps(each) for each in met if each["config"]["model_type"] == "phi3"}

    every_key = texts(1, "every key", "phi3")
    assert len(texts(1, "every family", "gpt2", "phi3") & every_key) > 3
    assert len(every_key & texts(2, "every key", "phi3")) == 1  # the simplest example


@pytest.mark.parametrize("seed", SEEDS)
def test_a_failure_is_shrunk_to_its_boundary(seed):
    def holds(config, tokens):
        return not (
            config["model_type"] == "gemma2" and config.get("attention_bias") and tokens > 4096
        )

    strategy = configs("llama", "gemma2", "phi").map(dict)
    found = counterexample(holds, seed, config=strategy, tokens=testing.any_lengths)
    assert found["tokens"] == 4097
    assert found["config"]["num_hidden_layers"] == found["config"]["num_attention_heads"] == 1
    assert "tie_word_embeddings" not in found["config"]


def test_the_report_also_gives_the_error_that_was_first_found():
    @law(tokens=cases(range(1, 100), range(10**5, 10**6)), effort="few examples")
    def agrees(calculator, tokens):
        calculator.assert_agrees(min(tokens, 99_999), tokens, "it should be")

    _, smallest, first, *_ = explain_failure(run_law(agrees.law, CalculatorSubject("mine")))
    assert smallest.endswith("it should be 100,000 (-0.001%)")
    assert first.startswith("  before shrinking: ")
    assert "100,000" not in first


def test_a_slow_law_shrinks_to_the_simplest_example_although_it_skips_that_at_first():
    found = counterexample(lambda n: False, n=cases(range(5, 10**6)), effort="few examples")
    assert found == {"n": 5}


def test_a_kernels_failure_is_shrunk_below_its_regime():
    sound = plain()

    def attend(*tensors, **options):
        out, lse = sound(*tensors, **options)
        return (2 * out if tensors[4].max() > 1000 else out), lse

    attend.supports = sound.supports
    (outcome,) = outcomes("attention", attend, laws=[BOUND], shrink=True)
    workload = Workload(**outcome.counterexample["workload"])
    assert (workload.lengths, workload.q_lens, workload.heads) == ([1001], [1], 1)
    assert set(workload.needs()) == {"bf16 cache", "head size 64", "pages of 16"}


@pytest.mark.parametrize(
    "name",
    ["any_lengths", "batches", "bit_widths", "degrees", "gpus", "ranks", "recipes", "scenarios"],
)
def test_a_plain_given_takes_each_strategy(name):
    drawn = set()

    @PLAIN_GIVEN
    @given(getattr(testing, name).map(json.dumps).filter(bool))
    def note(text):
        drawn.add(text)

    note()
    assert len(drawn) >= 3


@settings(PLAIN_GIVEN, max_examples=300)
@given(configs())
def test_any_config_that_a_plain_given_or_shrinking_can_reach_is_valid(config):
    assert impl.parameters(config) > 0
    assert impl.kv_cache_bytes(config, 9) >= 0


@PLAIN_GIVEN
@given(st.data(), configs("llama"))
def test_a_plain_given_takes_the_strategies_that_need_an_argument(data, config):
    degree = data.draw(testing.head_degrees(config))
    assert config["num_attention_heads"] % degree == 0
    assert data.draw(testing.split_lengths(degree)) % degree == 0
    assert data.draw(lengths(config)) >= 1


def test_a_strategy_that_lacks_its_argument_says_so():
    with pytest.raises(InvalidArgument, match="lengths needs config"):
        PLAIN_GIVEN(given(lengths)(lambda tokens: None))()


def test_a_subject_that_fails_only_once_still_fails():
    answers = iter([1, 1, 1, 0])
    subject = CalculatorSubject("mine", SimpleNamespace(parameters=lambda _: next(answers, 1)))

    @law(config=configs("llama"))
    def positive(calculator, config):
        assert calculator.parameters(config) > 0, "it is 0"

    outcome = run_law(positive.law, subject)
    assert (outcome.status, outcome.blame, outcome.reason) == ("failed", "subject", "it is 0")


def test_no_built_in_law_draws_from_hypothesis_own_backend():
    """It mixes in constants from whichever modules are imported, so a seed would not replay."""
    domains = [
        d for law in all_laws().values() for form in law.forms for d in form.domains.values()
    ]
    strategies = [each for each in domains if isinstance(each, st.SearchStrategy)]
    assert {type(each).__name__ for each in strategies} == {"CaseStrategy", "ConfigStrategy"}
