"""With an FP8 cache in pages of 16, 34 query heads and 2 KV heads, some read the wrong KV head."""

import torch
from lmdeploy.messages import QuantPolicy
from lmdeploy.pytorch.kernels.cuda.pagedattention import flash_attn_with_kvcache

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
q, k = torch.zeros(1, 34, 64).half(), torch.zeros(2, 16, 2, 64)
v = k + torch.arange(2)[:, None]  # each KV head holds its own number
out = flash_attn_with_kvcache(
    q,
    k.to(torch.float8_e4m3fn),
    v.to(torch.float8_e4m3fn),
    cache_seqlens=torch.ones(1).int(),
    page_table=torch.zeros(1, 1).int(),
    k_scales_zeros=torch.ones(()),
    v_scales_zeros=torch.ones(()),
    quant_policy=QuantPolicy.FP8,
)
wrong = (out[0, :, 0] != torch.arange(34) // 17).nonzero().flatten().tolist()
assert not wrong, f"heads {wrong} read the wrong KV head"
