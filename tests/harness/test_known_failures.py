"""What a known failure excuses, and whom."""

from types import SimpleNamespace

import pytest

from roofproof import impl
from roofproof.contracts.calculator import CalculatorSubject
from roofproof.harness.declaring.law import law
from roofproof.harness.errors import DisagreementError
from roofproof.harness.known.entries import KnownFailure, read_known_failures
from roofproof.harness.known.limits import Limit
from roofproof.harness.options import CheckOptions
from roofproof.harness.running.trials import GivenModel
from roofproof.harness.running.verdict import run_law
from roofproof.harness.settings import Settings
from roofproof.harness.workers.runner import run
from roofproof.impl import course
from roofproof.properties.strategies.edges import PLAIN, small
from roofproof.request import all_laws, read_request
from roofproof.spec.errors import BadInputError
from roofproof.spec.presets import preset
from roofproof.subjects import own_known_failures

PARAMETERS = all_laws()["parameters_match_transformers"]
KNOWN_OF_THE_COURSE = read_known_failures(own_known_failures("course"), all_laws())


def outcome_of(parameters, known, model=None):
    subject = CalculatorSubject(
        "mine", SimpleNamespace(parameters=parameters), Settings(shrink=False)
    )
    return run_law(PARAMETERS, subject, model, {PARAMETERS.name: [known]})


def wrong_about(*model_types):
    return lambda config: (
        impl.parameters(config) + (1 if config["model_type"] in model_types else 0)
    )


@pytest.mark.parametrize("pinned", [None, {"config": PLAIN}])
def test_a_known_failure_that_passes_is_an_error(pinned):
    known = KnownFailure("a reason", pinned)
    assert outcome_of(lambda config: 1, known).status == "known"
    stale = outcome_of(impl.parameters, known)
    assert stale.status == "failed"
    assert "remove the entry" in stale.reason


@pytest.mark.parametrize(
    ("wrong", "pinned", "model", "status"),
    [
        (["mistral"], None, None, "known"),
        (["mistral", "qwen3"], None, None, "failed"),
        (["mistral", "qwen3"], {"config": small("mistral")}, None, "failed"),
        ([], None, None, "passed"),
        ([], {"config": small("mistral")}, None, "failed"),  # the entry is stale
        (["mistral", "qwen3"], None, "mistral", "known"),
        (["mistral", "qwen3"], None, "qwen3", "failed"),
    ],
)
def test_outside_its_scope_the_law_is_enforced(wrong, pinned, model, status):
    known = KnownFailure("a reason", pinned, ("mistral",))
    outcome = outcome_of(wrong_about(*wrong), known, model and GivenModel(model, small(model)))
    assert outcome.status == status


def test_a_misspelt_scope_gets_a_warning(tmp_path):
    (tmp_path / "known.toml").write_text(
        f'[{PARAMETERS.name}]\nreason = "x"\nmodel_type = ["mistral"]'
    )
    (known,) = read_known_failures(tmp_path / "known.toml", all_laws())[PARAMETERS.name]
    outcome = outcome_of(wrong_about("llama"), known)
    assert outcome.status == "known"
    assert "did you mean model_types" in known.warnings[0]


@pytest.mark.parametrize(
    ("subject", "status"),
    [("course", "known"), (SimpleNamespace(kv_cache_bytes=course.kv_cache_bytes), "failed")],
    ids=["by name", "someone else's"],
)
def test_a_built_in_calculators_departure_excuses_nobody_else(config_file, subject, status):
    model = config_file(small("mistral", sliding_window=4))
    options = CheckOptions.from_keywords(calculator=subject, laws=CACHE.name, models=model)
    (trial,) = read_request(options, None).trials
    assert run(trial).status == status


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('[cache_match_transformers]\nreason = "x"', "did you mean cache_matches"),
        ("[cache_matches_transformers]", "reason"),
        ('[cache_matches_transformers]\nreason = "x"\ncounterexample.tokens = 1', "config, tokens"),
        ("[cache", "not TOML"),
        *(
            (f'[cache_matches_transformers]\nreason = "x"\n{line}', named)
            for line, named in (
                ('when = "tokens > sliding_windw"', "did you mean sliding_window"),
                ('when = "kv_cache_bytes > 9"', "asks the subject"),
                ('when = "tokens >"', "cannot read"),
                ("when = 7", "must be a claim"),
                ("up_to = 3", 'such as "3%"'),
                ('up_to = "-3%"', "no sign"),
                ('up_to = "inf%"', "must be a percentage"),
                ('up_to = "1e99%"', "would excuse anything"),
                ('up_to = "0%"', "would excuse nothing"),
                ('direction = "low"', "needs an up_to"),
                ('up_to = "3%"\ndirection = "under"', '"low" or "high"'),
                ('up_to = "3%"\nraises = "KeyError"', "an entry of its own"),
                ('also = ["cache_never_shrink"]', "did you mean cache_never_shrinks"),
                ('also = "cache_never_shrinks"', "must be a list"),
                ('also.cache_never_shrinks.upto = "3%"', "did you mean up_to"),
                ('model_types = ["llama"]\nalso = ["kernel_is_tight"]', "draws no config"),
                ('counterexample = { tokens = "seven", config = {} }', "tokens = 'seven'"),
                ("counterexample = { tokens = 0, config = {} }", "tokens = 0"),
            )
        ),
        ('[cache_never_shrinks]\nreason = "x"\nmodel_types = "llama"', "must be a list"),
        ('[cache_never_shrinks]\nreason = "x"\nmodel_types = []', "must be a list"),
        ('[kernel_is_tight]\nreason = "x"\nmodel_types = ["llama"]', "draws no config"),
        (
            '[parameters_match_transformers]\nreason = "x"\nmodel_types = ["llama"]\n'
            'counterexample.config.model_type = "qwen3"',
            "not of one of its model_types",
        ),
    ],
)
def test_a_bad_known_failures_file_is_refused(tmp_path, text, named):
    (tmp_path / "known.toml").write_text(text)
    with pytest.raises(BadInputError, match=named):
        read_known_failures(tmp_path / "known.toml", all_laws())


