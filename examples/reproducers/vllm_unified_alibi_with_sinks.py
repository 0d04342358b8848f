"""With ALiBi and sinks, a chunk's later queries give the sink too little weight."""

import torch
from vllm.v1.attention.ops.triton_unified_attention import unified_attention

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
q, k = torch.zeros(2, 1, 64).half(), torch.zeros(1, 16, 1, 64).half()
v, out, starts = torch.ones_like(k), torch.empty_like(q), torch.tensor([0, 2]).int()
unified_attention(
    q,
    k,
    v,
    out,
    starts,
    2,
    starts[1:],
    2,
    0.125,
    True,
    (-1, -1),
    torch.zeros(1, 16).int(),
    0,
    None,
    None,
    None,
    alibi_slopes=torch.ones(1),
    sinks=torch.zeros(1),
)
# The second query's logits are -1 and 0 for the keys, and 0 for the sink.
got, want = out[1, 0, 0].item(), torch.tensor([-1.0, 0, 0]).softmax(0)[:2].sum().item()
assert abs(got - want) < 0.01, f"got {got:.3f}, want {want:.3f}"
