"""The meaning of a step, in plain fp32 torch."""

from collections.abc import Callable

import torch

from roofproof.spec.attention.step import (
    NORM_EPSILON,
    Step,
    pool_rows,
    projections,
    read_rows,
    shape_of,
    to_e4m3,
    write_rows,
)

QueryRounding = Callable[[torch.Tensor, float], torch.Tensor]
"""Takes normalized, rotated queries and qk_scale_factor; returns the scaled queries as fp32."""


def bf16_queries(queries: torch.Tensor, factor: float) -> torch.Tensor:
    return (queries * factor).bfloat16().float()


def e4m3_queries(queries: torch.Tensor, factor: float, stored_at: float = 1.0) -> torch.Tensor:
    return to_e4m3(queries * stored_at).float() * (factor / stored_at)


def exact_queries(queries: torch.Tensor, factor: float) -> torch.Tensor:
    return queries * factor


def reference(step: Step, rounding: QueryRounding = bf16_queries) -> torch.Tensor:
    """The whole step, as a kernel: stores the new tokens and returns the output."""
    store(step)
    return attend(step, rounding).bfloat16()


def store(step: Step) -> None:
    keys, values = new_entries(step)
    write_rows(step["k_cache"], step["cache_loc"], keys)
    write_rows(step["v_cache"], step["cache_loc"], values)


def new_entries(step: Step) -> tuple[torch.Tensor, torch.Tensor]:
    """The new keys and values over their scales, before rounding: [tokens, kv_heads, head_dim]."""
    new = projections(step)
    keys = normalize_and_rotate(step, new.keys) / step["k_scale"]
    values = new.values.float() / step["v_scale"]
    return keys.flatten(0, 1), values.flatten(0, 1)


def attend(step: Step, rounding: QueryRounding = bf16_queries) -> torch.Tensor:
    """The fp32 output of a step whose new tokens are already stored."""
    return gated(step, weighted_values(step, scaled_queries(step, rounding)))


def scaled_queries(step: Step, rounding: QueryRounding = bf16_queries) -> torch.Tensor:
    queries = normalize_and_rotate(step, projections(step).queries)
    return rounding(queries, step["config"]["qk_scale_factor"])


def weighted_values(step: Step, queries: torch.Tensor) -> torch.Tensor:
    """Softmax attention over the stored entries: [batch, q_len, heads, head_dim]."""
    shape, results = shape_of(step), []
    for request, cached in enumerate(step["seq_lens"].tolist()):
        end = cached + shape.q_len
        window = shape.window or end
        start = max(0, cached - window + 1)
        rows = pool_rows(step, request, start, end)
        keys = read_rows(step["k_cache"], rows) * step["k_scale"]
        values = read_rows(step["v_cache"], rows) * step["v_scale"]
        grouped = queries[request].unflatten(1, (shape.num_kv_heads, shape.group))
        scores = torch.einsum("qkge,nke->kgqn", grouped, keys) * step["config"]["sm_scale"]
        positions = torch.arange(start, end, device=rows.device)
        age = positions[-shape.q_len :, None] - positions
        weights = scores.masked_fill((age < 0) | (age >= window), -torch.inf).softmax(-1)
        results.append(torch.einsum("kgqn,nke->qkge", weights, values).flatten(1, 2))
    return torch.stack(results)


def gated(step: Step, attended: torch.Tensor) -> torch.Tensor:
    return (rms_norm(attended) * projections(step).gate.float().sigmoid()).flatten(2)


def normalize_and_rotate(step: Step, heads: torch.Tensor) -> torch.Tensor:
    heads = rms_norm(heads.float())
    if not step["config"]["rope_theta"]:
        return heads
    angles = rope_angles(step).unflatten(0, heads.shape[:2])[:, :, None]
    even, odd, cos, sin = heads[..., 0::2], heads[..., 1::2], angles.cos(), angles.sin()
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)


def rope_angles(step: Step) -> torch.Tensor:
    """[tokens, head_dim / 2], in fp32 and in just this form: equivalent ones round differently."""
    shape = shape_of(step)
    positions: torch.Tensor = step["positions"]
    exponents = torch.arange(0, shape.head_dim, 2).float() / shape.head_dim
    frequencies: torch.Tensor = 1.0 / shape.rope_theta**exponents
    return positions.float()[:, None] * frequencies.to(positions.device)


def rms_norm(x: torch.Tensor) -> torch.Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + NORM_EPSILON)
