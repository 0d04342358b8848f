"""How a law treats a subject."""

import math
import sys
import time
from types import SimpleNamespace

import pytest
from hypothesis import strategies as st

from roofproof import impl
from roofproof.checking.request import all_laws
from roofproof.checking.subjects import load_subject
from roofproof.golden.data import assert_matches
from roofproof.impl import course
from roofproof.properties.harness.calculator import Calculator
from roofproof.properties.harness.declaration import law
from roofproof.properties.harness.known import KnownFailure, read_known_failures
from roofproof.properties.harness.runner import GivenModel, run_law
from roofproof.properties.harness.settings import Settings
from roofproof.properties.strategies.edges import PLAIN
from roofproof.spec.presets import preset

PARAMETERS = all_laws()["parameters_match_transformers"]


def calculator(parameters, known=None, **settings):
    target = SimpleNamespace(parameters=parameters)
    return Calculator(
        "mine", target, Settings(**settings), {PARAMETERS.name: known} if known else {}
    )


def raising(error):
    def function(config):
        raise error

    return function


@pytest.mark.parametrize(
    ("parameters", "reason"),
    [
        (raising(KeyError("hidden")), "raised KeyError: 'hidden' (test_harness.py, line"),
        (raising(NotImplementedError), "nothing was exercised"),
        (lambda config: sys.exit(0), "tried to exit"),
        (lambda config: time.sleep(30), "did not return in 0.5 s"),
        (lambda config: print("hello") or 1, "printed 'hello"),
        (lambda config: config.clear() or 1, "changed the config"),
        *((lambda config, x=x: x, "not a finite number") for x in (None, "7", math.nan, -1, True)),
    ],
)
def test_a_subject_that_misbehaves_fails(parameters, reason):
    outcome = run_law(PARAMETERS, calculator(parameters, timeout=0.5))
    assert outcome.status == "failed"
    assert reason in outcome.reason


def test_declined_inputs_are_counted():
    def llama_only(config):
        if config["model_type"] != "llama":
            raise NotImplementedError
        return impl.parameters(config)

    outcome = run_law(PARAMETERS, calculator(llama_only))
    assert outcome.status == "passed"
    assert min(outcome.examples, outcome.declined) > 5


@pytest.mark.parametrize(
    ("tolerance", "status"), [(0, "failed"), (0.005, "failed"), (0.02, "passed")]
)
def test_tolerance_admits_an_approximate_calculator(tolerance, status):
    rough = calculator(lambda config: 1.01 * impl.parameters(config), tolerance=tolerance)
    assert run_law(PARAMETERS, rough).status == status


@pytest.mark.parametrize("pinned", [None, {"config": PLAIN}])
def test_a_known_failure_that_passes_is_an_error(pinned):
    known = KnownFailure("a reason", pinned)
    assert run_law(PARAMETERS, calculator(lambda config: 1, known)).status == "known"
    stale = run_law(PARAMETERS, calculator(impl.parameters, known))
    assert stale.status == "failed"
    assert "remove the entry" in stale.reason


def test_a_known_failure_does_not_hide_a_broken_oracle():
    @law(n=st.integers())
    def test_broken(calculator, n):
        """It cannot be judged."""
        raise OSError

    subject = Calculator("mine", known_failures={"broken": KnownFailure("a reason")})
    outcome = run_law(test_broken.law, subject)
    assert outcome.status == "failed"
    assert "could not judge" in outcome.reason


def test_a_failure_is_shrunk_and_then_tried_first(tmp_path):
    @law(n=st.integers(0, 10**6))
    def test_small(calculator, n):
        """Numbers are small."""
        assert n < 1234

    subject = Calculator("mine", settings=Settings(failures_folder=str(tmp_path)))
    first, second = run_law(test_small.law, subject), run_law(test_small.law, subject)
    assert first.counterexample == second.counterexample == {"n": 1234}
    assert first.examples > second.examples == 1


@pytest.mark.parametrize(("bound", "reported"), [(1234, 1234), (10**7, 10**9)])
def test_a_large_pinned_failure_gives_way_to_a_smaller_one(bound, reported):
    @law(n=st.integers(0, 10**6), pinned=[{"n": 10**9}])
    def test_small(calculator, n):
        """Numbers are small."""
        assert n < bound

    assert run_law(test_small.law, Calculator("mine")).counterexample == {"n": reported}


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('[cache_match_transformers]\nreason = "x"', "did you mean cache_matches"),
        ("[cache_matches_transformers]", "reason"),
        ('[cache_matches_transformers]\nreason = "x"\ncounterexample.tokens = 1', "config, tokens"),
        ("[cache", "not TOML"),
    ],
)
def test_a_bad_known_failures_file_is_refused(tmp_path, text, named):
    (tmp_path / "known.toml").write_text(text)
    with pytest.raises(ValueError, match=named):
        read_known_failures(tmp_path / "known.toml", all_laws())


KNOWN_OF_THE_COURSE = load_subject("calculator", "course", Settings()).known_failures


@pytest.mark.parametrize("name", KNOWN_OF_THE_COURSE)
def test_the_courses_known_failures_are_wrong_numbers_where_exact_is_right(name):
    example = KNOWN_OF_THE_COURSE[name].counterexample
    with pytest.raises(AssertionError, match=r"course\.\w+ gives"):
        all_laws()[name].check(Calculator("course", course), **example)
    exact = Calculator("exact", impl)
    if not any(map(exact.lacks, all_laws()[name].needs)):
        all_laws()[name].check(exact, **example)


@pytest.mark.parametrize(
    "name", ["parameters_match_transformers", "cache_matches_transformers", "adapters_match_peft"]
)
def test_the_course_is_right_about_a_plain_llama(name):
    model = GivenModel("llama", preset("llama-3.2-1b") | {"num_hidden_layers": 2})
    assert run_law(all_laws()[name], Calculator("course", course), model).status == "passed"


def test_a_golden_mismatch_names_the_entry_and_both_values():
    with pytest.raises(AssertionError, match=r"serve\[3\].bytes.total is pinned as 7, .* as 8"):
        assert_matches("serve[3]", {"bytes": {"total": 8}}, {"bytes": {"total": 7}})
