"""With ALiBi, the log-sum-exp is shifted for all but a request's last query."""

import torch
from flag_gems.ops.attention import flash_attn_varlen_func

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
q, k = torch.zeros(2, 1, 64).half(), torch.zeros(1, 16, 1, 64).half()
starts = torch.tensor([0, 2]).int()
paging = {"seqused_k": starts[1:], "block_table": torch.zeros(1, 1).int()}
options = {"causal": True, "alibi_slopes": torch.ones(1), "return_softmax_lse": True}
_, lse = flash_attn_varlen_func(q, k, k, 2, starts, 2, **paging, **options)
assert lse[0, 0].abs() < 0.01, f"the first query has one score, of 0, and gets {lse[0, 0]:.2f}"
