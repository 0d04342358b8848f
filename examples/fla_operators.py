"""flash-linear-attention's chunked linear attention with a gate per head, and its backward pass.

pip install --no-deps fla-core==0.6.2 einops==0.8.2
roofproof check --op examples/fla_operators.py:simple_gla
"""

from typing import Any

import torch
from fla.ops.simple_gla import chunk_simple_gla
from torch import Tensor
from torch.nn import functional

from roofproof.testing import supports


def _plain_simple_gla(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """The recurrence unrolled: token s reaches token t decayed by the gates after s, up to t."""
    q, k, v, g = (x.transpose(1, 2) for x in (q, k, v, g))
    since_the_start = g.cumsum(-1)[..., None]
    decay = (since_the_start - since_the_start.mT).tril().exp().tril()
    kept = since_the_start.exp()
    out = (q @ k.mT * decay).to(v.dtype) @ v + q @ state.to(q.dtype) * kept
    added = (k * decay[..., -1, :, None]).to(v.dtype).mT @ v
    out = (out / q.shape[-1] ** 0.5).to(v.dtype)
    return out.transpose(1, 2), state * kept[..., -1:, :] + added


def _inputs(
    batch: int, tokens: int, heads: int, key_dim: int, value_dim: int, dtype: torch.dtype
) -> dict[str, Tensor]:
    shape = (batch, tokens, heads)
    inputs = {
        "q": torch.randn(*shape, key_dim, device="cuda", dtype=dtype),
        "k": torch.randn(*shape, key_dim, device="cuda", dtype=dtype),
        "v": torch.randn(*shape, value_dim, device="cuda", dtype=dtype),
        # Divided as in fla's layer, so that a token still counts in the next chunk.
        "g": functional.logsigmoid(torch.randn(shape, device="cuda")) / 16,
        "state": torch.randn(batch, heads, key_dim, value_dim, device="cuda"),
    }
    return {name: x.requires_grad_() for name, x in inputs.items()}


@supports(
    inputs=_inputs,
    sizes={
        "batch": range(1, 8 + 1),
        "tokens": range(1, 2**17 + 1),
        "heads": range(1, 32 + 1),
        "key_dim": range(2, 128 + 1, 2),  # its backward pass refuses odd widths in 16 bits
        "value_dim": range(2, 256 + 1, 2),
        "dtype": [torch.bfloat16, torch.float16, torch.float32],
    },
    reference=_plain_simple_gla,
    features=["strided"],
)
def simple_gla(q: Tensor, k: Tensor, v: Tensor, g: Tensor, state: Tensor) -> Any:
    """Each token decays the state by exp(g) and adds k⊗v. It gives the outputs and the state."""
    return chunk_simple_gla(q, k, v, g, initial_state=state, output_final_state=True)
