"""Attention on the user's own shapes and models."""

from roofproof.contracts.attention import shape_of
from roofproof.contracts.attention_judging import ATTENTION_REFERENCE
from roofproof.contracts.sampled_call import judge_at_full_size
from roofproof.harness.declaring.law import law
from roofproof.harness.errors import DeclinedError, NotApplicableError
from roofproof.harness.sampling.cases import cases
from roofproof.properties.kernels.attention.listed import given_in_full
from roofproof.properties.strategies.ragged import Workload
from roofproof.properties.strategies.regimes import mixed, workloads_of
from roofproof.spec.errors import BadInputError


@law(
    authority="mathematics",
    own_oracle=ATTENTION_REFERENCE,
    needs="shapes",
    effort="few examples",
    shape=cases([""]),
    model=cases([None]),
    workload=workloads_of(mixed),
    examples=0,  # the strategies only say what an example looks like
    for_the_subject=given_in_full,
)
def test_given_shapes_are_within_the_bound(attention, shape, model, workload):
    """The error bound holds on each shape of `--shapes` and each layer of `--model`, at full
    size."""
    try:
        judge_at_full_size(attention, shape_of(shape, Workload(**workload)))
    except (DeclinedError, BadInputError) as error:  # the second is for want of memory
        why = f"on {shape}, {error}" if model else str(error)
        attention.gaps.setdefault(model or shape, why)
        raise NotApplicableError(why) from None
