"""Finishes a step.

Each split of a request has computed attention over its own keys, and the `lse`: the base-2 log of
their total softmax weight. Such results merge exactly, as their mean weighted by 2**lse. The new
tokens are one more such set of keys. The merge stores and attends them itself, before it needs any
split's result, so that work runs beside the splits.

`partials` and `lses` have a slot for each row and split. Results are kept in fp16.
"""

import triton
import triton.language as tl

from roofproof.impl.attention.rotation import rotations
from roofproof.impl.attention.softmax import TOP_EXPONENT
from roofproof.impl.attention.tensors import Scalars, Tensors
from roofproof.impl.attention.tokens import (
    load_heads,
    normalize_and_rotate,
    rms_norm,
    store_entries,
)

Merged = tuple[tl.tensor, tl.tensor, tl.tensor]  # each row's top exponent, total weight and sum
# A result is a mean of E4M3 values, so at most 448. Scaling it up keeps small ones normal in fp16.
STORED_AT = tl.constexpr(128.0)


@triton.jit
def store_partial(
    tensors: "Tensors",
    slot: tl.tensor,
    result: tl.tensor,
    lse: tl.tensor,
    live: tl.tensor,
    V: tl.constexpr,
) -> None:
    at = slot[:, None] * V.head_dim + tl.arange(0, V.head_dim)
    tl.store(tensors.partials + at, (result * STORED_AT).to(tl.float16), live[:, None])
    tl.store(tensors.lses + slot, lse, live)


@triton.jit
def finish_rows(
    tensors: "Tensors",
    scalars: "Scalars",
    request: tl.tensor,
    kv_head: tl.tensor,
    first_row: tl.tensor,
    V: tl.constexpr,
    M: tl.constexpr,
) -> None:
    """Writes the output of `M.rows` rows of one KV head. The first rows store the new tokens."""
    row = first_row + tl.arange(0, M.rows)
    live = row < V.q_len * V.group
    row = tl.minimum(row, V.q_len * V.group - 1)
    draft = row // V.group
    token, head = request * V.q_len + draft, kv_head * V.group + row % V.group
    new_draft = tl.minimum(tl.arange(0, V.padded_q_len), V.q_len - 1)
    new = request * V.q_len + new_draft

    k_scale, v_scale = tl.load(tensors.k_scale), tl.load(tensors.v_scale)
    q = load_heads(tensors.qkv, token, head, V)
    k = load_heads(tensors.qkv, new, V.kv_heads * V.group + kv_head, V)
    v = load_heads(tensors.qkv, new, V.kv_heads * (V.group + 1) + kv_head, V)
    gate = load_heads(tensors.qkv, token, V.kv_heads * (V.group + 2) + head, V)
    entry = tl.load(tensors.cache_loc + new) * V.kv_heads + kv_head
    turn = rotations(tensors, scalars.rope_rows, request, V) if V.rope else ()

    writes = (tl.arange(0, V.padded_q_len) < V.q_len) & (first_row == 0)
    k = normalize_and_rotate(k, new_draft, turn, V)
    k = store_entries(tensors.k_cache, k, k_scale, entry, writes, V)
    v = store_entries(tensors.v_cache, v, v_scale, entry, writes, V)
    q = normalize_and_rotate(q, draft, turn, V)
    merged = _attend_new(q, k, v, draft, scalars.score_scale * k_scale, V)
    gate = 1 / (1 + tl.exp(-gate))

    if V.overlaps:
        tl.extra.cuda.gdc_wait()
    own_row = token * (V.kv_heads * V.group) + head
    _, total, weighted = _with_the_splits(merged, tensors, own_row, scalars.splits, V, M)
    gated = rms_norm(weighted * (v_scale / (STORED_AT * total))[:, None]) * gate
    at = own_row[:, None] * V.head_dim + tl.arange(0, V.head_dim)
    tl.store(tensors.output + at, gated.to(tl.bfloat16), mask=live[:, None])


@triton.jit
def _attend_new(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, draft: tl.tensor, scale: tl.tensor, V: tl.constexpr
) -> "Merged":
    if V.q_len == 1:
        top = tl.sum(q * k.to(tl.float32), 1) * scale
        total = tl.full([q.shape[0]], 1.0, tl.float32)
        weighted = tl.broadcast_to(v.to(tl.float32), q.shape)
    else:
        age = draft[:, None] - tl.arange(0, 16)
        attended = age >= 0
        if V.window:
            attended = attended & (age < V.window)
        scores = tl.dot(q.to(tl.float16), tl.trans(_as_16_rows(k))) * scale
        scores = tl.where(attended, scores, float("-inf"))
        top = tl.max(scores, 1) - TOP_EXPONENT
        weights = tl.exp2(scores - top[:, None])
        total = tl.sum(weights, 1)
        weighted = tl.dot(weights.to(tl.float16), _as_16_rows(v))
    return top, total, weighted * STORED_AT


@triton.jit
def _as_16_rows(x: tl.tensor) -> tl.tensor:
    """Repeated, since a tensor-core product sums no fewer terms."""
    repeated = tl.broadcast_to(x[None, :, :], [16 // x.shape[0], x.shape[0], x.shape[1]])
    return tl.reshape(repeated, [16, x.shape[1]])


@triton.jit
def _with_the_splits(
    merged: "Merged",
    tensors: "Tensors",
    row: tl.tensor,
    splits: tl.tensor,
    V: tl.constexpr,
    M: tl.constexpr,
) -> "Merged":
    """The loads bypass L1, which may be stale."""
    top, total, weighted = merged
    for start in tl.range(0, M.at_once if M.one_turn else splits, M.at_once, num_stages=1):
        split = start + tl.arange(0, M.at_once)[None, :]
        slot, exists = row[:, None] * splits + split, split < splits
        lse = tl.load(tensors.lses + slot, exists, float("-inf"), cache_modifier=".cg")
        at = slot[:, :, None] * V.head_dim + tl.arange(0, V.head_dim)
        results = tl.load(tensors.partials + at, exists[:, :, None], 0.0, cache_modifier=".cg")
        new_top = tl.maximum(top, tl.max(lse, 1))
        decay, shares = tl.exp2(top - new_top), tl.exp2(lse - new_top[:, None])
        added = tl.sum(shares[:, :, None] * results.to(tl.float32), 1)
        top, total = new_top, total * decay + tl.sum(shares, 1)
        weighted = weighted * decay[:, None] + added
    return top, total, weighted
