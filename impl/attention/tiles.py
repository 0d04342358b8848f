"""Reads tiles of cached tokens from the pool."""

import triton
import triton.language as tl

Entries = tuple[tl.tensor, tl.tensor]  # each token's row of the pool, and whether it has one
_PREFETCH = tl.constexpr("""{
    .reg .pred exists;
    setp.ne.b32 exists, $2, 0;
    @exists prefetch.global.L2 [$1];
    mov.b32 $0, 0;
}""")


@triton.jit
def look_up(
    table: tl.tensor, first: tl.tensor, stop: tl.tensor, TOKENS: tl.constexpr, V: tl.constexpr
) -> "Entries":
    position = first + tl.arange(0, TOKENS)
    exists = position < stop
    position = position.to(tl.uint32)  # which is quicker to divide
    page = tl.load(table + position // V.page_size, exists, 0)
    return page.to(tl.int64) * V.page_size + position % V.page_size, exists


@triton.jit
def load_tile(
    keys: tl.tensor, values: tl.tensor, entries: "Entries", V: tl.constexpr, S: tl.constexpr
) -> "tuple[tl.tensor, tl.tensor]":
    """Zeros past the end. A weight of zero would not do, since an unused row may hold NaN."""
    width: tl.constexpr = S.packed_heads * V.head_dim
    head, exists = entries[0][:, None] * V.kv_heads, entries[1][:, None]
    if S.e4m3_terms:  # a cast after the load would take the keys through registers
        keys = keys.to(tl.pointer_type(tl.float8e4nv))
    k = tl.load(keys + head * V.head_dim + tl.arange(0, width), exists, 0.0)
    if S.paired_values:
        pairs = values.to(tl.pointer_type(tl.uint16)) + head * (V.head_dim // 2)
        v = tl.load(pairs + tl.arange(0, width // 2), exists, 0)
    else:
        v = tl.load(values + head * V.head_dim + tl.arange(0, width), exists, 0)
    return k, v


@triton.jit
def prefetch(
    keys: tl.tensor, values: tl.tensor, entries: "Entries", V: tl.constexpr, S: tl.constexpr
) -> None:
    at, exists = entries[0] * (V.kv_heads * V.head_dim), entries[1].to(tl.int32)
    tl.inline_asm_elementwise(_PREFETCH, "=r,l,r", [keys + at, exists], tl.int32, False, 1)
    tl.inline_asm_elementwise(_PREFETCH, "=r,l,r", [values + at, exists], tl.int32, False, 1)
