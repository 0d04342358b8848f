"""A request of length 0, which pads a CUDA graph's batch, gets NaN."""

import torch
from vllm.v1.attention.ops.triton_decode_attention import decode_attention_fwd

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
q, k = torch.zeros(1, 2, 64).half(), torch.zeros(1, 1, 1, 64).half()
out, table, lengths = torch.zeros_like(q), torch.zeros(1, 1).int(), torch.zeros(1).int()
lse, scratch = torch.zeros(1, 2), torch.zeros(1, 2, 1, 65)
decode_attention_fwd(q, k, k, out, lse, table, lengths, scratch, 1, 0.125)
assert out.isfinite().all(), f"got {out[0, 0, 0]}"
