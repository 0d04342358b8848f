"""What an attention step reads and writes."""

import math

import torch

from roofproof.contracts.fused_step import POOLS
from roofproof.contracts.fused_step_judging import (
    ATTENTION_REFERENCE,
    NAN_BYTE,
    RERUN_TOLERANCE,
    add_margins,
    assert_close,
    cached_rows,
    step_for,
    with_pages_moved,
    with_pages_past_int32,
)
from roofproof.harness.declaring.law import law
from roofproof.harness.sampling.cases import ranked
from roofproof.properties.strategies.scenarios import (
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
    copy_step,
    read_rows,
    row_bytes,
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
    pinned=SHORT_EDGES[:2] + SHORT_EDGES[4:] + WINDOW_EDGES[2:],
    examples=6,
    effort="few examples",
)
def test_poison_in_unused_rows_changes_nothing(kernel, scenario):
    """NaN in every unused row of the pool, and around the pool, does not change the output."""
    step = step_for(kernel, scenario)
    poisoned = copy_step(step)
    add_margins(poisoned, fill=NAN_BYTE)
    filled = torch.cat([cached_rows(step, request) for request in range(len(step["seq_lens"]))])
    for name in POOLS:
        row_bytes(poisoned[name]).fill_(NAN_BYTE)[filled] = row_bytes(step[name])[filled]
    clean = kernel(step)
    assert_close(kernel(poisoned), clean, RERUN_TOLERANCE, "with NaN in unused rows, the output")


@law(
    authority="mathematics",
    scenario=scenarios,
    pinned=SHORT_EDGES[4:],
    examples=4,
    effort="few examples",
)
def test_paging_changes_nothing(kernel, scenario):
    """Shuffling the pages within the pool does not change the output or the stored rows."""
    step = step_for(kernel, scenario)
    random = torch.Generator().manual_seed(scenario.get("seed", 0) + 1)
    destinations = torch.randperm(len(step["k_cache"]), generator=random).to(step["qkv"].device)
    moved = with_pages_moved(step, destinations, lambda name: step[name].view(torch.uint8).clone())
    _assert_same_step(kernel, step, moved, "with the pages moved")


@law(
    authority="mathematics",
    scenario=scenarios,
    pinned=SHORT_EDGES[:1],
    examples=3,
    effort="few examples",
)
def test_paging_reaches_past_int32(kernel, scenario):
    """Moving the pages past element 2³¹ of the pool does not change the output or the stored
    rows."""
    step = step_for(kernel, scenario)
    _assert_same_step(kernel, step, with_pages_past_int32(step), "with the pages past 2³¹")


def _assert_same_step(kernel, step, moved, how):
    want = kernel(step)
    assert_close(kernel(moved), want, RERUN_TOLERANCE, f"{how}, the output")
    for name in POOLS:
        got, stored = (row_bytes(each[name])[each["cache_loc"]] for each in (moved, step))
        assert got.equal(stored), f"{how}, the new rows of {name} differ"


@law(
    authority="convention",
    scenario=scenarios,
    pinned=SHORT_EDGES[:1],
    examples=3,
    effort="few examples",
)
def test_inputs_are_untouched(kernel, scenario):
    """The kernel changes nothing in the step except the two pools."""
    step = step_for(kernel, scenario)
    given, before = dict(step), copy_step(step)
    kernel.in_place(step)
    assert step["config"] == before["config"], "the kernel changed the step's config"
    for key, value in given.items():
        assert key in step, f"the kernel removed {key} from the step"
        assert step[key] is value, f"the kernel replaced {key} in the step"
        if isinstance(value, torch.Tensor) and key not in POOLS:
            assert value.equal(before[key]), f"the kernel wrote to {key}"
