"""The stride between pages is ignored, so a cache with interleaved keys and values is misread."""

import torch
from flag_gems.ops.attention import flash_attn_varlen_func

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
pool = torch.arange(4).half().view(2, 2, 1, 1, 1).repeat(1, 1, 16, 1, 64)
k, v = pool.unbind(1)  # the values of page 0 are 1, and those of page 1 are 3
q, starts, one = torch.zeros(1, 1, 64).half(), torch.arange(2).int(), torch.ones(1).int()
out = flash_attn_varlen_func(q, k, v, 1, starts, 1, seqused_k=one, block_table=one[None])
assert (out == 3).all(), f"got {out[0, 0, 0]}, want 3"
