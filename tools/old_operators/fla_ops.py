"""flash-linear-attention's operators. Each subject imports its own, since releases differ."""

import sys
from typing import Any
from unittest.mock import Mock

import torch
from torch import Tensor
from torch.nn import functional

DTYPES = [torch.bfloat16, torch.float32]


def _random(*shape: int, dtype: torch.dtype, trained: bool = False) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype, requires_grad=trained)


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _rows(rows: int, cols: int, dtype: torch.dtype) -> dict[str, Any]:
    return {"x": _random(rows, cols, dtype=dtype)}


def relu_squared(x: Tensor) -> Any:
    """RWKV-7's activation. Any width, up to that of an MLP on 4,096 channels."""
    from fla.ops.rwkv7.channel_mixing import rwkv_relu_and_square_fwd

    return rwkv_relu_and_square_fwd(x, inplace=False)


vars(relu_squared)["supports"] = {
    "inputs": _rows,
    "sizes": {"rows": range(1, 2**16 + 1), "cols": range(1, 16384 + 1), "dtype": DTYPES},
    "reference": lambda x: x.relu().square(),
}


def softmax(x: Tensor) -> Any:
    """It takes any width. The tops are a million tokens, and a usual hidden size."""
    from fla.ops.utils.softmax import softmax_fwd

    return softmax_fwd(x, dtype=x.dtype)


vars(softmax)["supports"] = {
    "inputs": _rows,
    "sizes": {"rows": range(1, 2**20 + 1), "cols": range(1, 4096 + 1), "dtype": DTYPES},
    "reference": lambda x: x.softmax(-1),
}


def kda(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor) -> Any:
    """The delta rule with a decay for each channel of a key, as it decodes."""
    from fla.ops.kda import fused_recurrent_kda

    return fused_recurrent_kda(q, k, v, g=g, beta=beta, initial_state=state, **_DECODING)


def gated_delta_rule(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor
) -> Any:
    """The delta rule with a decay for each head, as it decodes."""
    from fla.ops.gated_delta_rule import fused_recurrent_gated_delta_rule as rule

    return rule(q, k, v, g=g, beta=beta, initial_state=state, **_DECODING)


