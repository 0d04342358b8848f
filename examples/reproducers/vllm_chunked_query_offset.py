"""A query's offset is 32 bits, so it wraps at 2³¹ elements: 131,072 tokens of 128 heads of 128.

Here three queries lie 2³⁰ elements apart, in 8 GiB that are allocated and hardly touched.
"""

import torch
from vllm.v1.attention.ops.prefix_prefill import context_attention_fwd

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
memory = torch.empty(2**32 + 64, dtype=torch.half)
memory[:64] = torch.nan  # where the wrapped offset lands
q = memory.as_strided((3, 1, 64), (2**30, 64, 1), 2**31).zero_()
k, out, starts = torch.ones(3, 1, 64).half(), torch.empty(3, 1, 64).half(), torch.tensor([0, 3])
caches = torch.zeros(1, 1, 8, 16, 8).half(), torch.zeros(1, 1, 64, 16).half()
context_attention_fwd(
    q,
    k,
    k,
    out,
    "auto",
    *caches,
    torch.zeros(1, 16).int(),
    starts.int(),
    starts[1:].int(),
    3,
    3,
    torch.ones(()),
    torch.ones(()),
)
assert (out == 1).all(), f"got {out[:, 0, 0].tolist()}, want ones"
