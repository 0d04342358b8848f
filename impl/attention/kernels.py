"""Split-KV attention. `V` is a plan.Variant.

A program serves some rows of one request over one split of its cached tokens. Whole tiles that
every row attends need no mask and are shared among the splits. The first split also takes the two
edges: the oldest few tokens, and the new ones. It attends those from registers as it stores them,
so no program ever reads the part of the cache that another writes.
"""

import triton
import triton.language as tl

from roofproof.impl.attention.merging import combine, merge_if_last, store_partial
from roofproof.impl.attention.softmax import absorb, by_part, empty_softmaxes, finish
from roofproof.impl.attention.tokens import (
    load_heads,
    normalize_and_rotate,
    rotations,
    store_entries,
    store_output,
)


@triton.jit(do_not_specialize=["table_stride", "splits", "fan_in", "all_rows", "counters_each"])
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
    lses: tl.tensor,
    counters: tl.tensor,
    output: tl.tensor,
    table_stride: tl.tensor,
    splits: tl.tensor,
    fan_in: tl.tensor,
    all_rows: tl.tensor,
    counters_each: tl.tensor,
    score_scale: tl.tensor,
    V: tl.constexpr,
) -> None:
    # Heads vary fastest, so that programs which share cache lines run side by side.
    blocks: tl.constexpr = V.kv_heads // V.packed_heads * V.row_blocks
    block, split = tl.program_id(0) % blocks, tl.program_id(0) // blocks % splits
    request = (tl.program_id(0) // blocks // splits).to(tl.int64)
    first_head, row_block = block // V.row_blocks * V.packed_heads, block % V.row_blocks
    cached = tl.load(seq_lens + request)

    # Padding rows repeat the last real one, and are never stored.
    head_rows: tl.constexpr = V.parts * V.rows // V.packed_heads
    place = tl.arange(0, V.parts * V.rows)
    packed, row = place // head_rows, row_block * head_rows + place % head_rows
    live = row < V.q_len * V.group
    row = tl.minimum(row, V.q_len * V.group - 1)
    token = request * V.q_len + row // V.group
    head = (first_head + packed) * V.group + row % V.group
    q = load_heads(qkv, token, head, V)

    tiles, used = _tiles_and_splits(cached, splits, V)
    if split >= used:
        return
    turn = rotations(positions + request * V.q_len, frequencies, V) if V.rope else ()
    queries = by_part(normalize_and_rotate(q, row // V.group, turn, V), V)
    scale = score_scale * tl.load(k_scale)

    table, tiles_start = page_table + request * table_stride, cached - tiles * V.tile
    keys, values = k_cache + first_head * V.head_dim, v_cache + first_head * V.head_dim
    softmaxes, in_tile = empty_softmaxes(V), tl.arange(0, V.parts * V.tile) % V.tile
    for tile in tl.range(
        _first_tile(split, tiles, used, V), _first_tile(split + 1, tiles, used, V)
    ):
        k, v = _load_tile(keys, values, table, tiles_start + tile * V.tile + in_tile, V)
        softmaxes = absorb(softmaxes, queries, k, v, scale, None, V)

    if split == 0:
        draft = row_block * head_rows + tl.arange(0, V.rows) % head_rows
        draft = tl.minimum(draft // V.group, V.q_len - 1)[:, None]
        oldest = tl.maximum(cached - (V.window - 1), 0) if V.window else 0
        for start in tl.range(oldest, tiles_start, V.tile, num_stages=1):
            # Clamped, not masked to zero weight alone: an unused row may hold NaN.
            k, v = _load_tile(keys, values, table, tl.minimum(start + in_tile, tiles_start - 1), V)
            position = start + tl.arange(0, V.tile)
            attended = _in_the_window(cached + draft - position, position < tiles_start, V)
            softmaxes = absorb(softmaxes, queries, k, v, scale, attended, V)

        entry = tl.arange(0, V.padded_q_len * V.packed_heads)
        writes = (entry < V.q_len * V.packed_heads) & (row_block == 0)
        new_draft = tl.minimum(entry // V.packed_heads, V.q_len - 1)
        new, kv_head = request * V.q_len + new_draft, first_head + entry % V.packed_heads
        slot = tl.load(cache_loc + new) * V.kv_heads + kv_head
        new_k = load_heads(qkv, new, V.kv_heads * V.group + kv_head, V)
        new_k = normalize_and_rotate(new_k, new_draft, turn, V)
        new_k = store_entries(k_cache, new_k, k_scale, slot, writes, V)
        new_v = load_heads(qkv, new, V.kv_heads * (V.group + 1) + kv_head, V)
        new_v = store_entries(v_cache, new_v, v_scale, slot, writes, V)
        if V.paired_values:
            new_values = tl.split(tl.reshape(new_v, [16, new_v.shape[1] // 2, 2]))
        else:
            new_values = (new_v,)
        new_age = draft - tl.arange(0, 16)
        new_attended = _in_the_window(new_age, new_age >= 0, V)
        softmaxes = absorb(softmaxes, queries, new_k, new_values, scale, new_attended, V)

    result, lse = finish(softmaxes, V)
    scratch = partials, lses, all_rows.to(tl.int64), token * (V.kv_heads * V.group) + head
    if V.second_launch:
        store_partial(scratch, split, result, lse, live, V)
    else:
        is_last = split == 0
        if V.merges:
            own_counters = counters + (request * blocks + block) * counters_each
            result, is_last = merge_if_last(
                scratch, own_counters, split, used, fan_in, result, lse, live, V
            )
        if is_last:
            store_output(output, result * tl.load(v_scale), qkv, token, head, live, V)


@triton.jit(do_not_specialize=["splits", "all_rows"])
def merge_splits(
    partials: tl.tensor,
    lses: tl.tensor,
    qkv: tl.tensor,
    v_scale: tl.tensor,
    seq_lens: tl.tensor,
    output: tl.tensor,
    all_rows: tl.tensor,
    splits: tl.tensor,
    ROWS: tl.constexpr,
    AT_ONCE: tl.constexpr,
    V: tl.constexpr,
) -> None:
    """The second launch, where `Tuning.launches` asks for one."""
    heads: tl.constexpr = V.kv_heads * V.group
    blocks: tl.constexpr = (V.q_len * heads + ROWS - 1) // ROWS
    request = (tl.program_id(0) // blocks).to(tl.int64)
    row = tl.program_id(0) % blocks * ROWS + tl.arange(0, ROWS)
    live = row < V.q_len * heads
    row = request * (V.q_len * heads) + tl.minimum(row, V.q_len * heads - 1)
    _, used = _tiles_and_splits(tl.load(seq_lens + request), splits, V)
    result, _ = combine((partials, lses, all_rows.to(tl.int64), row), 0, used, AT_ONCE, V)
    store_output(output, result * tl.load(v_scale), qkv, row // heads, row % heads, live, V)


@triton.jit
def _tiles_and_splits(
    cached: tl.tensor, splits: tl.tensor, V: tl.constexpr
) -> "tuple[tl.tensor, tl.tensor]":
    """A request's whole tiles, and how many of the splits it has work for."""
    seen_by_all = tl.minimum(cached, max(V.window - V.q_len, 0)) if V.window else cached
    tiles = seen_by_all // V.tile
    return tiles, tl.minimum((tiles + V.edge_tiles) // V.edge_tiles, splits)


@triton.jit
def _first_tile(split: tl.tensor, tiles: tl.tensor, used: tl.tensor, V: tl.constexpr) -> tl.tensor:
    """The shares differ by at most one tile, and the last splits take the larger ones."""
    share, left_over = (tiles + V.edge_tiles) // used, (tiles + V.edge_tiles) % used
    return tl.maximum(split * share + tl.maximum(split + left_over - used, 0) - V.edge_tiles, 0)


@triton.jit
def _load_tile(
    keys: tl.tensor, values: tl.tensor, table: tl.tensor, position: tl.tensor, V: tl.constexpr
) -> "tuple[tl.tensor, tuple[tl.tensor, ...]]":
    """E4M3 bytes. `position` is repeated for each part, so one load takes both halves of a line."""
    position = position.to(tl.uint32)
    row = tl.load(table + position // V.page_size).to(tl.int64) * V.page_size
    head = (row + position % V.page_size) * V.kv_heads
    if V.parts == 2:
        head += tl.arange(0, 2 * V.tile) // V.tile
    width: tl.constexpr = V.packed_heads // V.parts * V.head_dim
    k = tl.load(keys + head[:, None] * V.head_dim + tl.arange(0, width))
    if V.paired_values:
        pairs = values.to(tl.pointer_type(tl.uint16)) + head[:, None] * (V.head_dim // 2)
        both = tl.load(pairs + tl.arange(0, width // 2))
        return k, ((both & 0xFF).to(tl.uint8), (both >> 8).to(tl.uint8))
    else:  # noqa: RET505 - Triton would compile both returns, and their types differ
        return k, (tl.load(values + head[:, None] * V.head_dim + tl.arange(0, width)),)


@triton.jit
def _in_the_window(age: tl.tensor, attended: tl.tensor, V: tl.constexpr) -> tl.tensor:
    if V.window:
        attended = attended & (age < V.window)
    return attended
