"""Latent attention takes no scale, and uses 1 / sqrt(576). DeepSeek's is from a head of 192."""

import torch
from flag_gems.fused.flash_mla import flash_mla

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
# The first token has a q·k of 24 and values of 1. The second is all zeros.
q, cache = torch.zeros(1, 1, 1, 576).half(), torch.zeros(1, 64, 1, 576).half()
q[..., 0], cache[0, 0] = 24, 1
table, lengths = torch.zeros(1, 1).int(), torch.tensor([2]).int()
got = flash_mla(q, table, cache, None, 64, 1, 1, lengths, 1, 1, 576, 512, True)[0, 0, 0, 0]
want = torch.tensor(24 / 192**0.5).sigmoid()
assert (got - want).abs() < 0.01, f"got {got:.2f}, want {want:.2f}"
