"""Attention over one split of a request's cached tokens.

The tokens that the first draft attends are cut into tiles, and each split takes an equal run of
those. The last splits may be left with fewer, or with none. Only a tile at either end of the
request needs a mask. No split reads the rows of the new tokens, which the merge writes.
"""

import triton
import triton.language as tl

from roofproof.impl.attention.merging import store_partial
from roofproof.impl.attention.rotation import rotations
from roofproof.impl.attention.softmax import (
    QUERIES_AT,
    absorb,
    empty_softmax,
    query_terms,
    result_of,
    scores_of,
)
from roofproof.impl.attention.tensors import Scalars, Tensors
from roofproof.impl.attention.tiles import load_tile, look_up, prefetch
from roofproof.impl.attention.tokens import load_heads, normalize_and_rotate


@triton.jit
def attend_cached(
    tensors: "Tensors",
    scalars: "Scalars",
    request: tl.tensor,
    first_head: tl.tensor,
    first_row: tl.tensor,
    split: tl.tensor,
    V: tl.constexpr,
    S: tl.constexpr,
) -> None:
    cached = tl.load(tensors.seq_lens + request)
    head_rows: tl.constexpr = S.rows // S.packed_heads
    packed, row = tl.arange(0, S.rows) // head_rows, first_row + tl.arange(0, S.rows) % head_rows
    live = row < V.q_len * V.group
    # Padding rows repeat the last real one, and are never stored.
    row = tl.minimum(row, V.q_len * V.group - 1)
    draft = row // V.group
    token, head = request * V.q_len + draft, (first_head + packed) * V.group + row % V.group
    q = load_heads(tensors.qkv, token, head, V)
    scale = scalars.score_scale * tl.load(tensors.k_scale) / QUERIES_AT
    turn = rotations(tensors, scalars.rope_rows, request, V) if V.rope else ()

    oldest = tl.maximum(cached - (V.window - 1), 0) if V.window else 0
    share = S.tile if S.one_tile else tl.cdiv(cached - oldest, S.tile * scalars.splits) * S.tile
    start = oldest + split * share
    stop = tl.minimum(start + share, cached)
    table = tensors.page_table + request * scalars.table_stride
    keys = tensors.k_cache + first_head * V.head_dim
    values = tensors.v_cache + first_head * V.head_dim

    # A short step is mostly waiting for memory, so it asks for the cache before it does any work.
    if S.one_tile:
        k, v = load_tile(keys, values, look_up(table, start, stop, S.tile, V), V, S)
    elif S.prefetched:
        prefetch(keys, values, look_up(table, start, stop, S.prefetched, V), V, S)
    query = query_terms(normalize_and_rotate(q, draft, turn, V), V, S)
    softmax = empty_softmax(V, S)
    if S.one_tile:
        scores = _masked(scores_of(query, k, V, S), cached - start, draft, V)
        softmax = absorb(softmax, scores, v, scale, V, S)
    else:
        for first in tl.range(start, stop, S.tile):
            k, v = load_tile(keys, values, look_up(table, first, stop, S.tile, V), V, S)
            scores = scores_of(query, k, V, S)
            if is_at_an_end(cached - first, V, S):
                # Loaded again, or the compiler would drop the branch and mask every tile.
                scores = _masked(scores, tl.load(tensors.seq_lens + request) - first, draft, V)
            softmax = absorb(softmax, scores, v, scale, V, S)

    result, lse = result_of(softmax, V, S)
    slot = (token * (V.kv_heads * V.group) + head) * scalars.splits + split
    store_partial(tensors, slot, result, lse, live, V)


@triton.jit
def is_at_an_end(tokens_left: tl.tensor, V: tl.constexpr, S: tl.constexpr) -> tl.tensor:
    """`tokens_left` are the cached ones from the tile's first on."""
    needs_a_mask = tokens_left < S.tile
    if V.window > 0 and V.q_len > 1:
        needs_a_mask |= tokens_left + V.q_len > V.window
    return needs_a_mask


@triton.jit
def _masked(
    scores: tl.tensor, tokens_left: tl.tensor, draft: tl.tensor, V: tl.constexpr
) -> tl.tensor:
    in_tile = tl.arange(0, scores.shape[1])[None, :]
    attended = in_tile < tokens_left
    if V.window > 0 and V.q_len > 1:
        attended = attended & (in_tile > (tokens_left + draft - V.window)[:, None])
    return tl.where(attended, scores, float("-inf"))
