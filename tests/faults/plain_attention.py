"""Sound split-KV attention in plain torch, with every feature. Faults edit its text."""

import torch

SPLIT = 256


def round_query(q, cache):
    return q


def round_entries(entries, dtype):
    return entries


def round_weights(weights, dtype):
    return weights


def gather(cache, pages, position):
    page_size = cache.shape[1]
    return cache[pages[position // page_size].long(), position % page_size].float()


def one_request(q, k_cache, v_cache, pages, length, dtype, o):
    heads, kv_heads = q.shape[1], k_cache.shape[2]
    kv_head = torch.arange(heads) // (heads // kv_heads)
    own = torch.arange(length - len(q), length)[:, None]
    window, cap, slopes, sinks = (o[key] for key in ("window", "softcap", "alibi_slopes", "sinks"))
    first = max(0, length - len(q) - window + 1) if window else 0
    top = torch.full((heads, len(q), 1), -1e30)
    total, acc = torch.zeros_like(top), torch.zeros(heads, len(q), v_cache.shape[-1])
    for start in range(first, length, SPLIT):
        position = torch.arange(start, min(start + SPLIT, length))
        k = round_entries(gather(k_cache, pages, position) * o.get("k_scale", 1), dtype)
        v = round_entries(gather(v_cache, pages, position) * o.get("v_scale", 1), dtype)
        scores = torch.einsum("qhe,nhe->hqn", q, k[:, kv_head]) * o["sm_scale"]
        if cap:
            scores = cap * torch.tanh(scores / cap)
        if slopes is not None:
            scores = scores - slopes[:, None, None] * (own - position)
        seen = position <= own
        if window:
            seen = seen & (position > own - window)
        scores = scores.masked_fill(~seen, -torch.inf)
        new_top = torch.maximum(top, scores.amax(-1, keepdim=True))
        weights, decay = (scores - new_top).exp(), (top - new_top).exp()
        total = total * decay + weights.sum(-1, keepdim=True)
        added = torch.einsum("hqn,nhe->hqe", round_weights(weights, dtype), v[:, kv_head])
        acc, top = acc * decay + added, new_top
    lse = top + total.log()
    if sinks is not None:
        lse = torch.logaddexp(lse, sinks[:, None, None])
    out = acc * (top - lse).exp()
    return out.transpose(0, 1), lse[..., 0].T


def attend(q, k_cache, v_cache, page_table, kv_lens, cu_seqlens_q, **o):
    out = torch.zeros(*q.shape[:2], v_cache.shape[-1], dtype=q.dtype)
    lse, starts = torch.zeros(q.shape[:2]), cu_seqlens_q.tolist()
    for request, length in enumerate(kv_lens.tolist()):
        rows = slice(starts[request], starts[request + 1])
        if length == 0:
            continue
        queries, pages = round_query(q[rows].float(), k_cache), page_table[request]
        out[rows], lse[rows] = one_request(queries, k_cache, v_cache, pages, length, q.dtype, o)
    return out, lse


attend.supports = {
    "cache": ["bf16", "fp16", "e4m3", "e5m2"],
    "head_dims": [64, 80, (48, 32), (144, 128)],
    "page_sizes": [1, 16, 48],
    "features": [
        "window",
        "softcap",
        "sinks",
        "alibi",
        "lse",
        "strided",
        "empty_requests",
        "shared_pages",
        "latent",
        "batch_invariant",
    ],
    "rounds": {},
}
