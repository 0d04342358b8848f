"""RoPE.

`tensors.rope` holds the frequencies. With `V.rope_table`, a row of cosines and sines follows for
each of the first `table_rows` positions.
"""

import math

import triton
import triton.language as tl

from roofproof.impl.attention.tensors import Tensors

Turn = tuple[tl.tensor, ...]  # the cosines and the sines of the new tokens, or nothing
_TURNS_PER_RADIAN = tl.constexpr(1 / math.tau)
_PI = tl.constexpr(math.pi)


@triton.jit
def rotations(
    tensors: "Tensors", table_rows: tl.tensor, request: tl.tensor, V: tl.constexpr
) -> "Turn":
    """Flat, so that each angle is the work of only one thread."""
    pairs: tl.constexpr = V.head_dim // 2
    at = tl.arange(0, V.padded_q_len * pairs)
    position = tl.load(tensors.positions + request * V.q_len + tl.minimum(at // pairs, V.q_len - 1))
    frequency = tensors.rope + at % pairs
    if V.rope_table and (tl.min(position) >= 0) & (tl.max(position) < table_rows):
        entry = frequency + pairs + position * V.head_dim
        cos, sin = tl.load(entry), tl.load(entry + pairs)
    else:
        cos, sin = _cos_and_sin(position.to(tl.float32) * tl.load(frequency))
    return cos, sin


@triton.jit
def rotate(x: tl.tensor, draft: tl.tensor, turn: "Turn", V: tl.constexpr) -> tl.tensor:
    """`draft` says which new token each row belongs to."""
    cos, sin = _for_rows(turn[0], draft, V), _for_rows(turn[1], draft, V)
    even, odd = tl.split(tl.reshape(x, [x.shape[0], V.head_dim // 2, 2]))
    return tl.interleave(even * cos - odd * sin, even * sin + odd * cos)


@triton.jit
def _for_rows(flat: tl.tensor, draft: tl.tensor, V: tl.constexpr) -> tl.tensor:
    pairs: tl.constexpr = V.head_dim // 2
    at = tl.reshape(draft[:, None] * pairs + tl.arange(0, pairs), [draft.shape[0] * pairs])
    return tl.reshape(tl.gather(flat, at, 0), [draft.shape[0], pairs])


@triton.jit
def _cos_and_sin(angle: tl.tensor) -> "tuple[tl.tensor, tl.tensor]":
    """To within 1e-6. The code of `tl.cos` and `tl.sin` for large angles is many times longer.

    Whole turns are taken off in fp64. Half of what is left is small enough for Taylor series.
    """
    turns = angle.to(tl.float64) * tl.full([], _TURNS_PER_RADIAN, tl.float64)
    half = (turns - tl.floor(turns + 0.5)).to(tl.float32) * _PI
    square, cos, sin = half * half, 1.0, 1.0
    for n in tl.static_range(12, 0, -2):
        cos = 1 - cos * square * (1 / (n * (n - 1)))
        sin = 1 - sin * square * (1 / (n * (n + 1)))
    sin *= half
    return cos * cos - sin * sin, 2 * sin * cos
