"""A small Triton kernel for decoding over a paged bf16 cache, for the manual to wrap."""

import triton
import triton.language as tl


@triton.jit
def decode(
    q: tl.tensor,
    k_cache: tl.tensor,
    v_cache: tl.tensor,
    out: tl.tensor,
    page_table: tl.tensor,
    lengths: tl.tensor,
    table_width: tl.tensor,
    kv_heads: tl.tensor,
    scale: tl.tensor,
    PAGE: tl.constexpr,
    SIZE: tl.constexpr,
) -> None:
    """One program per request and query head. Every tensor is contiguous."""
    request, head, heads = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    row, column = request * heads + head, tl.arange(0, SIZE)
    query = tl.load(q + row * SIZE + column).to(tl.float32)
    length = tl.load(lengths + request)
    top, total, acc = float("-inf"), 0.0, tl.zeros([SIZE], tl.float32)
    for start in range(0, length, 128):
        position = start + tl.arange(0, 128)
        live = position < length
        page = tl.load(page_table + request * table_width + position // PAGE, live).to(tl.int64)
        entry = (page * PAGE + position % PAGE) * kv_heads + head // (heads // kv_heads)
        k = tl.load(k_cache + entry[:, None] * SIZE + column, live[:, None], 0.0).to(tl.float32)
        v = tl.load(v_cache + entry[:, None] * SIZE + column, live[:, None], 0.0).to(tl.float32)
        scores = tl.where(live, tl.sum(query * k, 1) * scale, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores))
        weights, decay = tl.exp(scores - new_top), tl.exp(top - new_top)
        total = total * decay + tl.sum(weights)
        acc, top = acc * decay + tl.sum(weights[:, None] * v, 0), new_top
    tl.store(out + row * SIZE + column, acc / total)
