"""Attention on the user's own shapes and models."""

from roofproof.contracts.attention import shape_of
from roofproof.contracts.attention_judging import ATTENTION_REFERENCE, assert_within_bound
from roofproof.contracts.sampled_call import judge_at_full_size
from roofproof.harness.declaring.law import law
from roofproof.harness.errors import DeclinedError, NotApplicableError
from roofproof.harness.sampling.cases import cases
from roofproof.properties.kernels.attention.listed import given_in_full
from roofproof.properties.strategies.problems import random_contents
from roofproof.properties.strategies.published import with_scales
from roofproof.properties.strategies.ragged import Workload
from roofproof.properties.strategies.regimes import mixed, workloads_of
from roofproof.spec.errors import BadInputError

_MOST_WORK_TO_RUN_WHOLE = 40  # some seconds in the interpreter


@law(
    authority="mathematics",
    own_oracle=ATTENTION_REFERENCE,
    needs="shapes",
    repeats="paged_attention_is_within_the_bound",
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
    given = Workload(**workload)
    try:
        if given.is_covered_by(attention.supports) and given.work <= _MOST_WORK_TO_RUN_WHOLE:
            assert_within_bound(attention, random_contents(with_scales(given)))
        else:
            judge_at_full_size(attention, shape_of(shape, given))
    except (DeclinedError, BadInputError) as error:  # the second is for want of memory
        why = f"on {shape}, {error}" if model else str(error)
        attention.gaps.setdefault(model or shape, why)
        raise NotApplicableError(why) from None
