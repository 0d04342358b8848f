"""vLLM's Triton kernels for the write to the KV cache, and for the experts' matrix product.

pip install --no-deps vllm==0.36.0
roofproof check --op examples/vllm_operators.py:write_cache
"""

import torch
import triton.language as tl
from engine_kernels import kernel_file
from torch import Tensor

from roofproof.testing import supports

_write = kernel_file("vllm", "triton_reshape_and_cache_flash").triton_reshape_and_cache_flash
_moe = kernel_file("vllm", "fused_moe")
_DTYPES = {torch.bfloat16: tl.bfloat16, torch.float16: tl.float16, torch.float32: tl.float32}
_FP8 = torch.float8_e4m3fn
_PADDING = -1  # the slot of a token that only fills a CUDA graph's batch


def _plain_write_cache(k: Tensor, v: Tensor, cache: Tensor, slots: Tensor, scales: Tensor) -> None:
    if cache.dtype == _FP8:
        k, v = k / scales[:1], v / scales[1:]
    is_real = slots != _PADDING
    cache.flatten(0, 1)[slots[is_real]] = torch.cat([k, v], dim=-1)[is_real].to(cache.dtype)


def _write_inputs(
    tokens: int,
    other_pages: int,
    page_size: int,
    heads: int,
    head_dim: int,
    dtype: torch.dtype,
    fp8: bool,
) -> dict[str, Tensor]:
    pages = -(-tokens // page_size) + other_pages
    slots = torch.randperm(pages * page_size, device="cuda")[:tokens]
    slots[3::4] = _PADDING
    # The keys and the values are views of one projection, after four times as many queries.
    qkv = torch.randn(tokens, 6 * heads, head_dim, device="cuda", dtype=dtype)
    _, k, v = qkv.split([4 * heads, heads, heads], dim=1)
    cache = torch.randn(pages, page_size, heads, 2 * head_dim, device="cuda", dtype=dtype)
    return {
        "k": k,
        "v": v,
        "cache": cache.to(_FP8 if fp8 else dtype),
        "slots": slots,
        "scales": torch.tensor([0.3, 0.7], device="cuda"),
    }


@supports(
    inputs=_write_inputs,
    sizes={
        "tokens": range(1, 2**17 + 1),
        "other_pages": range(2**16 + 1),  # with the widest heads, a cache passes 2³² elements
        "page_size": [16, 48],
        "heads": range(1, 32 + 1),
        "head_dim": [64, 80, 96, 128, 256],
        "dtype": [*_DTYPES],
        "fp8": [False, True],
    },
    reference=_plain_write_cache,
    writes=["cache"],
)
def write_cache(k: Tensor, v: Tensor, cache: Tensor, slots: Tensor, scales: Tensor) -> None:
    """As in the Triton back end, a row of the cache holds a head's key and then its value."""
    kind = "fp8" if cache.dtype == _FP8 else "auto"
    _write(k, v, *cache.chunk(2, dim=-1), slots, kind, *scales)


def _in_blocks(chosen: Tensor, experts: int, block: int) -> dict[str, Tensor]:
    """Sorts the choices by expert and pads each to whole blocks. vLLM does that in CUDA."""
    counts = chosen.bincount(minlength=experts)
    padding = -counts % block
    owners = torch.repeat_interleave((counts + padding) // block)
    expert, order = chosen.sort(stable=True)
    places = torch.arange(len(chosen), device=chosen.device) + (padding.cumsum(0) - padding)[expert]
    rows = chosen.new_full([len(owners) * block], len(chosen))
    rows[places] = order.int()
    return {
        "sorted_token_ids": rows,
        "expert_ids": owners.int(),
        "num_tokens_post_padded": rows.new_tensor([len(rows)]),
    }


def _plain_fused_moe(x: Tensor, weights: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
    by_every_expert = torch.einsum("th,ewh->tew", x, weights)
    by_the_chosen = by_every_expert.take_along_dim(chosen[..., None].long(), dim=1)
    return (by_the_chosen * shares[..., None]).to(x.dtype)


def _moe_inputs(
    tokens: int, experts: int, active: int, hidden: int, width: int, dtype: torch.dtype
) -> dict[str, Tensor]:
    active = min(active, experts)
    first = torch.randint(experts, (tokens, 1), device="cuda")
    return {
        "x": torch.randn(tokens, hidden, device="cuda", dtype=dtype),
        "weights": torch.randn(experts, width, hidden, device="cuda", dtype=dtype),
        "chosen": ((first + torch.arange(active, device="cuda")) % experts).int(),
        "shares": torch.rand(tokens, active, device="cuda"),
    }


@supports(
    inputs=_moe_inputs,
    sizes={  # the tops are DeepSeek-V3's, with its context
        "tokens": range(1, 2**17 + 1),
        "experts": range(1, 256 + 1),
        "active": range(1, 8 + 1),
        "hidden": range(1, 7168 + 1),
        "width": range(1, 4096 + 1),
        "dtype": [*_DTYPES],
    },
    reference=_plain_fused_moe,
    features=["strided"],
)
def fused_moe(x: Tensor, weights: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
    """Each token times each of its chosen experts' matrices, times that expert's share."""
    (experts, width, hidden), (tokens, active) = weights.shape, chosen.shape
    config = _moe.get_default_config(tokens, experts, width, hidden, active, dtype=None)
    out = x.new_empty(tokens, active, width)
    _moe.invoke_fused_moe_triton_kernel(
        x,
        weights,
        out,
        A_scale=None,
        B_scale=None,
        topk_weights=shares.contiguous(),  # it refuses any other
        **_in_blocks(chosen.flatten(), experts, config["BLOCK_SIZE_M"]),
        mul_routed_weight=True,
        top_k=active,
        config=config,
        compute_type=_DTYPES[x.dtype],
        use_fp8_w8a8=False,
        use_int8_w8a8=False,
        use_int8_w8a16=False,
        use_int4_w4a16=False,
        per_channel_quant=False,
    )
    return out
