"""A split of two KV heads in one warpgroup.

Two heads make a whole cache line, and DRAM gives half lines at well under its full rate. The heads
take turns: while the tensor cores compute one head's scores and weighted sum, the threads compute
the other's softmax.
"""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.ampere import async_copy

from roofproof.impl.attention.hopper import layouts
from roofproof.impl.attention.hopper.chains import (
    Chain,
    absorb,
    empty_chain,
    load_queries,
    query_terms,
    start_scores,
    start_sum,
    store_partial,
    wait_for,
)
from roofproof.impl.attention.hopper.copying import Buffers, Source, copy_tile, load_pages
from roofproof.impl.attention.hopper.layouts import LINE, ROWS, SIZE
from roofproof.impl.attention.softmax import QUERIES_AT
from roofproof.impl.attention.splits import is_at_an_end
from roofproof.impl.attention.tensors import Tensors

_LAUNCH_DEPENDENTS = gl.constexpr("griddepcontrol.launch_dependents; mov.b32 $0, 0;")


@gluon.jit(do_not_specialize=["splits", "table_stride"])
def attend_split(
    tensors: "Tensors",
    splits: gl.tensor,
    table_stride: gl.tensor,
    score_scale: gl.tensor,
    V: gl.constexpr,
    S: gl.constexpr,
    STAGES: gl.constexpr,
) -> None:
    if V.overlaps:
        gl.inline_asm_elementwise(_LAUNCH_DEPENDENTS, "=r", [], gl.int32, False, 1)
    blocks: gl.constexpr = V.kv_heads // 2 * S.row_blocks
    block, request = gl.program_id(0) % blocks, (gl.program_id(0) // blocks).to(gl.int64)
    first_head, first_row = block // S.row_blocks * 2, block % S.row_blocks * SIZE
    length = tensors.seq_lens + request
    cached = gl.load(length)
    words_a, words_b, angle = load_queries(tensors, request, first_head, first_row, V)
    scale = score_scale * gl.load(tensors.k_scale) / QUERIES_AT

    oldest = gl.maximum(cached - (V.window - 1), 0) if V.window else 0
    share = gl.cdiv(cached - oldest, SIZE * splits) * SIZE
    start = oldest + gl.program_id(1) * share
    source = Source(
        tensors.k_cache.to(gl.pointer_type(gl.float8e4nv)) + first_head * SIZE,
        tensors.v_cache.to(gl.pointer_type(gl.float8e4nv)) + first_head * SIZE,
        tensors.page_table + request * table_stride,
        gl.minimum(start + share, cached),
    )
    buffers = Buffers(
        gl.allocate_shared_memory(gl.float8e4nv, [STAGES, SIZE, LINE], layouts.SHARED_KEYS),
        gl.allocate_shared_memory(gl.float8e4nv, [STAGES, SIZE, LINE], layouts.SHARED_VALUES),
        gl.allocate_shared_memory(gl.int32, [STAGES, SIZE], layouts.SHARED_PAGES),
    )
    decoded = gl.allocate_shared_memory(gl.float16, [2, SIZE, LINE], layouts.SHARED_DECODED)
    pages = ()  # type: tuple[gl.tensor, ...]
    for ahead in gl.static_range(STAGES):
        pages += (load_pages(source, start + ahead * SIZE, V),)
    # The second head's sum lags by a tile, so its first is of zero weights and these values.
    decoded.index(1).store(gl.zeros([SIZE, LINE], gl.float16, layouts.DECODING))
    for ahead in gl.static_range(STAGES):
        copy_tile(buffers, ahead, source, start + ahead * SIZE, pages[ahead], V)

    query_a, query_b = query_terms(words_a, angle, V, S), query_terms(words_b, angle, V, S)
    row = first_row + gl.arange(0, SIZE, ROWS)
    draft = gl.minimum(row // V.group, V.q_len - 1)
    a, b = empty_chain(), empty_chain()
    sum_a = a.weighted
    hopper.fence_async_shared()
    async_copy.wait_group(STAGES - 1)
    scores_a = hopper.warpgroup_mma_wait(0, [start_scores(query_a, buffers.k.index(0), 0)])
    scores_a = _masked(scores_a, cached - start, draft, V)
    edges = length, cached, draft
    stage, side = 0, 0
    for first in range(start, source.stop, SIZE):
        scores_b = start_scores(query_b, buffers.k.index(stage), 1)
        sum_b = start_sum(b, decoded.index(1 - side), 1)
        values = buffers.v.index(stage).load(layouts.DECODING)
        later_pages = buffers.pages.index(stage).load(layouts.TOKENS)
        decoded.index(side).store(values.to(gl.float16))
        a = absorb(a, sum_a, scores_a, scale)
        scores_b, sum_b, a = _finish(scores_b, sum_b, b, a, edges, first, V, S)

        hopper.fence_async_shared()
        async_copy.wait_group(STAGES - 2)
        freed, stage = stage, gl.where(stage == STAGES - 1, 0, stage + 1)
        next_scores = start_scores(query_a, buffers.k.index(stage), 0)
        next_sum = start_sum(a, decoded.index(side), 0)
        copy_tile(buffers, freed, source, first + STAGES * SIZE, later_pages, V)
        b = absorb(b, sum_b, scores_b, scale)
        scores_a, sum_a, b = _finish(next_scores, next_sum, a, b, edges, first + SIZE, V, S)
        side = 1 - side
    last_sum, _ = hopper.warpgroup_mma_wait(
        0, [start_sum(b, decoded.index(1 - side), 1), b.weights]
    )
    async_copy.wait_group(0)

    live = row < V.q_len * V.group
    head = ((request * V.q_len + draft) * V.kv_heads + first_head) * V.group + row % V.group
    store_partial(tensors, head * splits + gl.program_id(1), a, sum_a, live)
    store_partial(tensors, (head + V.group) * splits + gl.program_id(1), b, last_sum, live)


@gluon.jit
def _finish(
    pending_scores: "Any",
    pending_sum: "Any",
    chain: "Chain",
    other: "Chain",
    edges: "tuple[gl.tensor, ...]",
    first: gl.tensor,
    V: gl.constexpr,
    S: gl.constexpr,
) -> "tuple[gl.tensor, gl.tensor, Chain]":
    """Waits for a head's products, and masks its scores.

    The wait is inside the branch, since ptxas would otherwise move it before the other softmax.
    """
    length, cached, draft = edges
    if is_at_an_end(cached - first, V, S):
        tokens_left = gl.load(length, volatile=True) - first  # or the two branches would be merged
        scores, weighted, other = wait_for(pending_scores, pending_sum, chain, other)
        scores = _masked(scores, tokens_left, draft, V)
    else:
        scores, weighted, other = wait_for(pending_scores, pending_sum, chain, other)
    return scores, weighted, other


@gluon.jit
def _masked(
    scores: gl.tensor, tokens_left: gl.tensor, draft: gl.tensor, V: gl.constexpr
) -> gl.tensor:
    in_tile = gl.arange(0, SIZE, gl.SliceLayout(0, layouts.SCORES))[None, :]
    attended = in_tile < tokens_left
    if V.window:
        attended = attended & (in_tile > (tokens_left + draft - V.window)[:, None])
    return gl.where(attended, scores, float("-inf"))
