"""aiter's Triton unified attention, for AMD's GPUs. aiter is not on PyPI, and need not be built.

git clone https://github.com/ROCm/aiter
git -C aiter checkout e4048607a535ace3a2b51ded31b1c8c2d45c0879
PYTHONPATH=aiter roofproof check --attention examples/aiter_attention.py:unified --gpu mi300x
"""

from typing import Any

import torch
from engine_kernels import kernel_file
from torch import Tensor

from roofproof.spec.attention.supports import supports

_file = kernel_file("aiter", "unified_attention")
_FP8 = ["e4m3"] if _file.e4m3_dtype == torch.float8_e4m3fn else []  # an MI300X has another format


@supports(
    cache=["bf16", "fp16", *_FP8],
    head_dims=[64, 96, 128],
    page_sizes=[16, 64],
    min_q_len=1,
    features=["window", "softcap", "alibi", "sinks", "strided", "empty_requests", "shared_pages"],
)
def unified(
    q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor, starts: Tensor, **o: Any
) -> Tensor:
    out = torch.zeros_like(q)
    _file.unified_attention(
        q,
        k,
        v,
        out,
        cu_seqlens_q=starts,
        max_seqlen_q=int(starts.diff().max()),
        seqused_k=lengths,
        max_seqlen_k=int(lengths.max()),
        block_table=table,
        causal=True,
        softmax_scale=o["sm_scale"],
        window_size=(o["window"] - 1, 0) if o["window"] else (-1, -1),
        q_descale=None,
        k_descale=o.get("k_scale"),
        v_descale=o.get("v_scale"),
        **{name: o[name] for name in ("softcap", "alibi_slopes", "sinks")},
    )
    return out