@pytest.mark.parametrize("name", KNOWN_OF_THE_COURSE)
def test_the_courses_known_failures_are_wrong_numbers_where_exact_is_right(name):
    example = KNOWN_OF_THE_COURSE[name][0].counterexample
    with pytest.raises(DisagreementError, match=r"course\.\w+ gives"):
        all_laws()[name].check(CalculatorSubject("course", course), **example)
    exact = CalculatorSubject("exact", impl)
    if not any(map(exact.lacks, all_laws()[name].needs)):
        all_laws()[name].check(exact, **example)


@pytest.mark.parametrize(
    "name", ["parameters_match_transformers", "cache_matches_transformers", "adapters_match_peft"]
)
def test_the_course_is_right_about_a_plain_llama(name):
    model = GivenModel("llama", preset("llama-3.2-1b") | {"num_hidden_layers": 2})
    assert run_law(all_laws()[name], CalculatorSubject("course", course), model).status == "passed"


CACHE = all_laws()["cache_matches_transformers"]


def reserving_in_full(factor=1):
    def kv_cache_bytes(config, tokens):
        plain = {key: value for key, value in config.items() if key != "layer_types"}
        return factor * impl.kv_cache_bytes(plain | {"sliding_window": None}, tokens)

    return SimpleNamespace(kv_cache_bytes=kv_cache_bytes)


def on_three_families(target, *known):
    settings = Settings(shrink=False, families=("llama", "mistral", "phi3"))
    return run_law(CACHE, CalculatorSubject("mine", target, settings), None, {CACHE.name: known})


@pytest.mark.parametrize(
    "known",
    [
        [KnownFailure("windows", when="tokens > sliding_window")],
        [KnownFailure("windows", model_types=(name,)) for name in ("mistral", "phi3")],
    ],
)
def test_an_entry_for_windows_does_not_excuse_a_cache_ten_times_too_large(known):
    outcome = on_three_families(reserving_in_full(), *known)
    assert outcome.status == "known"
    assert len(outcome.excused) == len(known)
    assert all("transformers holds" in each["first"] for each in outcome.excused)
    assert on_three_families(reserving_in_full(10), *known).status == "failed"


@law(needs="parameters", pinned=[{"config": PLAIN}])
def three_figures(calculator, config):
    """The figures that the calculator brings along agree."""
    for got, want in calculator.target.figures:
        calculator.assert_agrees(got, want, "it should be")


@pytest.mark.parametrize(
    ("figures", "status"),
    [
        ([(99, 100), (102, 100), (5, 5)], "known"),
        ([(99, 100), (102, 100), (50, 100)], "failed"),
        ([(99, 100), (1, 0)], "failed"),
    ],
    ids=["all are small", "a large one comes last", "against 0"],
)
def test_a_limit_holds_for_every_comparison_of_an_example(figures, status):
    target = SimpleNamespace(parameters=impl.parameters, figures=figures)
    known = {"three_figures": [KnownFailure("small", limit=Limit(up_to=0.03))]}
    outcome = run_law(three_figures.law, CalculatorSubject("mine", target), None, known)
    assert (outcome.status, "past the limit" in outcome.reason) == (status, status == "failed")


def test_further_laws_share_an_entrys_scope_and_may_have_limits_of_their_own(tmp_path):
    (tmp_path / "known.toml").write_text(
        f'[{CACHE.name}]\nreason = "x"\nmodel_types = ["phi3"]\nup_to = "50%"\n'
        f'also.{PARAMETERS.name} = {{ up_to = "3%" }}'
    )
    (known,) = read_known_failures(tmp_path / "known.toml", all_laws())[PARAMETERS.name]
    assert (known.scope, known.limit) == ("phi3", Limit(up_to=0.03))


def test_an_excused_law_goes_on_past_its_first_failure():
    outcome = on_three_families(reserving_in_full(), KnownFailure("windows"))
    assert min(outcome.held, outcome.excused[0]["examples"]) > 5


@pytest.mark.parametrize(
    ("when", "covered"),
    [
        ("sliding_window == 4096", True),  # transformers' default
        ("given('sliding_window')", False),
        ("null('head_dim') and head_dim == 4", True),
        ("kv_lora_rank * 2 > 0 or tokens == 9", True),
        ("kv_lora_rank < 1", False),
        ("method == 'full' and model_type == 'mistral'", True),
    ],
)
def test_a_scope_reads_the_arguments_and_the_config(when, covered):
    example = {
        "config": small("mistral", head_dim=None),
        "recipe": {"method": "full", "seq_len": 9},
    }
    assert KnownFailure("a reason", when=when).covers(example) == covered


def test_a_stored_counterexample_with_no_config_takes_the_one_that_its_law_had(tmp_path):
    name = "utilization_is_a_share_of_the_card"
    (tmp_path / "known.toml").write_text(
        f'[{name}]\nreason = "x"\ncounterexample = {{ gpu = "l40s", percent = 70 }}'
    )
    (known,) = read_known_failures(tmp_path / "known.toml", all_laws())[name]
    assert known.counterexample == all_laws()[name].pinned[0] | {"gpu": "l40s", "percent": 70}


def test_a_scope_that_cannot_be_evaluated_is_bad_input():
    with pytest.raises(BadInputError, match="model_type > 3"):
        on_three_families(reserving_in_full(), KnownFailure("x", when="model_type > 3"))
