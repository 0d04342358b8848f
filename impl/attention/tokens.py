"""Work on the new tokens, before and after attention."""

import triton
import triton.language as tl

from roofproof.impl.attention.numbers import decode_e4m3, encode_e4m3
from roofproof.impl.attention.rotation import Turn, rotate


@triton.jit
def load_heads(qkv: tl.tensor, token: tl.tensor, head: tl.tensor, V: tl.constexpr) -> tl.tensor:
    """[rows, head_dim]. `head` counts through a token's queries, keys, values and gate."""
    heads_per_token: tl.constexpr = 2 * V.kv_heads * (V.group + 1)
    start = (token * heads_per_token + head) * V.head_dim
    return tl.load(qkv + start[:, None] + tl.arange(0, V.head_dim)).to(tl.float32)


@triton.jit
def rms_norm(x: tl.tensor) -> tl.tensor:
    return x * tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / x.shape[1] + 1e-5)


@triton.jit
def normalize_and_rotate(
    x: tl.tensor, draft: tl.tensor, turn: "Turn", V: tl.constexpr
) -> tl.tensor:
    x = rms_norm(x)
    if V.rope:
        x = rotate(x, draft, turn, V)
    return x


@triton.jit
def store_entries(
    cache: tl.tensor,
    entries: tl.tensor,
    scale: tl.tensor,
    entry: tl.tensor,
    writes: tl.tensor,
    V: tl.constexpr,
) -> tl.tensor:
    """Stores [tokens, head_dim], and returns them as they were stored, in fp16."""
    codes = encode_e4m3(tl.div_rn(entries, scale), V.native_e4m3)
    at = entry[:, None] * V.head_dim + tl.arange(0, V.head_dim)
    tl.store(cache + at, codes, mask=writes[:, None])
    return decode_e4m3(codes, V.native_e4m3)