def _plain_delta_rule(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    q, k = (x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt() for x in (_wide(q), _wide(k)))
    decay = g.exp().reshape(*beta.shape, -1, 1)
    outputs = []
    for t in range(q.shape[1]):
        state = state * decay[:, t]
        error = v[:, t] - torch.einsum("bhk,bhkv->bhv", k[:, t], state)
        state = state + torch.einsum("bhk,bhv->bhkv", k[:, t], beta[:, t, :, None] * error)
        outputs.append(torch.einsum("bhk,bhkv->bhv", q[:, t], state) / q.shape[-1] ** 0.5)
    return torch.stack(outputs, dim=1).to(v.dtype), state


def _gated_delta_rule_inputs(
    batch: int, tokens: int, heads: int, head_dim: int, dtype: torch.dtype
) -> dict[str, Any]:
    """fla's layers decode up to 64 tokens so. The heads are Qwen3.5's, and the batch is vLLM's."""
    return {name: _random(batch, tokens, heads, head_dim, dtype=dtype) for name in "qkv"} | {
        "g": -torch.rand(batch, tokens, heads, device="cuda"),
        "beta": torch.rand(batch, tokens, heads, device="cuda", dtype=dtype),
        "state": _random(batch, heads, head_dim, head_dim, dtype=torch.float32),
    }


def _kda_inputs(**sizes: Any) -> dict[str, Any]:
    inputs = _gated_delta_rule_inputs(**sizes)
    return inputs | {"g": -torch.rand(inputs["k"].shape, device="cuda")}


_DECODING = {"output_final_state": True, "use_qk_l2norm_in_kernel": True}
_DELTA_RULE = {
    "sizes": {
        "batch": range(1, 1024 + 1),
        "tokens": range(1, 64 + 1),
        "heads": range(1, 64 + 1),
        "head_dim": range(1, 128 + 1),
        "dtype": DTYPES,
    },
    "reference": _plain_delta_rule,
}
vars(kda)["supports"] = _DELTA_RULE | {"inputs": _kda_inputs}
vars(gated_delta_rule)["supports"] = _DELTA_RULE | {"inputs": _gated_delta_rule_inputs}


def deltaformer(q: Tensor, k: Tensor, v: Tensor, beta: Tensor, chunk: int) -> Any:
    """DeltaFormer's corrected values. The attention that follows them is flash-attn's."""
    sys.modules.setdefault("fla.layers.utils", Mock())  # for that attention; not in `fla-core`
    from fla.ops.deltaformer.parallel import ParallelDeltaformerFunction

    return ParallelDeltaformerFunction.apply(q, k, v, beta, chunk, None)


def _plain_deltaformer(q: Tensor, k: Tensor, v: Tensor, beta: Tensor, chunk: int) -> Tensor:
    """Each value, less `beta` times the attention to the corrected values before it."""
    corrected = v[:, :1]
    for t in range(1, v.shape[1]):
        scores = torch.einsum("bhd,bshd->bhs", _wide(q[:, t]), _wide(k[:, :t])) / q.shape[-1] ** 0.5
        recalled = torch.einsum("bhs,bshd->bhd", scores.softmax(-1).to(v.dtype), corrected)
        corrected = torch.cat([corrected, (v[:, t] - beta[:, t, :, None] * recalled)[:, None]], 1)
    return corrected


def _deltaformer_inputs(
    batch: int, chunks: int, chunk: int, heads: int, head_dim: int, dtype: torch.dtype
) -> dict[str, Any]:
    """The tops are those of fla's tests. Its backward pass takes whole chunks only."""
    shape = (batch, chunks * chunk, heads)
    return {name: _random(*shape, head_dim, dtype=dtype, trained=True) for name in "qkv"} | {
        "beta": torch.rand(shape, device="cuda", dtype=dtype, requires_grad=True),
        "chunk": chunk,
    }


vars(deltaformer)["supports"] = {
    "inputs": _deltaformer_inputs,
    "sizes": {
        "batch": range(1, 4 + 1),
        "chunks": range(1, 4 + 1),
        "chunk": range(1, 512 + 1),
        "heads": range(1, 4 + 1),
        "head_dim": [64, 128],
        "dtype": [torch.float16],
    },
    "reference": _plain_deltaformer,
}


def conv(x: Tensor, weight: Tensor, activation: str | None, state: Tensor | None = None) -> Any:
    """The short causal convolution of Mamba and DeltaNet."""
    from fla.modules.convolution import causal_conv1d

    return causal_conv1d(x, weight, initial_state=state, activation=activation)[0]


def conv_from_state(x: Tensor, weight: Tensor, activation: str | None, state: Tensor) -> Any:
    """It goes on from the last tokens of an earlier chunk."""
    return conv(x, weight, activation, state)


def conv_to_state(x: Tensor, weight: Tensor, activation: str | None, state: Tensor) -> Any:
    """It also returns the next state, less the oldest token: no later chunk reads that one."""
    from fla.modules.convolution import causal_conv1d

    y, state = causal_conv1d(
        x, weight, initial_state=state, output_final_state=True, activation=activation
    )
    return y, state[..., 1:]


def _plain_conv_to_state(
    x: Tensor, weight: Tensor, activation: str | None, state: Tensor
) -> tuple[Tensor, Tensor]:
    width = weight.shape[1]
    history = torch.cat([state[..., 1:], x.mT], dim=-1)
    y = (history.unfold(-1, width, 1) * weight[:, None]).sum(-1).mT
    return functional.silu(y) if activation else y, history[..., 1 - width :]


def _plain_conv(
    x: Tensor, weight: Tensor, activation: str | None, state: Tensor | None = None
) -> Tensor:
    state = x.new_zeros(len(x), *weight.shape) if state is None else state
    return _plain_conv_to_state(x, weight, activation, state)[0]


def _conv_inputs(
    batch: int, tokens: int, channels: int, width: int, activation: str | None, dtype: torch.dtype
) -> dict[str, Any]:
    """The widths are those of Mamba's kernel, and the top of the channels is Qwen3-Next's."""
    return {
        "x": _random(batch, tokens, channels, dtype=dtype, trained=True),
        "weight": _random(channels, width, dtype=dtype, trained=True),
        "activation": activation,
    }


def _conv_inputs_with_state(**sizes: Any) -> dict[str, Any]:
    shape = (sizes["batch"], sizes["channels"], sizes["width"])
    return _conv_inputs(**sizes) | {"state": _random(*shape, dtype=sizes["dtype"], trained=True)}


_CONV = {
    "inputs": _conv_inputs_with_state,
    "sizes": {
        "batch": range(1, 16 + 1),
        "tokens": range(1, 2**15 + 1),
        "channels": range(1, 8192 + 1),
        "width": [2, 3, 4],
        "activation": [None, "silu"],
        "dtype": DTYPES,
    },
    "reference": _plain_conv,
    "features": ["strided"],
}
vars(conv)["supports"] = _CONV | {"inputs": _conv_inputs}
vars(conv_from_state)["supports"] = _CONV
vars(conv_to_state)["supports"] = _CONV | {"reference": _plain_conv_to_state}
