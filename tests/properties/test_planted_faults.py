"""The tests of the tests: every law fails on a broken subject, and passes on sound ones."""

import re

import pytest

from roofproof.harness.options import CheckOptions
from roofproof.harness.running.loading import load
from roofproof.request import all_laws, read_request
from tests.faults.attention import SOUND_ATTENTION
from tests.faults.calculators import CALCULATOR_FAULTS
from tests.faults.kernels import SOUND_KERNELS
from tests.faults.operators import SOUND_OPERATORS
from tests.faults.serving import LIVE_FAULTS
from tests.faults.sound import NIGHTLY, SOUND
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


def test_no_planted_fault_waits_for_the_night():
    (parameters,) = test_a_planted_fault_is_caught.pytestmark
    assert list(parameters.args[1]) == list(FAULTS)


def test_no_sound_variant_is_forgotten():
    assert SOUND.keys() >= {*SOUND_KERNELS, *SOUND_ATTENTION, *SOUND_TRITON, *SOUND_OPERATORS}
    assert all(SOUND[name].at_risk for name in NIGHTLY)


def assert_passes(sound, laws):
    results = outcomes(sound.kind, sound.make(), laws=laws, **sound.settings)
    got = {each.name: (each.status, each.reason) for each in results}
    assert {name: got[name] for name in laws if got[name][0] != "passed"} == {}


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=pytest.mark.nightly) if name in NIGHTLY else name for name in SOUND],
)
def test_a_sound_kernel_passes(name):
    assert_passes(SOUND[name], SOUND[name].gate_laws())


@pytest.mark.nightly
@pytest.mark.parametrize("name", [name for name, sound in SOUND.items() if sound.at_risk])
def test_a_sound_variant_passes_the_other_laws_too(name):
    sound = SOUND[name]
    assert_passes(sound, [law for law in sound.laws() if law not in sound.at_risk])


@pytest.mark.parametrize("name", ["bf16 queries", "paged attention", "attention in fp32"])
def test_the_safety_laws_skip_a_torch_kernel(name):
    sound = SOUND[name]
    for outcome in outcomes(sound.kind, sound.make(), laws=SAFETY_LAWS, **sound.settings):
        assert (outcome.status, outcome.reason) == ("skipped", "it launches no Triton kernel")


def test_every_law_has_a_sound_subject_outside_the_nightly_job():
    """The built-in subjects meet the laws as pytest collects them, and the others here."""
    in_the_gate = [sound for name, sound in SOUND.items() if name not in NIGHTLY]
    judged = {(name, sound.kind) for sound in in_the_gate for name in sound.gate_laws()}
    for trial in read_request(CheckOptions(device="cpu"), None).trials:
        is_excused = trial.law.name in trial.subject.known_failures
        if not is_excused and not load(trial.subject).why_skipped(trial.law.needs):
            judged.add((trial.law.name, trial.subject.kind))
    laws = all_laws()
    forms = {(name, laws[name].form_for(kind).kind) for name, kind in judged}
    unjudged = [
        form.name
        for law in laws.values()
        for form in law.forms
        if (form.name, form.kind) not in forms and not {"graphs", "vllm"} & set(form.needs)
    ]
    assert not unjudged
