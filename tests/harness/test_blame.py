"""Who is blamed: the subject, an oracle, the input, or roofproof itself."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import strategies as st
from torch.testing import assert_close

from roofproof import impl
from roofproof.contracts.calculator import CalculatorSubject
from roofproof.harness.declaring.law import law
from roofproof.harness.errors import ViolationError
from roofproof.harness.known.entries import KnownFailure
from roofproof.harness.running.verdict import run_law
from roofproof.properties import oracles
from roofproof.properties.oracles.asking import oracle
from roofproof.properties.strategies.edges import PLAIN
from roofproof.request import all_laws

NUMBERS = st.integers(0, 10**6)
EXCUSED = {"example": [KnownFailure("a reason")]}


def outcome_of(body, known=EXCUSED, n=NUMBERS):
    @law(n=n)
    def test_example(calculator, n):
        """A law under test."""
        return body(calculator, n)

    return run_law(test_example.law, CalculatorSubject("mine", impl), None, known)


def fails_an_assert(calculator, n):
    assert n < 0, "the law's own"


@oracle
def asserting_oracle(*_):
    assert_close(torch.ones(1), torch.zeros(1))


@pytest.mark.parametrize(
    ("body", "blame"),
    [
        (asserting_oracle, "oracle"),
        (lambda *_: oracles.parameters(PLAIN | {"hidden_size": "wide"}), "oracle"),
        (lambda *_: assert_close(torch.ones(1), torch.zeros(1)), "roofproof"),
        (lambda *_: int("seven"), "roofproof"),
        (lambda calculator, _: calculator.parameter(PLAIN), "roofproof"),
        (lambda calculator, _: calculator.lacks("serving_memory(tpp)"), "roofproof"),
        (lambda calculator, _: calculator.serving_memory(PLAIN, tpp=2), "roofproof"),
        (lambda calculator, _: calculator.serving_memory(PLAIN)["fit"], "roofproof"),
    ],
)
def test_a_known_failure_excuses_only_the_subject(body, blame):
    outcome = outcome_of(body)
    assert (outcome.status, outcome.blame) == ("failed", blame)
    assert "could not judge" in outcome.reason


def test_the_laws_own_assert_is_a_violation():
    assert outcome_of(fails_an_assert).status == "known"
    outcome = outcome_of(fails_an_assert, known={})
    assert (outcome.blame, outcome.reason) == ("subject", "the law's own")


def expects_an_error(calculator, n):
    with pytest.raises(KeyError):
        pass


def has_a_bare_assertion(calculator, n):
    assert n < 0


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (expects_an_error, "DID NOT RAISE"),
        (has_a_bare_assertion, "of test_blame.py failed"),
        (lambda calculator, n: n < 0, "the law returned False"),
    ],
)
def test_a_law_may_fail_in_other_ways(body, reason):
    outcome = outcome_of(body, known={})
    assert outcome.blame == "subject"
    assert reason in outcome.reason


def test_a_law_whose_body_would_never_run_cannot_be_declared():
    async def waits(calculator): ...

    def yields(calculator):
        yield

    for function in (waits, yields):
        with pytest.raises(TypeError, match="would never run"):
            law()(function)


def test_an_oracle_that_fails_in_a_strategy_is_blamed():
    outcome = outcome_of(lambda *_: None, n=st.integers().map(asserting_oracle))
    assert (outcome.status, outcome.blame) == ("failed", "oracle")


def test_an_oracle_that_fails_while_shrinking_does_not_replace_the_violation():
    violated = []

    def body(calculator, n):
        if n > 1000:
            violated.append(n)
            raise ViolationError("too large")
        if violated:
            asserting_oracle()

    assert outcome_of(body, known={}).blame == "subject"


@pytest.mark.parametrize(
    ("error", "degrees", "status"),
    [
        (ValueError, range(9, 99), "passed"),
        (KeyError, range(9, 99), "failed"),
        (ValueError, range(2, 99), "failed"),  # some of these divide the model evenly
    ],
)
def test_only_a_refusal_means_that_a_split_cannot_run(error, degrees, status):
    def serving_memory(config, tp=1, **workload):
        if tp in degrees:
            raise error("math domain error")
        return impl.serving_memory(config, tp=tp, **workload)

    subject = CalculatorSubject("mine", SimpleNamespace(serving_memory=serving_memory))
    assert run_law(all_laws()["ranks_share_the_weights"], subject).status == status


@pytest.mark.parametrize("error", [ValueError, AssertionError, NotImplementedError])
def test_a_bug_of_ours_is_not_reported_as_bad_input(cli, monkeypatch, error):
    def broken(config):
        raise error("an accident")

    monkeypatch.setattr("roofproof.commands.model.read_or_build", broken)
    result = cli("model", "qwen3-4b")
    assert result.status == 1
    assert "an accident" in result.err
    assert "a bug in roofproof" in result.err


def test_a_worker_that_dies_between_calls_is_not_the_subjects_fault(command, tmp_path):
    """The subject's file is only a way to plant a crash in the oracle."""
    (tmp_path / "mine.py").write_text(
        "import os\n"
        "from roofproof.impl import parameters\n"
        "from roofproof.properties import oracles\n"
        "oracles.parameters = lambda config: os._exit(1)\n"
    )
    law = ("--law", "parameters_match_transformers")
    (found,) = command("check", "--calculator", "mine.py", *law, "--json").json["laws"]
    assert (found["status"], found["blame"]) == ("failed", "roofproof")
