"""Faults in operators. Each is an edit of a sound one, which is its twin."""

import functools

from tests.faults import Fault, edited

VALUES, EXTREME = "results_match_the_reference", "large_and_tiny_values_match_the_reference"
BOUNDS, SCRATCH = "accesses_stay_in_bounds", "scratch_is_written_before_it_is_read"
RACES, RETURNED = "programs_do_not_race", "every_returned_element_is_written"
ARGUMENTS, OFFSETS = "only_declared_arguments_change", "offsets_do_not_wrap"
GRIDS, COMPILES = "grids_stay_within_their_limits", "launches_compile_and_fit"
POISON, STATE = "nan_and_infinity_spoil_no_address", "a_call_leaves_no_state_behind"
STRIDES = "strides_change_nothing"


def operator(name, *edits):
    return edited(f"triton_{name}.py", *edits).op


def fault(law, name, *edits):
    return Fault("op", law, functools.partial(operator, name, *edits))


SOUND_OPERATORS = {
    f"operator: {name}": functools.partial(operator, name)
    for name in ("norm", "loss", "cache", "router", "linear")
}

_IN_ITS_DTYPE = "other=0).to(tl.float32)\n    scale = tl.rsqrt"
_FAULTS = {
    "a mean over the block": fault(VALUES, "norm", "values) / cols", "values) / BLOCK"),
    "a block of at most 4,096": fault(
        VALUES, "norm", "EPSILON, BLOCK=block", "EPSILON, BLOCK=min(block, 4096)"
    ),
    "a gradient that lacks a term": fault(VALUES, "norm", " - normed * along", ""),
    "a gradient summed in its own dtype": fault(
        VALUES,
        "norm",
        "total += upstream * normed",
        "total = (total + upstream * normed).to(x.dtype.element_ty).to(tl.float32)",
    ),
    "a scale saved in bf16": fault(
        VALUES, "norm", "scales + row, scale)", "scales + row, scale.to(tl.bfloat16))"
    ),
    "an upstream gradient left out": fault(
        VALUES, "loss", " * tl.load(upstream + row * stride)", ""
    ),
    "a sum that is not rescaled": fault(VALUES, "loss", " * tl.exp(top - new_top)", ""),
    "ignored labels with a gradient": fault(
        VALUES, "loss", "tl.where(label >= 0, slope", "tl.where(label >= -1, slope"
    ),
    "slot 0 taken for padding": fault(VALUES, "cache", "slot < 0", "slot <= 0"),
    "codes that are rounded down": fault(VALUES, "cache", "key / scale + 0.5", "key / scale"),
    "an expert that is chosen twice": fault(VALUES, "router", "!= best", "!= best + 1"),
    "a token that does not see itself": fault(VALUES, "linear", "] >= row", "] > row"),
    "a mask that suits one autotune config": fault(
        VALUES, "linear", "] >= row,", "] % 16 >= row % 16,"
    ),
    "squares in the input's dtype": fault(
        EXTREME, "norm", _IN_ITS_DTYPE, "other=0)\n    scale = tl.rsqrt"
    ),
    "an epsilon outside the root": fault(
        EXTREME,
        "norm",
        "tl.rsqrt(tl.sum(values * values) / cols + epsilon)",
        "1 / (tl.sqrt(tl.sum(values * values) / cols) + epsilon)",
    ),
    "a softmax with no maximum": fault(
        EXTREME, "loss", "tl.maximum(top, tl.max(block))", "tl.maximum(top, 0.0)"
    ),
    "a maximum that starts at 0": fault(EXTREME, "loss", '= -float("inf"), 0.0', "= 0.0, 0.0"),
    "no epsilon": fault(EXTREME, "norm", " + epsilon)", ")"),
    "masked lanes in a maximum": fault(
        EXTREME,
        "router",
        'tl.max(tl.where(free, scores, -float("inf")))',
        'tl.max(tl.where(free | (expert >= experts), scores, -float("inf")))',
    ),
    "a load with no mask": fault(BOUNDS, "norm", "column, mask=live)\n", "column)\n"),
    "an expanded gradient read as dense": fault(BOUNDS, "norm", "dy.contiguous()", "dy"),
    "a mask that is one too long": fault(
        BOUNDS, "loss", "slope, column < classes", "slope, column <= classes"
    ),
    "padding that is written": fault(BOUNDS, "cache", "slot < 0", "slot < -1"),
    "a buffer for 65,536 rows": fault(
        BOUNDS, "norm", "x.new_empty(rows, dtype", "x.new_empty(min(rows, 2**16), dtype"
    ),
    "counts that start from garbage": fault(SCRATCH, "router", "new_zeros", "new_empty"),
    "a count with no atomic": fault(
        RACES,
        "router",
        "tl.atomic_add(counts + best, 1)",
        "tl.store(counts + best, tl.load(counts + best) + 1)",
    ),
    "partial sums in one row": fault(RACES, "norm", "partials + group * cols", "partials"),
    "groups with no rows": fault(RETURNED, "norm", "[(GROUPS,)]", "[(min(GROUPS, rows),)]"),
    "a grid that is rounded down": fault(
        RETURNED, "loss", "triton.cdiv(classes, 2048)", "max(1, classes // 2048)"
    ),
    "a gradient written over the logits": fault(
        ARGUMENTS, "loss", "torch.empty_like(logits)", "logits.detach()"
    ),
    "a row's offset in 32 bits": fault(
        OFFSETS, "norm", "tl.program_id(0).to(tl.int64)", "tl.program_id(0)"
    ),
    "a backward pass in 32 bits": fault(OFFSETS, "norm", "tl.cast(index, tl.int64)", "index"),
    "a slot in 32 bits": fault(OFFSETS, "cache", "token).to(tl.int64)", "token)"),
    "a cast after the product": fault(
        OFFSETS,
        "cache",
        "token).to(tl.int64)",
        "token)",
        "slot * width",
        "(slot * width).to(tl.int64)",
    ),
    "heads on the second axis": fault(
        GRIDS, "linear", "program_id(0)", "program_id(1)", "[(heads,)]", "[(1, heads)]"
    ),
    "a cast of an argument of 1": fault(
        COMPILES, "norm", "(y + row * cols", "(y + row * cols.to(tl.int64)"
    ),
    "a loop's variable that changes type": fault(
        COMPILES, "norm", "tl.zeros([BLOCK], tl.float32)", "tl.zeros([BLOCK], tl.float16)"
    ),
    "tiles too large for shared memory": fault(
        COMPILES,
        "linear",
        '{"CHUNK": chunk}) for chunk in (16, 32)',
        '{"CHUNK": 64}, num_stages=chunk) for chunk in (24, 32)',
    ),
    "NaN that chooses no expert": fault(
        POISON, "router", 'tl.where(scores == scores, scores, -float("inf"))', "scores"
    ),
    "-inf that returns a lane past the experts": fault(
        POISON,
        "router",
        "best = tl.min(tl.where(free & (scores == top), expert, BLOCK))",
        'best = tl.max(tl.where(tl.where(free, scores, -float("inf")) == top, expert, 0))',
        "counts + best, 1",
        "counts + best, 1, best < experts",
    ),
    "counts that are kept between calls": fault(
        STATE,
        "router",
        "logits.new_zeros(experts, dtype=torch.int32)",
        "vars(op).setdefault(experts, logits.new_zeros(experts, dtype=torch.int32))",
    ),
    "scales saved outside the context": fault(
        STATE,
        "norm",
        "        return y\n",
        "        kept['scales'] = scales\n        return y\n",
        "x, weight, scales = ctx.saved_tensors",
        "x, weight, scales = *ctx.saved_tensors[:2], kept['scales']",
    ),
    "a weight cached by its address": fault(
        STATE,
        "norm",
        "        forward[(rows,)](x, weight,",
        "        _, gain = kept.setdefault(weight.data_ptr(), (weight, weight.float().clone()))\n"
        "        forward[(rows,)](x, gain,",
    ),
    "a stride that is ignored": fault(
        STRIDES, "norm", "x.stride(0), cols, EPSILON", "cols, cols, EPSILON"
    ),
    "an input's stride used for the output": fault(
        STRIDES, "norm", "dx + row * cols", "dx + row * stride"
    ),
}
OPERATOR_FAULTS = {f"operator: {name}": each for name, each in _FAULTS.items()}
