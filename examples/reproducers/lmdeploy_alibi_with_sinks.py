"""ALiBi takes a query's own key to be at a distance of 1, so a sink gets too much weight."""

import torch
from lmdeploy.pytorch.kernels.cuda.pagedattention import flash_attn_with_kvcache

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
# One key with a score of 0 and a value of 1, beside a sink of 0.
q, k = torch.zeros(1, 1, 64).half(), torch.zeros(1, 16, 1, 64).half()
lengths, table = torch.ones(1).int(), torch.zeros(1, 1).int()
slopes, sinks = torch.ones(1), torch.zeros(1)
out = flash_attn_with_kvcache(q, k, k + 1, lengths, table, alibi_slopes=slopes, sinks=sinks)
assert (out == 0.5).all(), f"got {out[0, 0, 0]:.2f}, want 0.50"
