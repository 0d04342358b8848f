"""Adapters that only `make history` needs. Each declares what the release with the fix supports."""

from typing import Any

import torch
from engine_kernels import call, kernel_file, new_rows
from torch import Tensor

from roofproof.spec.attention.supports import supports

_SPLITS = 8


@supports()
def prefix_prefill(
    q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor, starts: Tensor, **o: Any
) -> Tensor:
    """vLLM 0.3 and 0.4, which always scale by the root of the head size."""
    new, out = new_rows(table, lengths, starts, k.shape[1]), torch.empty_like(q)
    attend = kernel_file("vllm", "prefix_prefill").context_attention_fwd
    call(
        attend,
        q=q * (o["sm_scale"] * q.shape[-1] ** 0.5),
        k=k[new],
        v=v[new],
        o=out,
        b_loc=table,
        b_start_loc=starts,
        k_cache=k.unflatten(3, (-1, 8)).permute(0, 2, 3, 1, 4),
        v_cache=v.permute(0, 2, 3, 1),
        b_seq_len=lengths,
        b_ctx_len=lengths - starts.diff(),
        max_input_len=int(starts.diff().max()),
        sliding_window=o.get("window"),
    )
    return out


@supports(features=["window"])
def prefix_prefill_with_a_window(*tensors: Tensor, **o: Any) -> Tensor:
    return prefix_prefill(*tensors, **o)


@supports(page_sizes=[1], max_q_len=1, features=["softcap"])
def decode_by_token(
    q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor, _: Tensor, **o: Any
) -> Tensor:
    """SGLang 0.3 and 0.4."""
    file, out = kernel_file("sglang", "decode_attention"), torch.empty_like(q)
    tokens, scores = int(lengths.sum()), getattr(file, "REDUCE_TORCH_TYPE", None)
    call(
        file.decode_attention_fwd,
        q=q,
        k_buffer=k[:, 0],
        v_buffer=v[:, 0],
        o=out,
        req_to_token=table,
        b_req_idx=torch.arange(len(q)),
        b_seq_len=lengths,
        b_start_loc=(lengths.cumsum(0) - lengths).int(),
        total_num_tokens=tokens,
        max_len_in_batch=int(lengths.max()),
        num_kv_splits=_SPLITS,
        sm_scale=o["sm_scale"],
        logit_cap=o["softcap"],
        att_m=torch.empty(q.shape[1], tokens, dtype=scores),
        attn_logits=torch.empty(*q.shape[:2], _SPLITS, q.shape[2] + 1),
    )
    return out


@supports(cache=["e4m3"], max_q_len=1, rounds={"q": "cache", "p": "cache"})
def decode_with_fp8(*tensors: Tensor, **o: Any) -> Tensor:
    from sglang_attention import decode

    return decode(*tensors, **o, window=0, softcap=0.0)


@supports()
def extend_with_int32_slots(*tensors: Tensor, **o: Any) -> Tensor:
    """The Triton back end passes int64. Other callers of the kernel pass int32."""
    from sglang_attention import extend

    return extend(*tensors, **o, softcap=0.0, index_dtype=torch.int32)
