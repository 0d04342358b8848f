"""Split-KV attention. `V` is a plan.Variant, `S` a plan.Split and `M` a plan.Merge.

`attend_split` attends the cached tokens, and `merge_splits` does all the rest. The second starts
while the first still runs, where the GPU has programmatic dependent launch.

With `counters` there is no second launch. Each split then counts itself in, and the last to arrive
merges. No program waits for another, so that cannot deadlock.
"""

import triton
import triton.language as tl

from roofproof.impl.attention.merging import finish_rows
from roofproof.impl.attention.splits import attend_cached
from roofproof.impl.attention.tensors import Scalars, Tensors


@triton.jit(do_not_specialize=["splits", "table_stride", "rope_rows"])
def attend_split(
    tensors: "Tensors",
    splits: tl.tensor,
    table_stride: tl.tensor,
    rope_rows: tl.tensor,
    score_scale: tl.tensor,
    V: tl.constexpr,
    S: tl.constexpr,
    counters: tl.tensor,
    M: tl.constexpr,
) -> None:
    if V.overlaps:
        tl.extra.cuda.gdc_launch_dependents()
    scalars = Scalars(splits, table_stride, rope_rows, score_scale)
    # Heads vary fastest, so that programs which share cache lines run side by side.
    blocks: tl.constexpr = V.kv_heads // S.packed_heads * S.row_blocks
    head_rows: tl.constexpr = S.rows // S.packed_heads
    block, request = tl.program_id(0) % blocks, (tl.program_id(0) // blocks).to(tl.int64)
    first_head, first_row = block // S.row_blocks * S.packed_heads, block % S.row_blocks * head_rows
    attend_cached(tensors, scalars, request, first_head, first_row, tl.program_id(1), V, S)

    if counters is not None:
        counter = counters + tl.program_id(0)
        tl.debug_barrier()  # one thread does the atomic, and must release every thread's stores
        if tl.atomic_add(counter, 1, sem="acq_rel") == splits - 1:
            tl.store(counter, 0)
            turns: tl.constexpr = head_rows // M.rows
            for turn in tl.range(S.packed_heads * turns, num_stages=1):
                kv_head, row = first_head + turn // turns, first_row + turn % turns * M.rows
                finish_rows(tensors, scalars, request, kv_head, row, V, M)


@triton.jit(do_not_specialize=["splits", "table_stride", "rope_rows"])
def merge_splits(
    tensors: "Tensors",
    splits: tl.tensor,
    table_stride: tl.tensor,
    rope_rows: tl.tensor,
    score_scale: tl.tensor,
    V: tl.constexpr,
    M: tl.constexpr,
) -> None:
    scalars = Scalars(splits, table_stride, rope_rows, score_scale)
    blocks: tl.constexpr = (V.q_len * V.group + M.rows - 1) // M.rows
    head, first_row = tl.program_id(0) // blocks, tl.program_id(0) % blocks * M.rows
    request = (head // V.kv_heads).to(tl.int64)
    finish_rows(tensors, scalars, request, head % V.kv_heads, first_row, V, M)
