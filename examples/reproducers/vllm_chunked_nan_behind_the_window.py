"""A decode multiplies the values behind the window by zero, so NaN in a freed page spreads."""

import torch
from vllm.v1.attention.ops.chunked_prefill_paged_decode import chunked_prefill_paged_decode

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
q, k, v = (torch.ones(size).half() for size in [(1, 1, 64), (2, 1, 8, 16, 8), (2, 1, 64, 16)])
v[0] = torch.nan  # tokens 0 to 15 of 32, with a window of 8
out, table, starts = torch.empty_like(q), torch.arange(2)[None].int(), torch.arange(2).int()
chunked_prefill_paged_decode(
    q,
    q,
    q,
    out,
    "auto",
    k,
    v,
    table,
    starts,
    torch.tensor([32]).int(),
    32,
    1,
    torch.ones(()),
    torch.ones(()),
    sliding_window=8,
)
assert out[0, 0, 0] == 1, f"got {out[0, 0, 0]}, want 1"
