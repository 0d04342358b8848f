"""The suite's own references, held against independent ones."""

from roofproof.contracts.fused_step_judging import assert_close, make_scenario
from roofproof.harness.declaring.law import law
from roofproof.harness.settings import Settings
from roofproof.properties.oracles.muse_spark import muse_spark_step
from roofproof.properties.strategies.scenarios import (
    FAR_POSITIONS,
    SHORT_EDGES,
    WINDOW_EDGES,
    scenarios,
)
from roofproof.spec.attention import reference
from roofproof.spec.attention.step import shape_of

FP32_NOISE = 2e-5


@law(
    authority="framework",
    scenario=scenarios(Settings(any_shape=True)),
    pinned=SHORT_EDGES + WINDOW_EDGES + FAR_POSITIONS,
    examples=10,
    effort="few examples",
)
def test_the_reference_matches_transformers(scenario):
    """With fp32 queries, the attention reference matches transformers' MuseSparkTextAttention."""
    step = make_scenario(scenario)
    reference.store(step)
    output = reference.attend(step, reference.exact_queries)
    keys = (reference.new_entries(step)[0] * step["k_scale"]).split(shape_of(step).q_len)
    for request in range(len(output)):
        want_output, want_keys = muse_spark_step(step, request)
        assert_close(keys[request], want_keys, FP32_NOISE, "the reference's new key")
        assert_close(output[request], want_output, FP32_NOISE, "the reference's output")
