"""Latent attention's offset of a page is 32 bits, so it wraps past 3,728,270 tokens.

Here the 8 GiB of the pool are allocated and hardly touched.
"""

import torch
from flag_gems.fused.flash_mla import flash_mla

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
page, page_elements = 2**31 // (64 * 576) + 1, 64 * 576
memory = torch.empty(2**31 + (page + 1) * page_elements, dtype=torch.half)
cache = memory[2**31 :].view(-1, 64, 1, 576)
memory[: 2 * page_elements], cache[page] = 0, 1  # the wrapped offset lands in the first
q, one = torch.zeros(1, 1, 1, 576).half(), torch.ones(1).int()
out = flash_mla(q, page * one[None], cache, None, 64, 1, 1, one, 1, 1, 576, 512, True)
assert (out == 1).all(), f"got {out[0, 0, 0, 0]}, want 1"
