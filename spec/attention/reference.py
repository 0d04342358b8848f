"""The meaning of attention, and of the fused step around it, in plain fp32 torch."""

from collections.abc import Callable

import torch

from roofproof.spec.attention.problem import Attended, Problem
from roofproof.spec.attention.step import (
    NORM_EPSILON,
    Step,
    projections,
    shape_of,
    to_e4m3,
    write_rows,
)

Rounding = Callable[[str, torch.Tensor], torch.Tensor]
"""Takes the name of a part, such as "q" or "p", and its values; returns them rounded, as fp32."""

QueryRounding = Callable[[torch.Tensor, float], torch.Tensor]
"""Takes normalized, rotated queries and qk_scale_factor; returns the scaled queries as fp32."""


def attention(problem: Problem, rounding: Rounding = lambda _, exact: exact) -> Attended:
    """The fp32 output and log-sum-exp. Those of an empty request are zero."""
    queries = rounding("q", problem.q.float())
    out = queries.new_zeros(*queries.shape[:2], problem.v_cache.shape[-1])
    lse = queries.new_zeros(queries.shape[:2])
    for request, (rows, length) in enumerate(problem.requests()):
        if length and rows.stop > rows.start:
            out[rows], lse[rows] = _one_request(problem, request, queries[rows], length, rounding)
    return Attended(out, lse)


def _one_request(
    problem: Problem, request: int, queries: torch.Tensor, length: int, rounding: Rounding
) -> tuple[torch.Tensor, torch.Tensor]:
    window, kv_heads = problem.window or length, problem.k_cache.shape[2]
    positions = torch.arange(max(0, length - len(queries) - window + 1), length).to(queries.device)
    age = positions[-len(queries) :, None] - positions
    keys, values = problem.entries(request, positions)
    grouped = queries.unflatten(1, (kv_heads, -1))
    scores = torch.einsum("qkge,nke->kgqn", grouped, rounding("k", keys)) * problem.sm_scale
    scores = rounding("scores", scores)
    if problem.softcap:
        scores = problem.softcap * (scores / problem.softcap).tanh()
    if problem.alibi_slopes is not None:
        scores = scores - problem.alibi_slopes.view(kv_heads, -1, 1, 1) * age
    scores = scores.masked_fill((age < 0) | (age >= window), -torch.inf)
    top = scores.amax(-1, keepdim=True)
    sinks = top - torch.inf if problem.sinks is None else problem.sinks.view(kv_heads, -1, 1, 1)
    top = top.maximum(sinks)
    weights = (scores - top).exp()
    total = weights.sum(-1, keepdim=True) + (sinks - top).exp()
    out = torch.einsum("kgqn,nke->kgqe", rounding("p", weights), rounding("v", values)) / total
    return out.flatten(0, 1).transpose(0, 1), (top + total.log()).flatten(0, 1)[..., 0].T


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
    out = attention(problem_of(step, queries)).out
    return out.reshape(*queries.shape[:2], *out.shape[1:])


def problem_of(step: Step, queries: torch.Tensor) -> Problem:
    """The attention in the middle of a step, for its scaled queries."""
    batch, q_len = queries.shape[:2]
    return Problem(
        queries.flatten(0, 1),
        step["k_cache"],
        step["v_cache"],
        step["page_table"],
        step["seq_lens"] + q_len,
        torch.arange(batch + 1, dtype=torch.int32, device=queries.device) * q_len,
        sm_scale=step["config"]["sm_scale"],
        k_scale=step["k_scale"],
        v_scale=step["v_scale"],
        window=step["config"]["window"],
    )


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
