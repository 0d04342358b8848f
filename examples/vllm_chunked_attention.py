"""vLLM's older pair of Triton kernels: one for the prefills of a batch, and one for its decodes.

pip install --no-deps vllm==0.36.0
roofproof check --attention examples/vllm_chunked_attention.py:attend
"""

from typing import Any

import torch
from engine_kernels import call, kernel_file, mentions, new_rows, offered
from torch import Tensor

from roofproof.spec.attention.supports import supports

_attend = kernel_file("vllm", "chunked_prefill_paged_decode").chunked_prefill_paged_decode
_SCALES = ("k_scale", "v_scale")


@supports(
    cache=["bf16", "fp16", "e4m3"],
    head_dims=[64, 96, 128],
    page_sizes=[16, 48 if mentions(_attend, "PHYSICAL_BLOCK_SIZE") else 32],
    features=[
        "window",
        "alibi",
        "strided",
        "empty_requests",
        "shared_pages",
        *offered(_attend, sinks="sinks"),
    ],
)
def attend(
    q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor, starts: Tensor, **o: Any
) -> Tensor:
    """It takes the new tokens' keys and values apart from the cache too, at 16 bits."""
    if o["alibi_slopes"] is not None and o.get("sinks") is not None:
        raise NotImplementedError("it asserts that ALiBi and sinks are not both on")
    scales = {name: o.get(name, q.new_ones((), dtype=torch.float32)) for name in _SCALES}
    new, out = new_rows(table, lengths, starts, k.shape[1]), torch.zeros_like(q)
    call(
        _attend,
        query=q,
        output=out,
        block_table=table,
        **scales,
        key=(k[new].float() * scales["k_scale"]).to(q.dtype),
        value=(v[new].float() * scales["v_scale"]).to(q.dtype),
        kv_cache_dtype="fp8" if "k_scale" in o else "auto",
        key_cache=k.unflatten(3, (-1, 16 // k.itemsize)).permute(0, 2, 3, 1, 4),
        value_cache=v.permute(0, 2, 3, 1),
        query_start_loc=starts,
        max_query_len=int(starts.diff().max()),
        seq_lens=lengths,
        max_seq_len=int(lengths.max()),
        **{name: o.get(name) for name in ("sm_scale", "alibi_slopes", "sinks")},
        sliding_window=o["window"],
    )
    return out
