"""Other ways to do the attention of a step.

A peer is timed on attention alone: its queries come normalized and rotated, and the new tokens
stored. That favours the peer, so a win over it is a real one.
"""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import torch

from roofproof.spec.attention.step import E4M3, Step, row_bytes, shape_of

Attend = Callable[[], torch.Tensor]
Peer = Callable[[Step, torch.Tensor], Attend]
"""Takes a step and its bf16 queries, does any planning, and returns the call to time."""

CONTROL = "gather+sdpa"  # it runs everywhere, so its drift between two runs is the machine's


def peers(device: str) -> dict[str, Peer]:
    if device == "cpu":
        return {CONTROL: gather_and_sdpa}
    return {
        CONTROL: gather_and_sdpa,
        "flex": compiled_flex,
        "flashinfer": flashinfer,
        "fa3": flash_attention_3,
    }


def gather_and_sdpa(step: Step, queries: torch.Tensor) -> Attend:
    def attend() -> torch.Tensor:
        q, k, v, row_position, key_position = _gathered(step, queries)
        mask = _attends(step, row_position[:, None, :, None], key_position[:, None, None, :])
        scale = step["config"]["sm_scale"]
        attended = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=scale)
        return _by_token(attended, queries)

    return attend


def flex(step: Step, queries: torch.Tensor) -> Attend:
    from torch.nn.attention.flex_attention import flex_attention

    def attend() -> torch.Tensor:
        q, k, v, row_position, key_position = _gathered(step, queries)

        def masked(score: Any, request: Any, _: Any, row: Any, key: Any) -> torch.Tensor:
            seen = _attends(step, row_position[request, row], key_position[request, key])
            return torch.where(seen, score, -torch.inf)

        attended: Any = flex_attention(q, k, v, masked, scale=step["config"]["sm_scale"])
        return _by_token(attended, queries)

    return attend


def compiled_flex(step: Step, queries: torch.Tensor) -> Attend:
    torch.compiler.reset()  # or the ninth shape would pass the limit on recompiles
    return torch.compile(flex(step, queries), dynamic=False, fullgraph=True)


def flashinfer(step: Step, queries: torch.Tensor) -> Attend:
    library, shape, table = (
        importlib.import_module("flashinfer"),
        shape_of(step),
        step["page_table"],
    )
    workspace = torch.zeros(2**28, dtype=torch.uint8, device=queries.device)
    wrapper = library.BatchPrefillWithPagedKVCacheWrapper(workspace, "NHD")
    wrapper.plan(
        step["cu_seqlens_q"],
        torch.nn.functional.pad((table >= 0).sum(1).cumsum(0), (1, 0)).int(),
        table[table >= 0],
        (step["cache_seqlens"] - 1) % shape.page_size + 1,
        shape.num_q_heads,
        shape.num_kv_heads,
        shape.head_dim,
        shape.page_size,
        causal=True,
        sm_scale=step["config"]["sm_scale"],
        window_left=shape.window - 1,
        q_data_type=queries.dtype,
        kv_data_type=E4M3,
    )
    cache, scales = (
        (step["k_cache"], step["v_cache"]),
        {k: float(step[k]) for k in ("k_scale", "v_scale")},
    )
    return lambda: wrapper.run(queries.flatten(0, 1), cache, **scales).view_as(queries)


def flash_attention_3(step: Step, queries: torch.Tensor) -> Attend:
    from_sglang = importlib.util.find_spec("sgl_kernel")
    library = importlib.import_module(
        "sgl_kernel.flash_attn" if from_sglang else "flash_attn_interface"
    )
    shape, rounded = shape_of(step), queries.to(E4M3)
    options = {
        "page_table": step["page_table"],
        "cache_seqlens": step["cache_seqlens"],
        "k_descale": step["k_scale"].expand(len(queries), shape.num_kv_heads),
        "v_descale": step["v_scale"].expand(len(queries), shape.num_kv_heads),
        "softmax_scale": step["config"]["sm_scale"],
        "causal": True,
        "window_size": (shape.window - 1, 0 if shape.window else -1),
        "num_splits": 0,  # its own choice
    }
    cache = step["k_cache"], step["v_cache"]
    return lambda: library.flash_attn_with_kvcache(rounded, *cache, **options)


def _gathered(step: Step, queries: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Dense bf16 q, k and v, with a group's heads as rows; and each row's and key's position."""
    shape, table, ends = shape_of(step), step["page_table"], step["cache_seqlens"][:, None]
    capacity = table.shape[1] * shape.page_size
    span = min(capacity, (shape.window or capacity) + shape.q_len - 1)
    key_position = (ends - span).clamp(min=0) + torch.arange(span, device=ends.device)
    stored = key_position.minimum(ends - 1)
    rows = table.gather(1, stored // shape.page_size).long() * shape.page_size
    rows = rows + stored % shape.page_size
    k, v = (
        (row_bytes(step[f"{x}_cache"])[rows].view(E4M3).bfloat16() * step[f"{x}_scale"]).transpose(
            1, 2
        )
        for x in "kv"
    )
    q = queries.unflatten(2, (shape.num_kv_heads, shape.group)).transpose(1, 2).flatten(2, 3)
    draft = torch.arange(q.shape[2], device=ends.device) // shape.group
    return q, k, v, ends - shape.q_len + draft, key_position


def _attends(step: Step, row_position: torch.Tensor, key_position: torch.Tensor) -> torch.Tensor:
    window: int = step["config"]["window"]
    causal = key_position <= row_position
    return causal & (key_position > row_position - window) if window else causal


def _by_token(attended: torch.Tensor, queries: torch.Tensor) -> torch.Tensor:
    return torch.unflatten(attended, 2, (queries.shape[1], -1)).transpose(1, 2).flatten(2, 3)
