"""Liger-Kernel's operators. Each subject imports its own, since an old release lacks some."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

DTYPES = [torch.bfloat16, torch.float32]  # those of Liger's tests
EPSILON = 1e-6


def _trained(*shape: int, dtype: torch.dtype) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True)


def rms_norm(x: Tensor, weight: Tensor) -> Any:
    """As Llama casts it. Not in place, so the upstream gradient is left as it is."""
    from liger_kernel.ops.rms_norm import LigerRMSNormFunction

    return LigerRMSNormFunction.apply(x, weight, EPSILON, 0.0, "llama", False)


def _plain_rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return weight * (wide / (wide.square().mean(-1, keepdim=True) + EPSILON).sqrt()).to(x.dtype)


def _rms_norm_inputs(rows: int, cols: int, dtype: torch.dtype) -> dict[str, Any]:
    """Up to a million tokens. The widths are Qwen3's: of a head, and of its hidden states."""
    return {"x": _trained(rows, cols, dtype=dtype), "weight": _trained(cols, dtype=dtype)}


vars(rms_norm)["supports"] = {
    "inputs": _rms_norm_inputs,
    "sizes": {"rows": range(1, 2**20 + 1), "cols": [128, 1024, 2560, 4096, 5120], "dtype": DTYPES},
    "reference": _plain_rms_norm,
}


def geglu(gate: Tensor, up: Tensor) -> Any:
    """The backward pass writes the gradients over its inputs, so it gets clones."""
    from liger_kernel.ops.geglu import LigerGELUMulFunction

    return LigerGELUMulFunction.apply(gate.clone(), up.clone())


def _plain_geglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.gelu(gate, approximate="tanh") * up


def _geglu_inputs(rows: int, cols: int, dtype: torch.dtype) -> dict[str, Any]:
    """Up to Gemma 3's context, and any width up to that of its largest MLP."""
    return {"gate": _trained(rows, cols, dtype=dtype), "up": _trained(rows, cols, dtype=dtype)}


vars(geglu)["supports"] = {
    "inputs": _geglu_inputs,
    "sizes": {"rows": range(1, 2**17 + 1), "cols": range(1, 21504 + 1), "dtype": DTYPES},
    "reference": _plain_geglu,
}


def moe(x: Tensor, gate_up: Tensor, down: Tensor, chosen: Tensor, shares: Tensor) -> Any:
    """Each token's chosen SwiGLU experts, summed by their shares."""
    from liger_kernel.ops.fused_moe import LigerFusedMoEFunction

    return LigerFusedMoEFunction.apply(x, gate_up, down, chosen, shares)


def _plain_moe(x: Tensor, gate_up: Tensor, down: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
    gate, up = torch.einsum("th,eih->tei", x, gate_up).chunk(2, dim=-1)
    share_of_each = x.new_zeros(len(x), len(down)).scatter(1, chosen.long(), shares)
    return torch.einsum("tei,ehi->th", functional.silu(gate) * up * share_of_each[..., None], down)


def _moe_inputs(
    tokens: int, experts: int, active: int, hidden: int, inner: int, dtype: torch.dtype
) -> dict[str, Any]:
    """The kernels take any size. The tops are Qwen3-235B-A22B's, with its context."""
    active = min(active, experts)
    first = torch.randint(experts, (tokens, 1), device="cuda")
    return {
        "x": _trained(tokens, hidden, dtype=dtype),
        "gate_up": _trained(experts, 2 * inner, hidden, dtype=dtype),
        "down": _trained(experts, hidden, inner, dtype=dtype),
        "chosen": ((first + torch.arange(active, device="cuda")) % experts).int(),
        "shares": torch.rand(tokens, active, device="cuda", dtype=dtype, requires_grad=True),
    }


vars(moe)["supports"] = {
    "inputs": _moe_inputs,
    "sizes": {
        "tokens": range(1, 2**17 + 1),
        "experts": range(1, 128 + 1),
        "active": range(1, 8 + 1),
        "hidden": range(1, 4096 + 1),
        "inner": range(1, 1536 + 1),
        "dtype": DTYPES,
    },
    "reference": _plain_moe,
}
