"""Work on the new tokens, before and after attention. `V` is a plan.Variant."""

import triton
import triton.language as tl

from roofproof.impl.attention.numbers import encode_e4m3


@triton.jit
def load_heads(qkv: tl.tensor, token: tl.tensor, head: tl.tensor, V: tl.constexpr) -> tl.tensor:
    """[rows, head_dim] in fp32. `head` counts through a token's queries, keys, values and gate."""
    heads_per_token: tl.constexpr = 2 * V.kv_heads * (V.group + 1)
    start = (token * heads_per_token + head) * V.head_dim
    return tl.load(qkv + start[:, None] + tl.arange(0, V.head_dim)).to(tl.float32)


@triton.jit
def rms_norm(x: tl.tensor) -> tl.tensor:
    return x * tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / x.shape[1] + 1e-5)


@triton.jit
def normalize_and_rotate(
    x: tl.tensor, token: tl.tensor, positions: tl.tensor, frequencies: tl.tensor, V: tl.constexpr
) -> tl.tensor:
    x = rms_norm(x)
    if V.rope:
        if V.q_len == 1:
            token = tl.max(token, 0, keep_dims=True)  # one angle per pair serves every row
        position = tl.load(positions + token).to(tl.float32)
        angle = position[:, None] * tl.load(frequencies + tl.arange(0, V.head_dim // 2))
        cos, sin = tl.cos(angle), tl.sin(angle)
        even, odd = tl.split(tl.reshape(x, [x.shape[0], V.head_dim // 2, 2]))
        x = tl.interleave(even * cos - odd * sin, even * sin + odd * cos)
    return x


@triton.jit
def store_entries(
    cache: tl.tensor,
    entries: tl.tensor,
    scale: tl.tensor,
    slot: tl.tensor,
    writes: tl.tensor,
    V: tl.constexpr,
) -> tl.tensor:
    """Stores [tokens × packed heads, head_dim], and returns the bytes as a tile of 16 tokens."""
    codes = encode_e4m3(tl.div_rn(entries, tl.load(scale)))
    at = slot[:, None] * V.head_dim + tl.arange(0, V.head_dim)
    tl.store(cache + at, codes, mask=writes[:, None])
    width: tl.constexpr = V.packed_heads * V.head_dim
    tokens = tl.reshape(codes, [1, V.padded_q_len, width])
    repeated = tl.broadcast_to(tokens, [16 // V.padded_q_len, V.padded_q_len, width])
    return tl.reshape(repeated, [16, width])


@triton.jit
def store_output(
    output: tl.tensor,
    attended: tl.tensor,
    qkv: tl.tensor,
    token: tl.tensor,
    head: tl.tensor,
    live: tl.tensor,
    V: tl.constexpr,
) -> None:
    gate = load_heads(qkv, token, V.kv_heads * (V.group + 2) + head, V)
    gated = rms_norm(attended) / (1 + tl.exp(-gate))
    start = (token * (V.kv_heads * V.group) + head) * V.head_dim
    at = start[:, None] + tl.arange(0, V.head_dim)
    tl.store(output + at, gated.to(tl.bfloat16), mask=live[:, None])
