"""The attention reference, held against transformers."""

import torch

from roofproof.harness.declaring.law import law
from roofproof.harness.settings import Settings
from roofproof.properties.oracles.eager_attention import eager_attention
from roofproof.properties.strategies.problems import paged, random_contents, with_common_prefix
from roofproof.properties.strategies.ragged import Workload
from roofproof.properties.strategies.regimes import SHORT, workloads_of
from roofproof.spec.attention import reference
from roofproof.spec.attention.bound import relative_error
from roofproof.spec.attention.problem import FORMATS, rounded_to
from roofproof.spec.attention.supports import CACHES, DRAWN_FEATURES, read_supports

FP32_NOISE = 2e-5
EVERYTHING = read_supports(
    {
        "cache": CACHES,
        "head_dims": [64, (48, 32)],
        "page_sizes": [1, 16],
        "features": [each for each in DRAWN_FEATURES if each != "latent"],
    }
)


@law(
    authority="framework",
    workload=workloads_of(*SHORT)(Settings(supports=EVERYTHING)),
    examples=16,
    effort="few examples",
)
def test_the_reference_matches_eager_attention(workload):
    """On ragged batches in pages, the attention reference matches transformers' attention for
    Gemma 2, which has a soft cap, and for gpt-oss, which has sinks."""
    w = Workload(**workload)
    w = w._replace(softcap=0.0) if w.sinks else w
    contents = with_common_prefix(random_contents(w))
    problem = paged(contents, "nan", frees_the_past=True)
    got = reference.attention(problem).out.split(w.q_lens)
    for request, queries, output in zip(
        contents.requests, problem.q.split(w.q_lens), got, strict=True
    ):
        if len(request.keys):
            stored = request._replace(
                q=queries.float(),
                keys=_as_stored(request.keys, w.k_scale, w.cache),
                values=_as_stored(request.values, w.v_scale, w.cache),
            )
            error = relative_error(output, eager_attention(contents, stored))
            assert error <= FP32_NOISE, f"the reference is off by {error:.3g}"


def _as_stored(entries: torch.Tensor, scale: float, cache: str) -> torch.Tensor:
    return rounded_to(entries / scale, FORMATS[cache]).float() * scale
