"""A sound split-KV decode kernel in Triton, with three ways to merge. Faults edit its text."""

import torch
import triton
import triton.language as tl

MERGE, SPLITS = "a second launch", 2


@triton.jit
def merge(partials, stats, out, row, size, SPLITS: tl.constexpr, D: tl.constexpr):
    column, split = tl.arange(0, D), row * SPLITS + tl.arange(0, SPLITS)
    lse = tl.load(stats + split)
    share = tl.exp(lse - tl.max(lse))
    parts = tl.load(partials + split[:, None] * D + column)
    merged = tl.sum(share[:, None] * parts, 0) / tl.sum(share)
    tl.store(out + row * size + column, merged, mask=column < size)


@triton.jit
def merge_rows(partials, stats, out, size, SPLITS: tl.constexpr, D: tl.constexpr):
    merge(partials, stats, out, tl.program_id(0).to(tl.int64), size, SPLITS, D)


@triton.jit
def attend_split(
    tensors, scratch, out, sizes, scale, MERGE: tl.constexpr, SPLITS: tl.constexpr, D: tl.constexpr
):
    q, k_cache, v_cache, table, lengths = tensors
    partials, stats, counters = scratch
    heads, kv_heads, size, table_width = sizes
    request, head, split = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.program_id(2)
    row, column = request * heads + head, tl.arange(0, D)
    query = tl.load(q + row * size + column, mask=column < size, other=0.0).to(tl.float32)
    length = tl.load(lengths + request)
    share = tl.cdiv(length, SPLITS * 128) * 128
    end = tl.minimum(length, (split + 1) * share)
    top, total, acc = -1e30, 1e-30, tl.zeros([D], tl.float32)
    for start in range(split * share, end, 128):
        position = start + tl.arange(0, 128)
        live = position < end
        page = tl.load(table + request * table_width + position // 16, mask=live, other=0)
        entry = (page.to(tl.int64) * 16 + position % 16) * kv_heads + head // (heads // kv_heads)
        at, wanted = entry[:, None] * size + column, live[:, None] & (column < size)
        k = tl.load(k_cache + at, mask=wanted, other=0.0).to(tl.float32)
        v = tl.load(v_cache + at, mask=wanted, other=0.0).to(tl.float32)
        scores = tl.where(live, tl.sum(query * k, 1) * scale, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores))
        weights, decay = tl.exp(scores - new_top), tl.exp(top - new_top)
        total = total * decay + tl.sum(weights)
        acc, top = acc * decay + tl.sum(weights[:, None] * v, 0), new_top
    slot = row * SPLITS + split
    tl.store(partials + slot * D + column, acc / total)
    tl.store(stats + slot, top + tl.log(total))
    tl.debug_barrier()
    if MERGE == "a counter":
        arrived = tl.atomic_add(counters + row, 1, sem="acq_rel")
        if arrived == SPLITS - 1:
            merge(partials, stats, out, row, size, SPLITS, D)
            tl.store(counters + row, 0)
    if MERGE == "a lock":
        while tl.atomic_cas(counters + 2 * row, 0, 1, sem="acquire") == 1:
            pass
        arrived = tl.load(counters + 2 * row + 1)
        tl.store(counters + 2 * row + 1, arrived + 1)
        if arrived == SPLITS - 1:
            merge(partials, stats, out, row, size, SPLITS, D)
        tl.atomic_xchg(counters + 2 * row, 0, sem="release")


def attend(q, k_cache, v_cache, page_table, kv_lens, cu_seqlens_q, *, sm_scale):
    batch, heads, size = q.shape
    splits, padded, out = SPLITS, triton.next_power_of_2(size), torch.empty_like(q)
    slots = batch * heads * splits
    workspace = torch.empty(slots * (padded + 1))
    partials, stats = workspace[: slots * padded], workspace[slots * padded :]
    counters = torch.zeros(2 * batch * heads, dtype=torch.int32)
    tensors = (q, k_cache, v_cache, page_table, kv_lens)
    sizes = (heads, k_cache.shape[2], size, page_table.shape[1])
    attend_split[batch, heads, splits](
        tensors, (partials, stats, counters), out, sizes, sm_scale, MERGE, splits, D=padded
    )
    if MERGE == "a second launch":
        merge_rows[(batch * heads,)](partials, stats, out, size, splits, padded)
    return out


attend.supports = {"head_dims": [48, 64], "max_q_len": 1}
