"""NaN in a value behind the window reaches the output."""

import torch
from flag_gems.ops.attention import flash_attn_varlen_func

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
q, k = torch.zeros(1, 1, 64).half(), torch.zeros(2, 16, 1, 64).half()
v, starts = k + 1, torch.arange(2).int()
v[0] = torch.nan  # a whole page, which the window of 4 has left
paging = {"seqused_k": torch.tensor([32]).int(), "block_table": torch.arange(2).int()[None]}
out = flash_attn_varlen_func(q, k, v, 1, starts, 32, **paging, causal=True, window_size=(3, 0))
assert (out == 1).all(), f"got {out[0, 0, 0]}, want 1"
