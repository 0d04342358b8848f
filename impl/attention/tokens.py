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
def rotations(
    positions: tl.tensor, frequencies: tl.tensor, V: tl.constexpr
) -> "tuple[tl.tensor, ...]":
    """Each new token's cosines and sines, flat, so that each is computed by only one thread."""
    pairs: tl.constexpr = V.head_dim // 2
    at = tl.arange(0, V.padded_q_len * pairs)
    position = tl.load(positions + tl.minimum(at // pairs, V.q_len - 1)).to(tl.float32)
    angle = position * tl.load(frequencies + at % pairs)
    return tl.cos(angle), tl.sin(angle)


@triton.jit
def _for_rows(flat: tl.tensor, draft: tl.tensor, V: tl.constexpr) -> tl.tensor:
    pairs: tl.constexpr = V.head_dim // 2
    at = tl.reshape(draft[:, None] * pairs + tl.arange(0, pairs), [draft.shape[0] * pairs])
    return tl.reshape(tl.gather(flat, at, 0), [draft.shape[0], pairs])


@triton.jit
def normalize_and_rotate(
    x: tl.tensor, draft: tl.tensor, turn: "tuple[tl.tensor, ...]", V: tl.constexpr
) -> tl.tensor:
    """`draft` says which new token each row belongs to."""
    x = rms_norm(x)
    if V.rope:
        cos, sin = _for_rows(turn[0], draft, V), _for_rows(turn[1], draft, V)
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
    """Stores [tokens × packed heads, head_dim], and returns the bytes as 16 tokens per part."""
    codes = encode_e4m3(tl.div_rn(entries, tl.load(scale)))
    at = slot[:, None] * V.head_dim + tl.arange(0, V.head_dim)
    tl.store(cache + at, codes, mask=writes[:, None])
    width: tl.constexpr = V.packed_heads // V.parts * V.head_dim
    tokens = tl.permute(tl.reshape(codes, [1, V.padded_q_len, V.parts, width]), 2, 0, 1, 3)
    repeated = tl.broadcast_to(tokens, [V.parts, 16 // V.padded_q_len, V.padded_q_len, width])
    return tl.reshape(repeated, [V.parts * 16, width])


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
