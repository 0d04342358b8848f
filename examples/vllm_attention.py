"""vLLM's Triton attention kernels, called as its back ends call them.

pip install --no-deps vllm==0.36.0
roofproof check --attention examples/vllm_attention.py:unified
"""

from typing import Any
from unittest import mock

import torch
import triton
from engine_kernels import call, kernel_file, mentions, offered, takes
from torch import Tensor

from roofproof.spec.attention.supports import supports

_file = kernel_file("vllm", "triton_unified_attention")
_unified = _file.unified_attention
_decode = kernel_file("vllm", "triton_decode_attention").decode_attention_fwd
_SEGMENTS, _PROGRAMS_FOR_2D, _SPLITS = 16, 128, 4
_UNIFIED: dict[str, Any] = {
    "head_dims": [64, 96, 128],
    "page_sizes": [16, 48 if mentions(_unified, "TILE_SIZE") else 32],  # a page was once a tile
    "features": [
        "window",
        "softcap",
        "alibi",
        "strided",
        "empty_requests",
        "shared_pages",
        *offered(_unified, sinks="sinks"),
    ],
}


@supports(cache=["bf16", "fp16", "e4m3", "e5m2"], **_UNIFIED)
def unified(
    q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor, starts: Tensor, **o: Any
) -> Tensor:
    # It skips the rows of empty requests, so those keep what the engine's buffer held.
    out = torch.zeros_like(q, dtype=o.get("out_dtype", q.dtype))
    most_split = _PROGRAMS_FOR_2D // k.shape[2]
    scratch = (min(len(q), 8 * most_split), q.shape[1], _SEGMENTS)
    call(
        _unified,
        q=q,
        k=k,
        v=v,
        out=out,
        block_table=table,
        causal=True,
        cu_seqlens_q=starts,
        max_seqlen_q=int(starts.diff().max()),
        seqused_k=lengths,
        max_seqlen_k=int(lengths.max()),
        q_descale=o.get("q_scale"),
        kv_quant_mode=int("k_scale" in o),
        k_descale=o.get("k_scale"),
        v_descale=o.get("v_scale"),
        softmax_scale=o["sm_scale"],
        window_size=(o["window"] - 1, 0) if o["window"] else (-1, -1),
        **{name: o.get(name) for name in ("softcap", "alibi_slopes", "sinks")},
        seq_threshold_3D=most_split,
        num_par_softmax_segments=_SEGMENTS,
        softmax_segm_output=out.new_empty(
            (*scratch, triton.next_power_of_2(q.shape[2])), dtype=torch.float32
        ),
        softmax_segm_max=out.new_empty(scratch, dtype=torch.float32),
        softmax_segm_expsum=out.new_empty(scratch, dtype=torch.float32),
    )
    return out


@supports(
    cache=["bf16", "fp16", "e4m3", "e5m2"],
    **_UNIFIED | {"features": [*_UNIFIED["features"], "batch_invariant"]},
)
def unified_batch_invariant(*tensors: Tensor, **o: Any) -> Tensor:
    """As under VLLM_BATCH_INVARIANT=1."""
    with mock.patch.object(_file, "is_batch_invariant", True):
        return unified(*tensors, **o)


@supports(cache=["e4m3"], rounds={"q": "e4m3", "p": "e4m3"}, **_UNIFIED)
def unified_fp8_queries(q: Tensor, *tensors: Tensor, **o: Any) -> Tensor:
    """With an FP8 cache, the back end quantizes the queries too."""
    is_scaled = not mentions(_unified, "Q scales not supported")
    scale = o["k_scale"].new_full((), 0.25) if is_scaled else None
    queries = (q.float() / (scale or 1)).to(torch.float8_e4m3fn)
    return unified(queries, *tensors, **o, q_scale=scale, out_dtype=q.dtype)


@supports(
    cache=["bf16", "fp16", *offered(_decode, e4m3="k_scale")],
    head_dims=[64, (192, 128), (576, 512)],
    page_sizes=[1, 16],
    max_q_len=1,
    features=[
        "softcap",
        "strided",
        "empty_requests",
        "shared_pages",
        "latent",
        *offered(_decode, lse="lse", window="sliding_window"),
    ],
)
def decode(
    q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor, starts: Tensor, **o: Any
) -> Any:
    has_a_query = starts.diff() > 0
    out, lse = q.new_empty(*q.shape[:2], v.shape[-1]), q.new_empty(q.shape[:2], dtype=torch.float32)
    call(
        _decode,
        q=q,
        k_buffer=k,
        v_buffer=v,
        o=out,
        lse=lse,
        page_size=k.shape[1],
        req_to_token=table[has_a_query],
        b_seq_len=lengths[has_a_query],
        attn_logits=lse.new_empty(*lse.shape, _SPLITS, v.shape[-1] + 1),
        num_kv_splits=_SPLITS,
        **{name: o.get(name) for name in ("sm_scale", "k_scale", "v_scale")},
        logit_cap=o["softcap"],
        sliding_window=o.get("window"),
        is_mla=k.data_ptr() == v.data_ptr() and k.shape[-1] == 576,
    )
    return (out, lse) if takes(_decode, "lse") else out
