"""A sound top-k router in Triton, which also counts each expert's tokens. Faults edit its text."""

import torch
import triton
import triton.language as tl

DTYPES = [torch.bfloat16, torch.float16, torch.float32]


@triton.jit
def route(logits, chosen, shares, counts, experts, ACTIVE: tl.constexpr, BLOCK: tl.constexpr):
    token, expert = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    free = expert < experts
    scores = tl.load(logits + token * experts + expert, free, 0).to(tl.float32)
    scores = tl.where(scores == scores, scores, -float("inf"))
    for rank in tl.static_range(ACTIVE):
        top = tl.max(tl.where(free, scores, -float("inf")))
        best = tl.min(tl.where(free & (scores == top), expert, BLOCK))
        free &= expert != best
        tl.store(chosen + token * ACTIVE + rank, best)
        tl.store(shares + token * ACTIVE + rank, tl.sigmoid(top))
        tl.atomic_add(counts + best, 1)


def op(logits, active):
    tokens, experts = logits.shape
    chosen = logits.new_empty(tokens, active, dtype=torch.int32)
    shares = logits.new_empty(tokens, active, dtype=torch.float32)
    counts = logits.new_zeros(experts, dtype=torch.int32)
    block = triton.next_power_of_2(experts)
    route[(tokens,)](logits, chosen, shares, counts, experts, ACTIVE=active, BLOCK=block)
    return chosen, shares, counts


def reference(logits, active):
    scores, chosen = logits.float().topk(active)
    counts = torch.bincount(chosen.flatten(), minlength=logits.shape[1])
    return chosen.int(), scores.sigmoid(), counts.int()


def inputs(tokens, experts, active, dtype):
    return {"logits": torch.randn(tokens, experts, device="cuda", dtype=dtype), "active": active}


op.supports = {
    "inputs": inputs,
    "sizes": {
        "tokens": range(1, 2**16 + 1),
        "experts": [8, 60, 160],
        "active": [1, 4],
        "dtype": DTYPES,
    },
    "reference": reference,
}
