"""With few tokens, the kernels read past `level_scales`, and what lies there reaches `v.grad`."""

import torch
from fla.ops.log_linear_attn import chunk_log_linear_attn

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
tokens, levels = 15, 5  # the levels are ceil(log2(tokens)) + 1, as in the project's own tests
memory = torch.full([2 * tokens * levels], torch.nan)
level_scales = memory[: tokens * levels].fill_(1).view(1, tokens, 1, levels)
q, k = torch.ones(1, tokens, 1, 64), torch.ones(1, tokens, 1, 64)
v, g = torch.ones(1, tokens, 1, 64, requires_grad=True), torch.zeros(1, tokens, 1)
out, _ = chunk_log_linear_attn(q, k, v, g, level_scales)
(gradient,) = torch.autograd.grad(out, v, torch.ones_like(out))
assert not gradient.isnan().any(), "the NaN after level_scales has reached the gradient of v"
