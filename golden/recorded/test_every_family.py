"""Any calculator's training step, on every family at production size and under every option."""

from roofproof.golden.recorded.production import as_recorded, step_examples
from roofproof.harness.declaring.law import law
from roofproof.properties.calculator.steps import assert_peak_of, assert_state_of
from roofproof.properties.strategies.recipes import is_sharded


@law(
    authority="framework",
    oracle="transformers",
    needs="training_memory",
    repeats="the_training_peak_is_the_traced_one",
    pinned=[each for each in step_examples() if not is_sharded(each["recipe"])],
)
def test_recorded_peaks_of_every_family(calculator, config, recipe, row):
    """For every family at production size, and under each option, peak training memory is as near
    to a recorded trace as it must be to a live one."""
    assert_peak_of(calculator, config, recipe, as_recorded(row))


@law(
    authority="framework",
    oracle="transformers",
    needs="training_memory(gpus)",
    repeats="the_sharded_peak_is_the_traced_one",
    pinned=[each for each in step_examples() if is_sharded(each["recipe"])],
)
def test_recorded_sharded_peaks_of_every_family(calculator, config, recipe, row):
    """For every family at production size, and under each sharding, peak training memory is within
    3% of a recorded rank."""
    assert_peak_of(calculator, config, recipe, as_recorded(row))


@law(
    authority="framework",
    oracle="transformers",
    needs="training_memory",
    repeats="the_training_peak_is_the_traced_one",
    pinned=step_examples(),
)
def test_recorded_training_state_of_every_family(calculator, config, recipe, row):
    """For every family at production size, and under each option, a step's adapters are peft's, and
    its weights and `state_bytes` are within 1% of a recorded trace's."""
    assert_state_of(calculator, config, recipe, as_recorded(row))
