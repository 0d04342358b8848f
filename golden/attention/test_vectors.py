"""The reference and the kernel against five steps that the challenge's reference answered."""

import torch

from roofproof.contracts.fused_step_judging import assert_close
from roofproof.golden.data import FOLDER, document
from roofproof.harness.declaring.law import law
from roofproof.spec.attention import bound, reference
from roofproof.spec.attention.step import read_rows
from roofproof.spec.attention.storage import load_step

VECTORS = [{"vector": row["id"]} for row in document("attention/vectors.json")["vectors"]]


def load_vector(name, device="cpu"):
    step = load_step(FOLDER / "attention" / f"{name}.safetensors", device)
    answers = ("want_keys", "want_values", "want_output", "fp8_query_error")
    return step, {key: step.pop(key) for key in answers}


def stored(step, pinned):
    for pool, key in (("k_cache", "want_keys"), ("v_cache", "want_values")):
        yield key, read_rows(step[pool], step["cache_loc"]), pinned[key].float().flatten(0, 1)


def assert_equal(entry, got, want, tolerance=0.0):
    differs = ~torch.isclose(got, want, rtol=tolerance, atol=tolerance)
    assert not differs.any(), (
        f"{entry}{differs.nonzero()[0].tolist()} is pinned as {want[differs][0]:.7g}, "
        f"but comes out as {got[differs][0]:.7g}"
    )


@law(authority="published", pinned=VECTORS)
def test_golden_attention_reference(vector):
    """The attention reference reproduces the test vectors' stored bytes, outputs and FP8 query
    errors."""
    step, pinned = load_vector(vector)
    reference.store(step)
    for key, got, want in stored(step, pinned):
        assert_equal(f"{vector}: {key}", got, want)
    # Another CPU may add in another order, and so round a few bf16 outputs the other way.
    assert_equal(f"{vector}: want_output", reference.attend(step), pinned["want_output"], 1e-4)
    got, want = torch.tensor([[bound.fp8_query_error(step)], [pinned["fp8_query_error"]]])
    assert_equal(f"{vector}: fp8_query_error", got, want, 1e-4)


@law(authority="published", pinned=VECTORS)
def test_golden_attention_kernel(kernel, vector):
    """The kernel is within the FP8 bounds of the test vectors' stored entries and outputs."""
    step, pinned = load_vector(vector, kernel.settings.device)
    output = kernel(step)
    for key, got, want in stored(step, pinned):
        assert_close(got, want, bound.STORED_TOLERANCE, f"{vector}: against {key}, the cache")
    want, tolerance = pinned["want_output"].bfloat16(), bound.output_tolerance(step)
    assert_close(output, want, tolerance, f"{vector}: against want_output, the output")
