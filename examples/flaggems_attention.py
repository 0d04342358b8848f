"""FlagGems's Triton attention kernels, called as its patches for vLLM call them.

pip install --no-deps flag-gems==5.0.2
roofproof check --attention examples/flaggems_attention.py:varlen
"""

from typing import Any

from engine_kernels import kernel_file
from torch import Tensor

from roofproof.spec.attention.supports import supports

_varlen = kernel_file("flag_gems", "attention").flash_attn_varlen_func
_mla = kernel_file("flag_gems", "flash_mla").flash_mla
_VARLEN: dict[str, Any] = {
    "cache": ["bf16", "fp16"],
    "head_dims": [64, 96, 128],
    "page_sizes": [16, 48],
    "min_q_len": 1,
}
_FEATURES = ["window", "softcap", "alibi", "empty_requests", "shared_pages"]


@supports(features=[*_FEATURES, "lse"], **_VARLEN)
def varlen_with_lse(
    q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor, starts: Tensor, **o: Any
) -> tuple[Tensor, Tensor]:
    if k.stride() != v.stride():
        raise NotImplementedError("it asserts that the two caches have the same strides")
    out, lse = _varlen(
        q,
        k,
        v,
        max_seqlen_q=int(starts.diff().max()),
        cu_seqlens_q=starts,
        max_seqlen_k=int(lengths.max()),
        seqused_k=lengths,
        block_table=table,
        causal=True,
        softmax_scale=o["sm_scale"],
        window_size=(o["window"] - 1, 0) if o["window"] else (-1, -1),
        softcap=o["softcap"],
        alibi_slopes=o["alibi_slopes"],
        return_softmax_lse=True,
    )
    return out, lse.T


@supports(features=[*_FEATURES, "strided"], **_VARLEN)
def varlen(*tensors: Tensor, **o: Any) -> Tensor:
    """The output alone, so that excusing a wrong log-sum-exp hides no wrong output."""
    return varlen_with_lse(*tensors, **o)[0]


@supports(
    cache=["bf16", "fp16"],
    head_dims=[(576, 512)],
    page_sizes=[16, 64],
    max_q_len=1,
    features=["latent", "shared_pages"],
)
def latent(
    q: Tensor, k: Tensor, _: Tensor, table: Tensor, lengths: Tensor, starts: Tensor, sm_scale: float
) -> Tensor:
    """It takes no scale, and always uses 1 / sqrt(576)."""
    requests, heads, size = q.shape
    sizes = k.shape[1], requests, 1, lengths, heads, None, size, 512
    out: Tensor = _mla(q[:, None], table, k, None, *sizes, causal=True)
    return out[:, 0]
