"""How a law treats a subject."""

import math
import sys
import time
from types import SimpleNamespace

import pytest
from hypothesis import strategies as st

from roofproof import impl
from roofproof.contracts.calculator import CalculatorSubject
from roofproof.golden.data import assert_matches
from roofproof.harness.declaring.law import law
from roofproof.harness.running.verdict import run_law
from roofproof.harness.settings import Settings
from roofproof.request import all_laws

PARAMETERS = all_laws()["parameters_match_transformers"]


def calculator(parameters, **settings):
    return CalculatorSubject("mine", SimpleNamespace(parameters=parameters), Settings(**settings))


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
        (raising(KeyboardInterrupt), "raised KeyboardInterrupt"),
        (lambda config: time.sleep(30), "did not return in 0.5 s"),
        (lambda config: print("hello") or 1, "printed 'hello"),
        (lambda config: config.clear() or 1, "changed the config"),
        *((lambda config, x=x: x, "not a finite number") for x in (None, "7", math.nan, -1, True)),
    ],
)
def test_a_subject_that_misbehaves_fails(parameters, reason):
    outcome = run_law(PARAMETERS, calculator(parameters, timeout=0.5))
    assert (outcome.status, outcome.blame) == ("failed", "subject")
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


def test_a_failure_is_shrunk_and_then_tried_first(tmp_path):
    @law(n=st.integers(0, 10**6))
    def test_small(calculator, n):
        """Numbers are small."""
        assert n < 1234

    subject = CalculatorSubject("mine", settings=Settings(failures_folder=str(tmp_path)))
    first, second = run_law(test_small.law, subject), run_law(test_small.law, subject)
    assert first.counterexample == second.counterexample == {"n": 1234}
    assert first.examples > second.examples == 1


@pytest.mark.parametrize(("bound", "reported"), [(1234, 1234), (10**7, 10**9)])
def test_a_large_pinned_failure_gives_way_to_a_smaller_one(bound, reported):
    @law(n=st.integers(0, 10**6), pinned=[{"n": 10**9}])
    def test_small(calculator, n):
        """Numbers are small."""
        assert n < bound

    assert run_law(test_small.law, CalculatorSubject("mine")).counterexample == {"n": reported}


def test_a_golden_mismatch_names_the_entry_and_both_values():
    with pytest.raises(AssertionError, match=r"serve\[3\].bytes.total is pinned as 7, .* as 8"):
        assert_matches("serve[3]", {"bytes": {"total": 8}}, {"bytes": {"total": 7}})
