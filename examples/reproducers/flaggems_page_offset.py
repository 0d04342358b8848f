"""A page's offset is 32 bits, so it wraps at 2³¹ elements of a cache.

Here the 8 GiB of the pool are allocated and hardly touched.
"""

import torch
from flag_gems.ops.attention import flash_attn_varlen_func

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
memory = torch.empty(2**22 + 1, 16, 1, 64, dtype=torch.half)
cache, page = memory[2**21 :], 2**21
memory[0], cache[page] = 0, 1  # the wrapped offset lands on the first
q, starts, one = torch.zeros(1, 1, 64).half(), torch.arange(2).int(), torch.ones(1).int()
table = page * one[None]
out = flash_attn_varlen_func(q, cache, cache, 1, starts, 1, seqused_k=one, block_table=table)
assert (out == 1).all(), f"got {out[0, 0, 0]}, want 1"
