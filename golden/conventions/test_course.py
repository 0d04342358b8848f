"""What the course calculator does where the course itself is silent."""

from roofproof.golden.data import assert_matches
from roofproof.harness.declaring.law import law
from roofproof.impl import course
from roofproof.spec.presets import preset


@law(authority="convention", pinned=[{"model": "llama-3.1-8b", "size": 8_030_261_248}])
def test_golden_course_defaults(model, size):
    """The course calculator defaults to an H100, a prompt of 1,000 tokens, one sequence of 8k and
    no extras."""
    config = preset(model)
    assert_matches("prefill_flops", course.prefill_flops(config, 10), 2 * size * 10)
    times = {"ridge": 989e12 / 3350e9, "prefill": {"flops": 2 * size * 1000, "bytes": 2 * size}}
    assert_matches("pass_times", course.pass_times(config), times)
    memory = {"bytes": {"weights": 2 * size, "kv_cache": 2**30}, "chats_that_fit": 57}
    assert_matches("serving_memory", course.serving_memory(config), memory)
    for function in (course.pass_times, course.serving_memory, course.training_memory):
        assert "rules of thumb" in function(config)["notes"][0], "an answer does not say what it is"
    assert_matches("an empty cache", course.kv_cache_bytes(config, 0), 0)


@law(authority="convention", pinned=[{"model": "llama-3.2-1b"}])
def test_golden_course_exact_fit(model):
    """In the course calculator, a workload fits if its total equals the GPU's usable memory."""
    total = course.serving_memory(preset(model))["bytes"]["total"]
    share = (total + 0.5) / (80 * 2**30)
    want = {"fits": True, "cards_needed": 1, "chats_that_fit": 1, "max_context": 8192}
    assert_matches("an exact fit", course.serving_memory(preset(model), utilization=share), want)
