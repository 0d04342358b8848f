"""In a batch of decodes with grouped heads, the log-sum-exps go to the wrong requests."""

import torch
from flag_gems.ops.attention import flash_attn_varlen_func

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
# Every score is 0, so a request's exp(lse) is its length.
q, k = torch.zeros(2, 2, 64).half(), torch.zeros(1, 16, 1, 64).half()
starts, lengths = torch.arange(3).int(), torch.tensor([1, 5]).int()
paging = {"seqused_k": lengths, "block_table": torch.zeros(2, 1).int()}
_, lse = flash_attn_varlen_func(q, k, k, 1, starts, 5, **paging, return_softmax_lse=True)
got = lse.exp().round().int().tolist()  # for each head, and then each request
assert got == [[1, 5], [1, 5]], f"got {got}, want [[1, 5], [1, 5]]"
