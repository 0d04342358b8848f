"""How requests, draft tokens and successive calls bear on one another."""

import torch

from roofproof.contracts.fused_step_judging import (
    ATTENTION_REFERENCE,
    assert_close,
    assert_within_bound,
    refill,
    step_for,
)
from roofproof.harness.declaring.law import law
from roofproof.harness.errors import DeviceLostError, ViolationError
from roofproof.properties.kernels import relations
from roofproof.properties.kernels.fused_step.variations import StepVariations
from roofproof.properties.strategies.generator import lay_out
from roofproof.properties.strategies.scenarios import (
    SHORT_EDGES,
    WINDOW_EDGES,
    anything,
    drafts_past_the_window,
    scenarios,
    scenarios_of,
    short_drafts,
)
from roofproof.spec.attention import bound
from roofproof.spec.attention.step import copy_step, shape_of


def any_block(choose, settings):
    """Each draft token takes a call, so there is one request."""
    drawn = anything(choose, settings)
    shape = drawn["shape"] | {
        "q_len": 8 if drawn["shape"]["q_len"] == 1 else drawn["shape"]["q_len"]
    }
    return drawn | {"shape": shape, "lengths": drawn["lengths"][:1]}


@law(
    authority="mathematics",
    scenario=scenarios_of(short_drafts, drafts_past_the_window, then=any_block),
    pinned=SHORT_EDGES[5:],
    examples=2,
    effort="few examples",
)
def test_a_block_equals_its_single_steps(kernel, scenario):
    """A block of draft tokens gives the same output as those tokens decoded one at a time."""
    block = step_for(kernel, scenario)
    shape, alone, singles = shape_of(block), copy_step(block), []
    for draft in range(shape.q_len):
        lengths = [length + draft for length in scenario["lengths"]]
        single = alone | lay_out(shape._replace(q_len=1), lengths, block["page_table"])
        single["config"] = block["config"] | {"q_len": 1}
        single["qkv"] = block["qkv"][:, draft : draft + 1].contiguous()
        singles.append(kernel(single))
    together = kernel(block)
    # A kernel may round its queries one way to decode and another to verify.
    tolerance = bound.output_tolerance(block)
    assert_close(together, torch.cat(singles, 1), tolerance, "against single steps, the block")


@law(
    authority="mathematics",
    scenario=scenarios,
    pinned=SHORT_EDGES[:2],
    examples=4,
    effort="few examples",
)
def test_requests_are_independent(kernel, scenario):
    """A request's output does not depend on the other requests in its batch."""
    relations.assert_requests_are_independent(StepVariations(kernel, scenario))


@law(
    authority="mathematics",
    own_oracle=ATTENTION_REFERENCE,
    scenario=scenarios,
    pinned=SHORT_EDGES[3:4],
    examples=3,
    effort="few examples",
)
def test_no_state_is_kept_between_calls(kernel, scenario):
    """Refilling the same tensors gives the right new output, and restoring them gives the first
    output again."""
    relations.assert_no_state_is_kept(StepVariations(kernel, scenario))


@law(
    authority="mathematics",
    own_oracle=ATTENTION_REFERENCE,
    needs="graphs",
    scenario=scenarios,
    pinned=SHORT_EDGES + WINDOW_EDGES,
    examples=6,
    effort="few examples",
)
def test_a_graph_replays_on_fresh_contents(kernel, scenario):
    """A CUDA graph captured on one step gives the right output for another of the same size."""
    step, fresh = StepVariations(kernel, scenario).two_of_one_size()
    kernel(step)  # it compiles outside the capture
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph):
            output = kernel.unchecked(step)
    except (RuntimeError, ViolationError) as error:
        cause = error.__context__ or error  # ending a broken capture raises too, and says less
        raise DeviceLostError(f"the step cannot be captured: {cause}") from None
    graph.replay()  # the second replay meets whatever the first left in its scratch
    refill(step, fresh)
    graph.replay()
    assert_within_bound(step, output, "replayed on fresh contents, the output")
