"""Liger-Kernel's RMSNorm and cross-entropy, with their backward passes.

pip install --no-deps liger-kernel==0.8.7
roofproof check --op examples/liger_operators.py:rms_norm
"""

from typing import Any

import torch
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from torch import Tensor
from torch.nn import functional

from roofproof.testing import supports

_DTYPES = [torch.bfloat16, torch.float16, torch.float32]
_EPSILON = 1e-6
_IGNORED = -100


def _trained(*shape: int, dtype: torch.dtype) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True)


def _plain_rms_norm(x: Tensor, weight: Tensor, model: str) -> Tensor:
    wide = x.float()
    normed = wide / (wide.square().mean(-1, keepdim=True) + _EPSILON).sqrt()
    if model == "gemma":
        return (normed * (1 + weight.float())).to(x.dtype)
    return normed.to(x.dtype) * weight


def _rms_norm_inputs(rows: int, cols: int, model: str, dtype: torch.dtype) -> dict[str, Any]:
    return {
        "x": _trained(rows, cols, dtype=dtype),
        "weight": _trained(cols, dtype=dtype),
        "model": model,
    }


@supports(
    inputs=_rms_norm_inputs,
    sizes={
        "rows": range(1, 2**20 + 1),
        "cols": range(1, 16384 + 1),  # Llama 3.1 405B's hidden size
        "model": ["llama", "gemma"],
        "dtype": _DTYPES,
    },
    reference=_plain_rms_norm,
    features=["strided"],
)
def rms_norm(x: Tensor, weight: Tensor, model: str) -> Any:
    """Gemma's weight is an offset from 1. In place, it would overwrite the upstream gradient."""
    offset, in_place = float(model == "gemma"), False
    return LigerRMSNormFunction.apply(x, weight, _EPSILON, offset, model, in_place)


def _plain_cross_entropy(
    logits: Tensor, target: Tensor, smoothing: float, softcap: float | None, reduction: str
) -> Tensor:
    wide = logits.float()
    capped = softcap * (wide / softcap).tanh() if softcap else wide
    loss = functional.cross_entropy(capped, target, label_smoothing=smoothing, reduction=reduction)
    return loss.to(logits.dtype)


def _cross_entropy_inputs(
    tokens: int, vocabulary: int, dtype: torch.dtype, **options: Any
) -> dict[str, Any]:
    target = torch.randint(vocabulary, (tokens,), device="cuda")
    target[1::4] = _IGNORED  # as a prompt's tokens are
    return {"logits": _trained(tokens, vocabulary, dtype=dtype), "target": target, **options}


@supports(
    inputs=_cross_entropy_inputs,
    sizes={
        "tokens": range(1, 2**15 + 1),
        "vocabulary": range(1, 2**18 + 1),  # Gemma 3's
        "smoothing": [0.0, 0.1],
        "softcap": [None, 30.0],  # Gemma 2's
        "reduction": ["mean", "sum", "none"],
        "dtype": _DTYPES,
    },
    reference=_plain_cross_entropy,
)
def cross_entropy(
    logits: Tensor, target: Tensor, smoothing: float, softcap: float | None, reduction: str
) -> Any:
    """It writes the gradient over the logits, so it gets a clone."""
    class_weights, z_loss = None, 0.0
    return LigerCrossEntropyFunction.apply(
        logits.clone(), target, class_weights, _IGNORED, z_loss, smoothing, reduction, softcap
    )[0]
