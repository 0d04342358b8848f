"""With an FP8 cache, a weight under 2⁻¹⁰ of its tile's largest is rounded to zero."""

import torch
from sglang.kernels.ops.attention.decode_attention import decode_attention_fwd
from sglang.kernels.ops.attention.extend_attention import extend_attention_fwd

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
# The first token scores 7 and has no value. The other 1,100 score 0, and their values are 1.
q, k, v = torch.ones(1, 2, 64).half(), torch.zeros(1101, 1, 64), torch.ones(1101, 1, 64)
k[0], v[0] = 0.875, 0
cache, slots = (k.to(torch.float8_e4m3fn), v.to(torch.float8_e4m3fn)), torch.arange(1101)
decoded, extended = torch.empty_like(q), torch.empty_like(q)
decode_attention_fwd(
    q,
    *cache,
    decoded,
    torch.tensor([0, 1101]).int(),
    slots,
    torch.empty(1, 2, 1, 64),
    torch.empty(1, 2, 1),
    torch.ones(1).int(),
    1,
    0.125,
    1.0,
    1.0,
)
extend_attention_fwd(
    q,
    k[-1:].half(),
    v[-1:].half(),
    extended,
    *cache,
    torch.tensor([0, 1]),
    torch.tensor([0, 1100]).int(),
    slots,
    None,
    True,
    None,
    1,
    1.0,
    1.0,
    0.125,
)
got = [round(each[0, 0, 0].item(), 3) for each in (decoded, extended)]
assert min(got) > 0.45, f"decode and extend give {got}, want 0.50"
