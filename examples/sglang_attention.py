"""SGLang's Triton attention kernels, called as its Triton back end calls them.

pip install --no-deps sglang==1.0.1
roofproof check --attention examples/sglang_attention.py:decode
"""

from typing import Any

import torch
from engine_kernels import call, kernel_file, offered
from torch import Tensor

from roofproof.spec.attention.supports import supports

_decode = kernel_file("sglang", "decode_attention").decode_attention_fwd
_extend = kernel_file("sglang", "extend_attention").extend_attention_fwd
_SPLIT_TOKENS = 256  # as in its deterministic mode, where the splits follow the longest context


def _declared(kernel: Any, *features: str) -> dict[str, Any]:
    return {
        "cache": ["bf16", "fp16", *offered(kernel, e4m3="k_scale")],
        "head_dims": [64, (192, 128), (576, 512)],
        "page_sizes": [1, 16],
        "features": [
            "softcap",
            "shared_pages",
            "latent",
            *features,
            *offered(kernel, sinks="sinks"),
        ],
        "rounds": {"q": "cache", "p": "cache"},
    }


def _slots(table: Tensor, page_size: int, first: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
    """`kv_indptr` and `kv_indices`, for each request's positions from `first` up to `end`."""
    counts = (end - first).long()
    starts = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    request = torch.repeat_interleave(counts)
    position = torch.arange(len(request), device=table.device) + (first - starts[:-1])[request]
    pages = table[request, position // page_size].long()
    return starts.int(), pages * page_size + position % page_size


def _options(k: Tensor, v: Tensor, o: dict[str, Any]) -> dict[str, Any]:
    return {
        "k_buffer": k.flatten(0, 1),
        "v_buffer": v.flatten(0, 1),
        "sinks": o.get("sinks"),
        **{name: float(o.get(name, 1)) for name in ("sm_scale", "k_scale", "v_scale")},
        "logit_cap": o["softcap"],
    }


@supports(max_q_len=1, **_declared(_decode, "window"))
def decode(
    q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor, starts: Tensor, **o: Any
) -> Tensor:
    first = (lengths - o["window"]).clamp(min=0) if o["window"] else 0 * lengths
    kv_indptr, kv_indices = _slots(table, k.shape[1], first, lengths)
    splits = -(-table.shape[1] * k.shape[1] // _SPLIT_TOKENS)
    out = q.new_empty(*q.shape[:2], v.shape[-1])
    call(
        _decode,
        q=q,
        o=out,
        kv_indptr=kv_indptr,
        kv_indices=kv_indices,
        **_options(k, v, o),
        attn_logits=q.new_empty(*q.shape[:2], splits, v.shape[-1], dtype=torch.float32),
        attn_lse=q.new_empty(*q.shape[:2], splits, dtype=torch.float32),
        num_kv_splits=-(-kv_indptr.diff() // _SPLIT_TOKENS),
        max_kv_splits=splits,
        has_mla=k.data_ptr() == v.data_ptr() and k.shape[-1] == 576,
    )
    return out


@supports(**_declared(_extend, *offered(_extend, window="sliding_window_size")))
def extend(
    q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor, starts: Tensor, **o: Any
) -> Tensor:
    """It takes the new tokens' keys and values apart from the cache, at 16 bits."""
    cached, window, options = lengths - starts.diff(), o.get("window", 0), _options(k, v, o)
    if window == 1:
        raise NotImplementedError("it reads a window of no earlier tokens as no window")
    first = (cached - window + 1).clamp(min=0) if window else 0 * cached
    kv_indptr, kv_indices = _slots(table, k.shape[1], first, cached)
    kv_indices = kv_indices.to(o.get("index_dtype", torch.int64))
    new = _slots(table, k.shape[1], cached, lengths)[1]
    out = q.new_empty(*q.shape[:2], v.shape[-1])
    call(
        _extend,
        q_extend=q,
        o_extend=out,
        kv_indptr=kv_indptr,
        kv_indices=kv_indices,
        **options,
        k_extend=(options["k_buffer"][new].float() * options["k_scale"]).to(q.dtype),
        v_extend=(options["v_buffer"][new].float() * options["v_scale"]).to(q.dtype),
        qo_indptr=starts.long(),
        max_len_extend=int(starts.diff().max()),
        custom_mask=None,
        mask_indptr=None,
        is_causal=True,
        sliding_window_size=window - 1 if window else -1,
    )
    return out
