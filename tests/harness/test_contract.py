"""A question is declared once, and everything else follows from that declaration."""

import inspect
from types import SimpleNamespace
from typing import Annotated, TypedDict

import pytest

from roofproof import impl
from roofproof.contracts.calculator import CalculatorSubject
from roofproof.exploring.asking import Calculators
from roofproof.exploring.query import Query
from roofproof.exploring.searching import search_case
from roofproof.harness.claims.claim import Claim
from roofproof.harness.declaring.law import law
from roofproof.harness.errors import ViolationError
from roofproof.properties.strategies.edges import PLAIN
from roofproof.spec.questions import SIGNED, Tokens, Usually
from roofproof.spec.schema import QUESTIONS, read_question


@pytest.mark.parametrize(
    ("kind", "need", "hint"),
    [
        ("calculator", "kv_cache_byte", "did you mean kv_cache_bytes"),
        ("calculator", "serving_memory(tpp)", "did you mean tp"),
        ("calculator", "graphs", "spec/questions.py"),
        ("kernel", "graph", "did you mean graphs"),
        ("config", "parameters", "no subject"),
    ],
)
def test_a_law_that_needs_something_unknown_cannot_be_declared(kind, need, hint):
    checks = {
        "calculator": lambda calculator: 0,
        "kernel": lambda kernel: 0,
        "config": lambda config: 0,
    }
    with pytest.raises(LookupError, match=hint):
        law(needs=need)(checks[kind])


def test_a_law_with_an_unknown_authority_cannot_be_declared():
    with pytest.raises(LookupError, match="did you mean mathematics"):
        law(authority="mathematic")(lambda calculator: 0)


@pytest.mark.parametrize("name", sorted(QUESTIONS.keys() & vars(impl).keys()))
def test_the_exact_calculator_has_the_contracts_options_and_defaults(name):
    parameters = inspect.signature(getattr(impl, name)).parameters
    for argument in QUESTIONS[name].arguments:
        assert argument.name in parameters
        assert not argument.is_option or parameters[argument.name].default == argument.default


class Transfer(TypedDict):
    seconds: float
    margin: Annotated[float, SIGNED]
    route: str | None


def transfer(
    self, config, tokens: Tokens, *, link: Annotated[int, Usually(4)], hops: int = 1
) -> Transfer:
    """A question that roofproof does not have."""


@pytest.fixture
def mine(monkeypatch):
    """A calculator that answers the new question, which is declared and nothing more."""
    monkeypatch.setitem(QUESTIONS, "transfer", read_question(transfer))

    def answer(config, tokens, *, link):
        return {"seconds": tokens / link - 1, "margin": -1, "route": None}

    return CalculatorSubject("mine", SimpleNamespace(transfer=answer))


def test_the_harness_takes_a_new_question_from_its_declaration(mine):
    assert mine.lacks("transfer(hops)") == "mine.transfer takes no hops"
    answer = mine.transfer(PLAIN, 1, link=2)
    assert (answer["margin"], answer["route"]) == (-1, None)
    with pytest.raises(ViolationError, match="at least 0"):
        answer["seconds"]


def test_explore_takes_a_new_question_from_its_declaration(mine):
    query = Query(Claim("tokens < 4 or transfer.seconds < 24"), models={"plain": PLAIN})
    found = search_case(Calculators(mine), query, *query.cases)
    assert (found.counterexample["tokens"], found.boundary) == (100, {"tokens": 99})
