"""The tests of the tests: every law fails on a broken subject, and passes on sound ones."""

import re

import pytest

from roofproof.request import all_laws
from tests.faults.attention import SOUND_ATTENTION
from tests.faults.calculators import CALCULATOR_FAULTS
from tests.faults.kernels import SOUND_KERNELS, plain
from tests.faults.serving import LIVE_FAULTS
from tests.faults.trying import FAULTS, attack, outcomes
from tests.faults.unsafe import SAFETY_LAWS, SOUND_TRITON


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(name):
    outcome = attack(FAULTS[name])
    assert (outcome.status, outcome.blame) == ("failed", "subject")
    assert outcome.counterexample
    # A mistake in planting it would fail the law too, and prove nothing.
    assert (" raised " in outcome.reason) == name.endswith(("crashes", "refused")), outcome.reason
    if outcome.name in SAFETY_LAWS:
        assert re.match(r"\w+\.py:\d+: ", outcome.reason)


def test_every_law_has_a_fault_to_catch():
    laws = all_laws()
    forms = [form for law in laws.values() for form in law.forms]
    on_a_cpu = {
        (form.name, form.kind) for form in forms if form.kind and "graphs" not in form.needs
    }
    faults = (FAULTS | LIVE_FAULTS).values()
    assert {(f.law, laws[f.law].form_for(f.kind).kind) for f in faults} == on_a_cpu


@pytest.mark.parametrize("name", CALCULATOR_FAULTS)
def test_the_search_catches_it_without_the_pins(name):
    assert attack(FAULTS[name], pinned=False).blame == "subject"


def failures(results):
    return {outcome.name: outcome.reason for outcome in results if outcome.status == "failed"}


@pytest.mark.parametrize("name", SOUND_KERNELS)
def test_a_sound_kernel_passes(name):
    tight = "queries" in name and "FP8" not in name
    assert not failures(outcomes("kernel", SOUND_KERNELS[name](), any_shape=True, tight=tight))


@pytest.mark.parametrize("name", SOUND_ATTENTION)
def test_sound_attention_passes(name):
    assert not failures(outcomes("attention", SOUND_ATTENTION[name]()))


@pytest.mark.parametrize("name", SOUND_TRITON)
def test_a_safe_triton_kernel_passes(name):
    laws = [*SAFETY_LAWS, "needle_returns_its_value"]
    results = outcomes("attention", SOUND_TRITON[name](), laws=laws)
    assert {each.name: each.reason or each.status for each in results} == dict.fromkeys(
        laws, "passed"
    )


def test_a_sound_paged_kernel_passes():
    kernel = plain(function="attention")
    assert not failures(outcomes("paged_kernel", kernel, any_shape=True, tight=True))
