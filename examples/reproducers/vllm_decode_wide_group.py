"""With 34 query heads and 2 KV heads, heads 17 to 31 read the first KV head."""

import torch
from vllm.v1.attention.ops.triton_decode_attention import decode_attention_fwd

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
q, k = torch.zeros(1, 34, 64).half(), torch.zeros(1, 1, 2, 64).half()
v, out = k + torch.arange(2)[:, None], torch.empty_like(q)  # each KV head holds its own number
table, lengths = torch.zeros(1, 1).int(), torch.ones(1).int()
lse, scratch = torch.empty(1, 34), torch.empty(1, 34, 1, 65)
decode_attention_fwd(q, k, v, out, lse, table, lengths, scratch, 1, 0.125)
wrong = (out[0, :, 0] != torch.arange(34) // 17).nonzero().flatten().tolist()
assert not wrong, f"heads {wrong} read the wrong KV head"
