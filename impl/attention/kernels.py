"""Split-KV attention. `V` is a plan.Variant.

A program serves some rows of one request over one split of its cached tokens. Whole tiles that
every row attends need no mask and are shared among the splits. The first split also takes the two
edges: the oldest few tokens, and the new ones. It attends those from registers as it stores them,
so no program ever reads what another writes.
"""

import triton
import triton.language as tl

from roofproof.impl.attention.numbers import decode_e4m3
from roofproof.impl.attention.tokens import (
    load_heads,
    normalize_and_rotate,
    store_entries,
    store_output,
)

# A running softmax: each row's top score, its total weight, and its even and odd weighted values.
# Triton would try to compile the type, so annotations quote it.
Softmax = tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]


@triton.jit(do_not_specialize=["splits", "table_stride"])
def attend_split(
    qkv: tl.tensor,
    positions: tl.tensor,
    frequencies: tl.tensor,
    k_cache: tl.tensor,
    v_cache: tl.tensor,
    k_scale: tl.tensor,
    v_scale: tl.tensor,
    page_table: tl.tensor,
    seq_lens: tl.tensor,
    cache_loc: tl.tensor,
    partials: tl.tensor,
    statistics: tl.tensor,
    output: tl.tensor,
    table_stride: tl.tensor,
    splits: tl.tensor,
    score_scale: tl.tensor,
    V: tl.constexpr,
) -> None:
    # Heads vary fastest, so that programs which share cache lines run side by side.
    blocks: tl.constexpr = V.kv_heads // V.packed_heads * V.row_blocks
    block, split = tl.program_id(0) % blocks, tl.program_id(0) // blocks % splits
    request = (tl.program_id(0) // blocks // splits).to(tl.int64)
    first_head, row_block = block // V.row_blocks * V.packed_heads, block % V.row_blocks

    # Padding rows repeat the last real one, and are never stored.
    row = row_block * V.rows + tl.arange(0, V.rows)
    live = row < V.packed_heads * V.q_len * V.group
    row = tl.minimum(row, V.packed_heads * V.q_len * V.group - 1)
    packed, draft = row // (V.q_len * V.group), row // V.group % V.q_len
    token, head = request * V.q_len + draft, (first_head + packed) * V.group + row % V.group

    # With packed heads the query is block diagonal: a row is zero against the other head's keys.
    own = (packed[:, None] == tl.arange(0, V.packed_heads))[:, :, None]
    q = normalize_and_rotate(load_heads(qkv, token, head, V), token, positions, frequencies, V)
    q = tl.where(own, q[:, None, :], 0.0).to(tl.float16)
    q = tl.reshape(q, [V.rows, V.packed_heads * V.head_dim])
    scale = score_scale * tl.load(k_scale)

    cached = tl.load(seq_lens + request)
    oldest, seen_by_all = 0, cached
    if V.window:
        oldest = tl.maximum(cached - (V.window - 1), 0)
        seen_by_all = tl.minimum(cached, max(V.window - V.q_len, 0))
    tiles = seen_by_all // V.tile
    tiles_start = cached - tiles * V.tile
    share = tl.cdiv(tiles + 2, splits)  # the edges count as two tiles
    first_tile = tl.maximum(split * share - 2, 0)
    end_tile = tl.minimum((split + 1) * share - 2, tiles)

    table = page_table + request * table_stride
    keys, values = k_cache + first_head * V.head_dim, v_cache + first_head * V.head_dim
    nothing = tl.zeros([V.rows, V.packed_heads * V.head_dim // 2], tl.float32)
    lowest = tl.full([V.rows], -1e30, tl.float32)  # finite, or an empty split would merge as NaN
    softmax = lowest, tl.zeros([V.rows], tl.float32), nothing, nothing
    for tile in tl.range(first_tile, end_tile):
        position = tiles_start + tile * V.tile + tl.arange(0, V.tile)
        k, v_even, v_odd = _load_tile(keys, values, table, position, V)
        softmax = _absorb(softmax, _scores(q, k, V), scale, v_even, v_odd, V)

    if split == 0:
        for start in tl.range(oldest, tiles_start, V.tile, num_stages=1):
            position = start + tl.arange(0, V.tile)
            # Clamped, not masked to zero weight alone: an unused row may hold NaN.
            clamped = tl.minimum(position, tiles_start - 1)
            k, v_even, v_odd = _load_tile(keys, values, table, clamped, V)
            age = (cached + draft)[:, None] - position
            scores = _masked(_scores(q, k, V), age, position < tiles_start, V)
            softmax = _absorb(softmax, scores, scale, v_even, v_odd, V)

        entry = tl.arange(0, V.padded_q_len * V.packed_heads)
        writes = (entry < V.q_len * V.packed_heads) & (row_block == 0)
        new = request * V.q_len + tl.minimum(entry // V.packed_heads, V.q_len - 1)
        kv_head = first_head + entry % V.packed_heads
        slot = tl.load(cache_loc + new) * V.kv_heads + kv_head
        new_k = load_heads(qkv, new, V.kv_heads * V.group + kv_head, V)
        new_k = normalize_and_rotate(new_k, new, positions, frequencies, V)
        new_v = load_heads(qkv, new, V.kv_heads * (V.group + 1) + kv_head, V)
        new_k = store_entries(k_cache, new_k, k_scale, slot, writes, V)
        new_v = store_entries(v_cache, new_v, v_scale, slot, writes, V)
        new_even, new_odd = tl.split(tl.reshape(new_v, [16, new_v.shape[1] // 2, 2]))
        new_age = draft[:, None] - tl.arange(0, 16)
        new_scores = _masked(_scores(q, new_k, V), new_age, new_age >= 0, V)
        softmax = _absorb(softmax, new_scores, scale, new_even, new_odd, V)

    top, total, even, odd = softmax
    weighted = tl.reshape(tl.interleave(even, odd), [V.rows, V.packed_heads, V.head_dim])
    weighted = tl.sum(tl.where(own, weighted, 0.0), 1)
    if V.merges:
        at = (token * (V.kv_heads * V.group) + head) * splits + split
        columns = tl.arange(0, V.head_dim)
        tl.store(partials + at[:, None] * V.head_dim + columns, weighted, mask=live[:, None])
        tl.store(statistics + 2 * at, top, mask=live)
        tl.store(statistics + 2 * at + 1, total, mask=live)
    else:
        attended = weighted * (tl.load(v_scale) / total)[:, None]
        store_output(output, attended, qkv, token, head, live, V)


@triton.jit(do_not_specialize=["splits", "all_rows"])
def merge_splits(
    partials: tl.tensor,
    statistics: tl.tensor,
    qkv: tl.tensor,
    v_scale: tl.tensor,
    output: tl.tensor,
    all_rows: tl.tensor,
    splits: tl.tensor,
    ROWS: tl.constexpr,
    PADDED_SPLITS: tl.constexpr,
    V: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    live = row < all_rows
    row = tl.minimum(row, all_rows - 1)
    split = tl.arange(0, PADDED_SPLITS)[None, :]
    at, exists = row[:, None] * splits + split, split < splits
    top = tl.load(statistics + 2 * at, mask=exists, other=float("-inf"))
    share = tl.exp2(top - tl.max(top, 1, keep_dims=True))
    total = tl.sum(share * tl.load(statistics + 2 * at + 1, mask=exists, other=0.0), 1)
    at_values = at[:, :, None] * V.head_dim + tl.arange(0, V.head_dim)
    weighted = tl.load(partials + at_values, mask=exists[:, :, None], other=0.0)
    attended = tl.sum(share[:, :, None] * weighted, 1) * (tl.load(v_scale) / total)[:, None]
    heads: tl.constexpr = V.kv_heads * V.group
    store_output(output, attended, qkv, row // heads, row % heads, live, V)


@triton.jit
def _load_tile(
    keys: tl.tensor, values: tl.tensor, table: tl.tensor, position: tl.tensor, V: tl.constexpr
) -> "tuple[tl.tensor, tl.tensor, tl.tensor]":
    """E4M3 bytes. Values come as 16-bit pairs: tensor cores cannot load bytes transposed."""
    position = position.to(tl.uint32)
    row = tl.load(table + position // V.page_size).to(tl.int64) * V.page_size
    row = (row + position % V.page_size)[:, None]
    row_bytes: tl.constexpr = V.kv_heads * V.head_dim
    width: tl.constexpr = V.packed_heads * V.head_dim
    k = tl.load(keys + row * row_bytes + tl.arange(0, width))
    pairs = values.to(tl.pointer_type(tl.uint16)) + row * (row_bytes // 2)
    v = tl.load(pairs + tl.arange(0, width // 2))
    return k, (v & 0xFF).to(tl.uint8), (v >> 8).to(tl.uint8)


@triton.jit
def _scores(q: tl.tensor, k: tl.tensor, V: tl.constexpr) -> tl.tensor:
    return tl.dot(q, tl.trans(decode_e4m3(k, V.native_e4m3)))


@triton.jit
def _masked(scores: tl.tensor, age: tl.tensor, attended: tl.tensor, V: tl.constexpr) -> tl.tensor:
    if V.window:
        attended = attended & (age < V.window)
    return tl.where(attended, scores, float("-inf"))


@triton.jit
def _absorb(
    softmax: "Softmax",
    scores: tl.tensor,
    scale: tl.tensor,
    v_even: tl.tensor,
    v_odd: tl.tensor,
    V: tl.constexpr,
) -> "Softmax":
    """Takes a tile into the running softmax, in base 2."""
    old_top, total, even, odd = softmax
    # The top weight is 2^14, not 1, so that fp16 keeps a long tail of small ones.
    top = tl.maximum(old_top, tl.max(scores, 1) * scale - 14)
    weights = tl.exp2(scores * scale - top[:, None])
    decay = tl.exp2(old_top - top)
    total = total * decay + tl.sum(weights, 1)
    weights = weights.to(tl.float16)
    even = tl.dot(weights, decode_e4m3(v_even, V.native_e4m3), even * decay[:, None])
    odd = tl.dot(weights, decode_e4m3(v_odd, V.native_e4m3), odd * decay[:, None])
    return top, total, even, odd
