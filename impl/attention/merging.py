"""Merges the splits of a request. `V` is a plan.Variant.

A long request's keys are split over several programs. Each computes attention over its own keys,
and the `lse`: the base-2 log of their total softmax weight. Such results merge exactly, as their
mean weighted by 2**lse, so they can be merged in groups: a tree with `fan_in` children per node. A
program stores its result in its slot, and then atomically increments its parent's counter. If it
is not the last of its siblings to do so, it exits. The last one resets the counter, merges all
their slots, and repeats this one level up. No program ever waits, so the merge cannot deadlock
and needs no second launch. Slots are merged in order, so the result does not depend on who is last.

A slot holds each row's result in fp16, and its lse. `scratch` is those two buffers, the number of
rows in one slot, and this program's own rows.
"""

import triton
import triton.language as tl

Scratch = tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]
# A result is a mean of E4M3 values, so at most 448. Scaling it up keeps small ones normal in fp16.
_STORED_AT = tl.constexpr(128.0)


@triton.jit
def store_partial(
    scratch: "Scratch",
    slot: tl.tensor,
    result: tl.tensor,
    lse: tl.tensor,
    live: tl.tensor,
    V: tl.constexpr,
) -> None:
    partials, lses, all_rows, row = scratch
    at, scaled = slot * all_rows + row, (result * _STORED_AT).to(tl.float16)
    tl.store(partials + at[:, None] * V.head_dim + tl.arange(0, V.head_dim), scaled, live[:, None])
    tl.store(lses + at, lse, live)


@triton.jit
def combine(
    scratch: "Scratch", first: tl.tensor, count: tl.tensor, AT_ONCE: tl.constexpr, V: tl.constexpr
) -> "tuple[tl.tensor, tl.tensor]":
    """The result and lse of `count` slots together. The loads bypass L1, which may be stale."""
    partials, lses, all_rows, row = scratch
    rows: tl.constexpr = row.shape[0]
    top = tl.full([rows], float("-inf"), tl.float32)
    total = tl.zeros([rows], tl.float32)
    weighted = tl.zeros([rows, V.head_dim], tl.float32)
    for start in tl.range(0, count, AT_ONCE, num_stages=1):
        slot = start + tl.arange(0, AT_ONCE)[:, None]
        # Loaded flat, so that a thread holds all the slots of its rows in any Triton.
        at = tl.ravel((first + slot) * all_rows + row)
        exists = tl.ravel(tl.broadcast_to(slot < count, [AT_ONCE, rows]))
        lse = tl.load(lses + at, exists, float("-inf"), cache_modifier=".cg")
        at_values = at[:, None] * V.head_dim + tl.arange(0, V.head_dim)
        results = tl.load(partials + at_values, exists[:, None], 0.0, cache_modifier=".cg")
        lse = tl.reshape(lse, [AT_ONCE, rows])
        results = tl.reshape(results, [AT_ONCE, rows, V.head_dim])
        new_top = tl.maximum(top, tl.max(lse, 0))
        decay, share = tl.exp2(top - new_top), tl.exp2(lse - new_top)
        weighted = weighted * decay[:, None] + tl.sum(share[:, :, None] * results.to(tl.float32), 0)
        top, total = new_top, total * decay + tl.sum(share, 0)
    return weighted * (1 / (_STORED_AT * total))[:, None], top + tl.log2(total)


@triton.jit
def merge_if_last(
    scratch: "Scratch",
    counters: tl.tensor,
    split: tl.tensor,
    splits: tl.tensor,
    fan_in: tl.tensor,
    result: tl.tensor,
    lse: tl.tensor,
    live: tl.tensor,
    V: tl.constexpr,
) -> "tuple[tl.tensor, tl.tensor]":
    """Climbs a tree in which the last of each `fan_in` splits to arrive merges them, so nobody
    waits. One program reaches the top with the whole result. Every counter is left at zero."""
    level, count, index, is_last = 0, splits, split, split >= 0
    while is_last & (count > 1):
        store_partial(scratch, level + index, result, lse, live, V)
        parent = index // fan_in
        siblings = tl.minimum(fan_in, count - parent * fan_in)
        counter = counters + (level + count - splits + parent)
        tl.debug_barrier()  # one thread does the atomic, and must release every thread's stores
        is_last = tl.atomic_add(counter, 1, sem="acq_rel") == siblings - 1
        if is_last:
            tl.store(counter, 0)
            result, lse = combine(scratch, level + parent * fan_in, siblings, V.merged_at_once, V)
        level, count, index = level + count, tl.cdiv(count, fan_in), parent
    return result, is_last
