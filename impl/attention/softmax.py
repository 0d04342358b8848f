"""A running softmax over tiles of cached tokens.

A program that packs two KV heads reads whole cache lines. Its query is then block diagonal: a row
is zero against the other head's keys.

A query is a sum of *terms*. One term in fp16 needs the keys converted to fp16. Terms in E4M3
multiply the keys as they are stored, and two of them, the second being what the first rounded off,
have about as many bits as bf16.
"""

import triton
import triton.language as tl

from roofproof.impl.attention.numbers import decode_e4m3, decode_pairs, encode_e4m3, two_e4m3_terms

# Triton would try to compile these types, so annotations quote them.
Terms = tuple[tl.tensor, ...]
Columns = tuple[tl.tensor, ...]  # all, or with `S.paired_values` the even ones and the odd ones
Softmax = tuple[tl.tensor, tl.tensor, Columns]  # each row's top score, total weight, weighted sum
# An element of a normalized query is under 12. Scaling it up keeps a second term normal in E4M3.
QUERIES_AT = tl.constexpr(32.0)
# The top weight is 2^14, not 1, so that fp16 keeps a long tail of small ones.
TOP_EXPONENT = tl.constexpr(14.0)


@triton.jit
def query_terms(q: tl.tensor, V: tl.constexpr, S: tl.constexpr) -> "Terms":
    """From the normalized queries, [rows, head_dim]."""
    q *= QUERIES_AT
    if S.packed_heads > 1:
        diagonal = tl.where(_own_head(S), q[:, None, :], 0.0)
        q = tl.reshape(diagonal, [S.rows, S.packed_heads * V.head_dim])
    if S.e4m3_terms == 2:
        terms = two_e4m3_terms(q)
    elif S.e4m3_terms == 1:
        terms = (q.to(tl.float8e4nv),)
    elif S.fp8_queries:
        terms = (decode_e4m3(encode_e4m3(q, V.native_e4m3), V.native_e4m3),)
    else:
        terms = (q.to(tl.float16),)
    return terms


@triton.jit
def scores_of(query: "Terms", keys: tl.tensor, V: tl.constexpr, S: tl.constexpr) -> tl.tensor:
    if S.e4m3_terms == 2:
        scores = tl.dot(query[0], tl.trans(keys), tl.dot(query[1], tl.trans(keys)))
    elif S.e4m3_terms == 1:
        scores = tl.dot(query[0], tl.trans(keys))
    else:
        scores = tl.dot(query[0], tl.trans(decode_e4m3(keys, V.native_e4m3)))
    return scores


@triton.jit
def empty_softmax(V: tl.constexpr, S: tl.constexpr) -> "Softmax":
    width: tl.constexpr = S.packed_heads * V.head_dim // (1 + S.paired_values)
    nothing = tl.zeros([S.rows, width], tl.float32)
    lowest = tl.full([S.rows], -1e30, tl.float32)  # finite, or a row with no key yet would be NaN
    weighted = (nothing, nothing) if S.paired_values else (nothing,)
    return lowest, tl.zeros([S.rows], tl.float32), weighted


@triton.jit
def absorb(
    softmax: "Softmax",
    scores: tl.tensor,
    values: tl.tensor,
    scale: tl.tensor,
    V: tl.constexpr,
    S: tl.constexpr,
) -> "Softmax":
    old_top, total, weighted = softmax
    top = tl.maximum(old_top, tl.max(scores, 1) * scale - TOP_EXPONENT)
    weights = tl.exp2(scores * scale - top[:, None])
    decay = tl.exp2(old_top - top)
    total = total * decay + tl.sum(weights, 1)
    weights = weights.to(tl.float16)
    if S.paired_values:
        even, odd = decode_pairs(values, V.native_e4m3)
        even = tl.dot(weights, even, weighted[0] * decay[:, None])
        weighted = even, tl.dot(weights, odd, weighted[1] * decay[:, None])
    else:
        values = decode_e4m3(values, V.native_e4m3)
        weighted = (tl.dot(weights, values, weighted[0] * decay[:, None]),)
    return top, total, weighted


@triton.jit
def result_of(
    softmax: "Softmax", V: tl.constexpr, S: tl.constexpr
) -> "tuple[tl.tensor, tl.tensor]":
    """Each row's result, and the base-2 log of its total weight."""
    top, total, weighted = softmax
    columns = tl.interleave(weighted[0], weighted[1]) if S.paired_values else weighted[0]
    if S.packed_heads > 1:
        columns = tl.reshape(columns, [S.rows, S.packed_heads, V.head_dim])
        columns = tl.sum(tl.where(_own_head(S), columns, 0.0), 1)
    total = tl.maximum(total, 1.0)  # it is 0 for a row that attends nothing in this split
    return columns * (1 / total)[:, None], top + tl.log2(total)


@triton.jit
def _own_head(S: tl.constexpr) -> tl.tensor:
    packed = tl.arange(0, S.rows) // (S.rows // S.packed_heads)
    return (packed[:, None] == tl.arange(0, S.packed_heads))[:, :, None]
