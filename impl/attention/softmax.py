"""A running softmax over tiles. `V` is a plan.Variant.

A program that packs two KV heads reads whole cache lines. If their rows fit one tensor-core tile,
the query is block diagonal: a row is zero against the other head's keys. If not, each head is a
*part* with a softmax of its own.
"""

import triton
import triton.language as tl

from roofproof.impl.attention.numbers import decode_e4m3

# Triton would try to compile these types, so annotations quote them.
Blocks = tuple[tl.tensor, ...]
Values = Blocks  # all the columns, or with `V.paired_values` the even ones and the odd ones
Softmax = tuple[tl.tensor, tl.tensor, Values]  # each row's top score, total weight and weighted sum


@triton.jit
def halves(block: tl.tensor) -> "Blocks":
    """The first half of the rows, and the second."""
    stacked = tl.reshape(block, [2, block.shape[0] // 2, block.shape[1]])
    first, second = tl.split(tl.permute(stacked, 1, 2, 0))
    return first, second


@triton.jit
def by_part(q: tl.tensor, V: tl.constexpr) -> "Blocks":
    """[rows of every part, head_dim] to each part's query, in fp16."""
    if V.parts == 2:
        parts = halves(q.to(tl.float16))
    else:
        diagonal = tl.where(_own_head(V), q[:, None, :], 0.0).to(tl.float16)
        parts = (tl.reshape(diagonal, [V.rows, V.packed_heads * V.head_dim]),)
    return parts


@triton.jit
def empty_softmaxes(V: tl.constexpr) -> "tuple[Softmax, ...]":
    width: tl.constexpr = V.packed_heads // V.parts * V.head_dim // (1 + V.paired_values)
    nothing = tl.zeros([V.rows, width], tl.float32)
    lowest = tl.full([V.rows], -1e30, tl.float32)  # finite, or a row with no key yet would be NaN
    weighted = (nothing, nothing) if V.paired_values else (nothing,)
    empty = lowest, tl.zeros([V.rows], tl.float32), weighted
    return (empty, empty) if V.parts == 2 else (empty,)


@triton.jit
def absorb(
    softmaxes: "tuple[Softmax, ...]",
    queries: "Blocks",
    k: tl.tensor,
    v: "Values",
    scale: tl.tensor,
    attended: tl.tensor,
    V: tl.constexpr,
) -> "tuple[Softmax, ...]":
    """Takes in a tile of E4M3 bytes, with one part's tokens above the other's."""
    if V.parts == 2:
        keys, values = halves(k), halves(v[0])
        softmaxes = (
            _absorb(softmaxes[0], queries[0], keys[0], (values[0],), scale, attended, V),
            _absorb(softmaxes[1], queries[1], keys[1], (values[1],), scale, attended, V),
        )
    else:
        softmaxes = (_absorb(softmaxes[0], queries[0], k, v, scale, attended, V),)
    return softmaxes


@triton.jit
def finish(softmaxes: "tuple[Softmax, ...]", V: tl.constexpr) -> "tuple[tl.tensor, tl.tensor]":
    """Each row's result, and the base-2 log of its total weight."""
    result, lse = _finish(softmaxes[0], V)
    if V.parts == 2:
        second, second_lse = _finish(softmaxes[1], V)
        result = tl.reshape(tl.permute(tl.join(result, second), 2, 0, 1), [2 * V.rows, V.head_dim])
        lse = tl.reshape(tl.permute(tl.join(lse, second_lse), 1, 0), [2 * V.rows])
    else:
        result = tl.reshape(result, [V.rows, V.packed_heads, V.head_dim])
        result = tl.sum(tl.where(_own_head(V), result, 0.0), 1)
    return result, lse


@triton.jit
def _absorb(
    softmax: "Softmax",
    q: tl.tensor,
    k: tl.tensor,
    v: "Values",
    scale: tl.tensor,
    attended: tl.tensor,
    V: tl.constexpr,
) -> "Softmax":
    old_top, total, weighted = softmax
    scores = tl.dot(q, tl.trans(decode_e4m3(k, V.native_e4m3)))
    if attended is not None:
        scores = tl.where(attended, scores, float("-inf"))
    # The top weight is 2^14, not 1, so that fp16 keeps a long tail of small ones.
    top = tl.maximum(old_top, tl.max(scores, 1) * scale - 14)
    weights = tl.exp2(scores * scale - top[:, None])
    decay = tl.exp2(old_top - top)
    total = total * decay + tl.sum(weights, 1)
    weights = weights.to(tl.float16)
    first = tl.dot(weights, decode_e4m3(v[0], V.native_e4m3), weighted[0] * decay[:, None])
    if V.paired_values:
        odd = tl.dot(weights, decode_e4m3(v[1], V.native_e4m3), weighted[1] * decay[:, None])
        weighted = first, odd
    else:
        weighted = (first,)
    return top, total, weighted


@triton.jit
def _finish(softmax: "Softmax", V: tl.constexpr) -> "tuple[tl.tensor, tl.tensor]":
    top, total, weighted = softmax
    columns = tl.interleave(weighted[0], weighted[1]) if V.paired_values else weighted[0]
    return columns * (1 / total)[:, None], top + tl.log2(total)


@triton.jit
def _own_head(V: tl.constexpr) -> tl.tensor:
    packed = tl.arange(0, V.rows) // (V.rows // V.packed_heads)
    return (packed[:, None] == tl.arange(0, V.packed_heads))[:, :, None]
