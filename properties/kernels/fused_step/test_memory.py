"""What an attention step reads and writes."""

import math

from roofproof.contracts.fused_step_judging import (
    ATTENTION_REFERENCE,
    POOLS,
    add_margins,
    step_for,
)
from roofproof.harness.declaring.law import law
from roofproof.harness.sampling.cases import ranked
from roofproof.properties.kernels import relations
from roofproof.properties.kernels.fused_step.variations import StepVariations
from roofproof.properties.strategies.scenarios import (
    PRODUCTION_ROOM,
    SHORT,
    SHORT_EDGES,
    WINDOW_EDGES,
    far_positions,
    scenarios,
    scenarios_of,
)
from roofproof.spec.attention import reference
from roofproof.spec.attention.step import (
    E4M3_MAX,
    read_rows,
    shape_of,
    to_e4m3,
)


@law(
    authority="mathematics",
    own_oracle=ATTENTION_REFERENCE,
    scenario=scenarios_of(*SHORT, far_positions, *SHORT),
    gain=ranked([1.0], [2**-7], [2**9]),
    pinned=[
        SHORT_EDGES[n] | {"gain": gain} for n, gain in ((0, 1.0), (3, 2**-7), (5, 2**9), (1, 1.0))
    ],
    examples=8,
    effort="few examples",
)
def test_frame_holds_only_the_new_rows(kernel, scenario, gain):
    """The new rows hold the nearest E4M3 values, saturating, and no other byte of the pool changes.

    `gain` takes the entries down among the subnormals, or up past 448.
    """
    step = step_for(kernel, scenario)
    step["k_scale"] /= gain
    step["v_scale"] /= gain
    wholes = add_margins(step, fill=0x55)
    before = [whole.clone() for whole in wholes]
    exact = reference.new_entries(step)
    kernel(step)

    page_size = shape_of(step).page_size
    slacks = (_key_slack(step, exact[0]), _value_slack(step, exact[1]))
    for name, whole, old, want, slack in zip(POOLS, wholes, before, exact, slacks, strict=True):
        changed = (whole != old).flatten(0, 1).flatten(1).any(1)
        changed[step["cache_loc"] + page_size] = False
        assert not changed.any(), (
            f"row {int(changed.nonzero()[0]) - page_size} of {name} changed, and is no new token's"
        )
        got = read_rows(step[name], step["cache_loc"])
        nearest = (to_e4m3(want - slack).float() <= got) & (got <= to_e4m3(want + slack).float())
        assert nearest.all(), (
            f"{name} holds {got[~nearest][0]:g} for {want[~nearest][0]:.6g}; the nearest E4M3 "
            f"value, within ±{E4M3_MAX:g}, is {to_e4m3(want).float()[~nearest][0]:g}"
        )


def _key_slack(step, keys):
    """A key may pass through bf16, and its angle may be a few fp32 steps from the reference's."""
    pair_norms = keys.unflatten(-1, (-1, 2)).norm(dim=-1)
    angles = reference.rope_angles(step)[:, None] if shape_of(step).rope_theta else 0
    return (pair_norms * (2**-7 + angles * 2**-21)).repeat_interleave(2, -1)


def _value_slack(step, values):
    """Dividing by a power of two is exact, so there even the ties must go the right way."""
    exact_division = math.frexp(float(step["v_scale"]))[0] == 0.5
    return 0 if exact_division else values.abs() * 2**-7


@law(
    authority="mathematics",
    scenario=scenarios,
    pinned=SHORT_EDGES[:2] + SHORT_EDGES[4:] + WINDOW_EDGES[2:] + PRODUCTION_ROOM,
    examples=6,
    effort="few examples",
)
def test_poison_in_unused_rows_changes_nothing(kernel, scenario):
    """NaN in every unused row of the pool, and around the pool, does not change the output."""
    relations.assert_poison_changes_nothing(StepVariations(kernel, scenario))


@law(
    authority="mathematics",
    scenario=scenarios,
    pinned=SHORT_EDGES[4:],
    examples=4,
    effort="few examples",
)
def test_paging_changes_nothing(kernel, scenario):
    """Shuffling the pages within the pool does not change the output or the stored rows."""
    relations.assert_paging_changes_nothing(StepVariations(kernel, scenario))


@law(
    authority="mathematics",
    scenario=scenarios,
    pinned=SHORT_EDGES[:1],
    examples=3,
    effort="few examples",
)
def test_paging_reaches_past_int32(kernel, scenario):
    """Moving the pages past element 2³² of the pool (2³¹ on a GPU) does not change the output or
    the stored rows."""
    relations.assert_paging_reaches_past_int32(StepVariations(kernel, scenario))


@law(
    authority="convention",
    scenario=scenarios,
    pinned=SHORT_EDGES[:1],
    examples=3,
    effort="few examples",
)
def test_inputs_are_untouched(kernel, scenario):
    """The kernel changes nothing in the step except the two pools."""
    relations.assert_inputs_are_untouched(StepVariations(kernel, scenario))
