"""A sound, autotuned linear attention in Triton, by chunks. Faults edit its text."""

import torch
import triton
import triton.language as tl

DTYPES = [torch.bfloat16, torch.float16, torch.float32]


@triton.autotune([triton.Config({"CHUNK": chunk}) for chunk in (16, 32)], key=[])
@triton.jit
def attend(q, k, v, out, final, tokens, scale, D: tl.constexpr, CHUNK: tl.constexpr):
    head, row, column = tl.program_id(0).to(tl.int64), tl.arange(0, CHUNK), tl.arange(0, D)
    state = tl.zeros([D, D], tl.float32)
    for start in range(0, tokens, CHUNK):
        at, live = (head * tokens + start + row)[:, None] * D + column, start + row < tokens
        queries = tl.load(q + at, live[:, None], 0)
        keys, values = tl.load(k + at, live[:, None], 0), tl.load(v + at, live[:, None], 0)
        scores = tl.where(row[:, None] >= row, tl.dot(queries, tl.trans(keys)), 0)
        result = tl.dot(scores.to(values.dtype), values) + tl.dot(queries, state.to(keys.dtype))
        tl.store(out + at, result * scale, live[:, None])
        state += tl.dot(tl.trans(keys), values)
    tl.store(final + head * D * D + column[:, None] * D + column, state)


def op(q, k, v):
    heads, tokens, size = q.shape
    out, final = torch.empty_like(v), v.new_empty(heads, size, size, dtype=torch.float32)
    attend[(heads,)](q, k, v, out, final, tokens, size**-0.5, D=size)
    return out, final


def reference(q, k, v):
    queries, keys, values = q.float(), k.float(), v.float()
    out = (queries @ keys.mT).tril() @ values / q.shape[-1] ** 0.5
    return out.to(v.dtype), keys.mT @ values


def inputs(heads, tokens, size, dtype):
    return {name: torch.randn(heads, tokens, size, device="cuda", dtype=dtype) for name in "qkv"}


op.supports = {
    "inputs": inputs,
    "sizes": {
        "heads": range(1, 2**17 + 1),
        "tokens": range(1, 2**16 + 1),
        "size": [16, 32],
        "dtype": DTYPES,
    },
    "reference": reference,
}
