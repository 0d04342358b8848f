"""With ALiBi, a prefill ignores the window."""

import torch
from vllm.v1.attention.ops.prefix_prefill import context_attention_fwd

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
q = torch.zeros(2, 1, 64).half()
v, out, starts = q + torch.arange(2)[:, None, None], torch.empty_like(q), torch.tensor([0, 2]).int()
caches = torch.zeros(1, 1, 8, 16, 8).half(), torch.zeros(1, 1, 64, 16).half()
context_attention_fwd(
    q,
    q,
    v,
    out,
    "auto",
    *caches,
    torch.zeros(1, 16).int(),
    starts,
    starts[1:],
    2,
    2,
    torch.ones(()),
    torch.ones(()),
    alibi_slopes=torch.zeros(1),
    sliding_window=1,
)
assert out[1, 0, 0] == 1, f"got {out[1, 0, 0]}, want 1: the second token sees only itself"
