"""LMDeploy's operators, with the rest of its package stubbed. `examples` must be on the path."""

import functools
import importlib.util
import sys
from pathlib import Path
from typing import Any

import torch
from engine_kernels import kernel_file
from torch import Tensor

PAGE_SIZE = 64  # LMDeploy's default


@functools.cache
def _kernels(name: str) -> Any:
    neighbour = kernel_file("lmdeploy", "utils")
    path = Path(neighbour.__file__).with_stem(name)
    spec = importlib.util.spec_from_file_location(f"{neighbour.__package__}.{name}", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def fill_int4_cache(
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k_scales: Tensor,
    v_scales: Tensor,
    table: Tensor,
    history: int,
) -> None:
    """Appends as many tokens to each request's history, with a scale and a zero for each head."""
    kernels = _kernels("fill_kv_cache")
    tokens = len(k) // len(table)
    starts = torch.arange(len(table), device=k.device) * tokens
    new = torch.full_like(starts, tokens)
    where = (starts, new, new + history, tokens, table)
    kernels.fill_kv_cache(
        k, v, k_cache, v_cache, *where, k_scales, v_scales, kernels.QuantPolicy.INT4
    )


def _plain_fill_int4_cache(
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k_scales: Tensor,
    v_scales: Tensor,
    table: Tensor,
    history: int,
) -> None:
    """In float32 even for wider inputs, or a value between two codes could round the other way."""
    position = history + torch.arange(len(k) // len(table), device=k.device)
    slots = table[:, position // PAGE_SIZE].flatten(), (position % PAGE_SIZE).repeat(len(table))
    for x, cache, scales in (k.float(), k_cache, k_scales), (v.float(), v_cache, v_scales):
        least, most = x.aminmax(dim=-1, keepdim=True)
        step = (most - least) / 15
        zero = -least / step
        low, high = (x / step + zero + 0.5).to(torch.uint8).chunk(2, dim=-1)
        cache[slots] = low | high << 4
        scales[slots] = torch.cat([step, zero], dim=-1).to(scales.dtype)


def _fill_inputs(
    requests: int, tokens: int, history: int, heads: int, head_dim: int, dtype: torch.dtype
) -> dict[str, Any]:
    """The widths of a head are those of Llama 3.2, Phi-3 and Llama 3, with Llama's KV heads."""
    pages = requests * -(-(history + tokens) // PAGE_SIZE)
    slots = (pages, PAGE_SIZE, heads)
    inputs = {"table": torch.randperm(pages, device="cuda").view(requests, -1), "history": history}
    for name in "kv":
        inputs |= {
            name: torch.randn(requests * tokens, heads, head_dim, device="cuda", dtype=dtype),
            f"{name}_cache": torch.zeros(*slots, head_dim // 2, device="cuda", dtype=torch.uint8),
            f"{name}_scales": torch.zeros(*slots, 2, device="cuda", dtype=dtype),
        }
    return inputs


vars(fill_int4_cache)["supports"] = {
    "inputs": _fill_inputs,
    "sizes": {
        "requests": range(1, 16 + 1),
        "tokens": range(1, 2048 + 1),
        "history": range(4096 + 1),
        "heads": range(1, 8 + 1),
        "head_dim": [64, 96, 128],
        "dtype": [torch.float16, torch.bfloat16],
    },
    "reference": _plain_fill_int4_cache,
    "writes": ["k_cache", "v_cache", "k_scales", "v_scales"],
    "features": ["strided"],
}
