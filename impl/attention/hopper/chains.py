"""One KV head's running softmax. It computes what `softmax.py` does, with explicit layouts."""

import math
from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper

from roofproof.impl.attention.hopper.layouts import (
    PAIRS,
    QUERIES,
    RESULTS,
    ROWS,
    SCORES,
    SIZE,
    WEIGHTS,
)
from roofproof.impl.attention.merging import STORED_AT
from roofproof.impl.attention.numbers import two_e4m3_terms
from roofproof.impl.attention.softmax import QUERIES_AT, TOP_EXPONENT, Terms
from roofproof.impl.attention.tensors import Tensors

_TAU = gl.constexpr(math.tau)
# Turns per radian, as the sum of two fp32 numbers.
_TURNS = gl.constexpr(0.15915493667125702)
_TURNS_LEFT_OVER = gl.constexpr(1 / math.tau - _TURNS.value)


class Chain(NamedTuple):
    top: Any
    total: Any
    weighted: Any  # the sum so far, which does not yet include `weights`
    weights: Any  # of the latest tile


@gluon.jit
def load_queries(
    tensors: "Tensors",
    request: gl.tensor,
    first_head: gl.tensor,
    first_row: gl.tensor,
    V: gl.constexpr,
) -> "tuple[gl.tensor, ...]":
    """Both heads' queries, as pairs of bf16 in one word, and each pair's angle."""
    row = first_row + gl.arange(0, SIZE, gl.SliceLayout(1, PAIRS))
    row = gl.minimum(row, V.q_len * V.group - 1)
    token = request * V.q_len + row // V.group
    head = token * (2 * V.kv_heads * (V.group + 1)) + first_head * V.group + row % V.group
    pair = gl.arange(0, SIZE // 2, gl.SliceLayout(0, PAIRS))[None, :]
    words = tensors.qkv.to(gl.pointer_type(gl.int32)) + head[:, None] * (SIZE // 2) + pair
    angle = 0.0
    if V.rope:
        position = gl.load(tensors.positions + token).to(gl.float32)
        angle = position[:, None] * gl.load(tensors.rope + pair)
    return gl.load(words), gl.load(words + V.group * (SIZE // 2)), angle


@gluon.jit
def query_terms(words: gl.tensor, angle: gl.tensor, V: gl.constexpr, S: gl.constexpr) -> "Terms":
    even = (words << 16).to(gl.float32, bitcast=True)
    odd = (words >> 16 << 16).to(gl.float32, bitcast=True)
    factor = QUERIES_AT * gl.rsqrt(gl.sum(even * even + odd * odd, 1) / SIZE + 1e-5)
    even, odd = even * factor[:, None], odd * factor[:, None]
    if V.rope:
        cos, sin = _cos_and_sin(angle)
        even, odd = even * cos - odd * sin, even * sin + odd * cos
    q = gl.convert_layout(gl.join(even, odd).reshape(SIZE, SIZE), QUERIES)
    return two_e4m3_terms(q) if S.e4m3_terms == 2 else (q.to(gl.float8e4nv),)


@gluon.jit
def _cos_and_sin(angle: gl.tensor) -> "tuple[gl.tensor, gl.tensor]":
    """The GPU's approximations are good to 1e-6 once whole turns are taken off."""
    whole = gl.floor(angle * _TURNS + 0.5)
    left = (gl.fma(angle, gl.full_like(angle, _TURNS), -whole) + angle * _TURNS_LEFT_OVER) * _TAU
    cos = gl.inline_asm_elementwise("cos.approx.f32 $0, $1;", "=f,f", [left], gl.float32, True, 1)
    sin = gl.inline_asm_elementwise("sin.approx.f32 $0, $1;", "=f,f", [left], gl.float32, True, 1)
    return cos, sin


@gluon.jit
def empty_chain() -> "Chain":
    return Chain(
        gl.full([SIZE], -1e30, gl.float32, ROWS),
        gl.zeros([SIZE], gl.float32, ROWS),
        gl.zeros([SIZE, SIZE], gl.float32, RESULTS),
        gl.zeros([SIZE, SIZE], gl.float16, WEIGHTS),
    )


@gluon.jit
def start_scores(query: "Terms", tile: "Any", HEAD: gl.constexpr) -> "Any":
    keys = tile.slice(HEAD * SIZE, SIZE, 1).permute((1, 0))
    scores = gl.zeros([SIZE, SIZE], gl.float32, SCORES)
    for term in gl.static_range(len(query)):
        scores = hopper.warpgroup_mma(query[term], keys, scores, use_acc=term > 0, is_async=True)
    return scores


@gluon.jit
def start_sum(chain: "Chain", tile: "Any", HEAD: gl.constexpr) -> "Any":
    values = tile.slice(HEAD * SIZE, SIZE, 1)
    return hopper.warpgroup_mma(chain.weights, values, chain.weighted, is_async=True)


@gluon.jit
def absorb(chain: "Chain", weighted: gl.tensor, scores: gl.tensor, scale: gl.tensor) -> "Chain":
    """`weighted` is the finished product of `start_sum`."""
    top = gl.maximum(chain.top, gl.max(scores, 1) * scale - TOP_EXPONENT)
    weights = gl.exp2(scores * scale - top[:, None])
    decay = gl.exp2(chain.top - top)
    total = chain.total * decay + gl.sum(weights, 1)
    weighted *= gl.convert_layout(decay, gl.SliceLayout(1, RESULTS))[:, None]
    return Chain(top, total, weighted, gl.convert_layout(weights.to(gl.float16), WEIGHTS))


@gluon.jit
def wait_for(
    scores: "Any", weighted: "Any", chain: "Chain", other: "Chain"
) -> "tuple[gl.tensor, gl.tensor, Chain]":
    """For both products of `chain`. `other` passes through, or its softmax would be put off."""
    done = hopper.warpgroup_mma_wait(
        0, [scores, weighted, chain.weights, other.total, other.weighted, other.weights]
    )
    return done[0], done[1], Chain(other.top, done[3], done[4], done[5])


@gluon.jit
def store_partial(
    tensors: "Tensors", slot: gl.tensor, chain: "Chain", weighted: gl.tensor, live: gl.tensor
) -> None:
    total = gl.maximum(chain.total, 1.0)
    result = gl.convert_layout(weighted, SCORES) * (STORED_AT / total)[:, None]
    at = slot[:, None] * SIZE + gl.arange(0, SIZE, gl.SliceLayout(0, SCORES))[None, :]
    gl.store(tensors.partials + at, result.to(gl.float16), live[:, None])
    gl.store(tensors.lses + slot, chain.top + gl.log2(total), live)
