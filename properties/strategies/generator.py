"""Seeded steps: three spreads of lengths and four distributions of cache contents."""

import math
from collections.abc import Sequence

import torch

from roofproof.spec.arguments import choice, count
from roofproof.spec.attention.reference import normalize_and_rotate, rms_norm
from roofproof.spec.attention.step import E4M3, QK_SCALE_FACTOR, Shape, Step, projections, to_e4m3

SPREADS = ("fixed", "agentic", "mixed")
DISTRIBUTIONS = ("normal", "soft", "coherent", "edges")
_AGENTIC_SPREAD = 0.075
_COHERENT_BEST_KEYS = 2048


def draw_lengths(spread: str, context: int, batch: int, seed: int = 0) -> list[int]:
    """Cached tokens for each request of a batch."""
    longest, random = longest_length(spread, context), torch.Generator().manual_seed(seed)
    factors = torch.ones(count("batch", batch), dtype=torch.float64)
    if spread.lower() == "agentic":
        factors.uniform_(1 - _AGENTIC_SPREAD, 1 + _AGENTIC_SPREAD, generator=random)
    elif spread.lower() == "mixed":
        factors = (factors.normal_(generator=random) - 0.5).exp().clamp(min=16 / max(context, 1))
    return [min(round(context * factor), longest) for factor in factors.tolist()]


def longest_length(spread: str, context: int) -> int:
    """The worst case of a spread. Pools have room for it, so shapes do not depend on the seed."""
    factor = {"fixed": 1, "agentic": 1 + _AGENTIC_SPREAD, "mixed": 4}
    return math.ceil(
        count("context", context, minimum=0) * factor[choice("spread", spread, factor)]
    )


def make_step(
    shape: Shape,
    lengths: Sequence[int],
    *,
    room: int = 0,
    distribution: str = "normal",
    k_scale: float = 1.0,
    v_scale: float = 1.0,
    sm_factor: float = 1.0,
    qk_factor: float = 1.0,
    seed: int = 0,
    device: str = "cpu",
) -> Step:
    """A step with `lengths` tokens cached, in a pool that could hold `room` for every request.

    `sm_factor` and `qk_factor` multiply the usual `sm_scale` and `qk_scale_factor`.
    """
    distribution = choice("distribution", distribution, DISTRIBUTIONS)
    random = torch.Generator(device).manual_seed(seed)
    pages_each = -(-(max(room, *lengths) + shape.q_len) // shape.page_size)
    pages = torch.randperm(len(lengths) * pages_each, generator=random, device=device)
    pages = pages.view(len(lengths), pages_each)
    step = lay_out(shape, lengths, pages)
    step["config"]["kv_scale"] = k_scale
    step["config"]["sm_scale"] *= sm_factor
    step["config"]["qk_scale_factor"] *= qk_factor
    step["k_scale"] = torch.tensor(k_scale, dtype=torch.float32, device=device)
    step["v_scale"] = torch.tensor(v_scale, dtype=torch.float32, device=device)
    step["qkv"] = _normal(random, len(lengths), shape.q_len, shape.qkv_width).bfloat16()
    projections(step).queries.mul_(2)
    projections(step).keys.mul_(2)

    pool = (pages.numel(), shape.page_size, shape.num_kv_heads, shape.head_dim)
    queries = normalize_and_rotate(step, projections(step).queries)
    for name in ("k_cache", "v_cache"):
        step[name] = torch.empty(pool, dtype=E4M3, device=device)
    for request, cached in enumerate(lengths):
        tokens = pages_each * shape.page_size
        keys, values = _contents(distribution, shape, queries[request], cached, tokens, random)
        for name, entries in (("k_cache", keys / k_scale), ("v_cache", values / v_scale)):
            stored = to_e4m3(entries).view(torch.uint8).unflatten(0, (pages_each, -1))
            step[name].view(torch.uint8)[pages[request]] = stored
    return step


def lay_out(shape: Shape, lengths: Sequence[int], pages: torch.Tensor) -> Step:
    """A step's config and indices, for requests that may use the [batch, pages] given."""
    batch, device = len(lengths), pages.device
    cached = torch.tensor(lengths, device=device)
    positions = cached[:, None] + torch.arange(shape.q_len, device=device)
    page_starts = torch.arange(pages.shape[1], device=device) * shape.page_size
    new_pages = pages.gather(1, positions // shape.page_size).long()
    return {
        "page_table": pages.masked_fill(page_starts > positions[:, -1:], -1).int(),
        "seq_lens": cached.int(),
        "cache_seqlens": (cached + shape.q_len).int(),
        "positions": positions.flatten(),
        "cache_loc": (new_pages * shape.page_size + positions % shape.page_size).flatten(),
        "cu_seqlens_q": (torch.arange(batch + 1, device=device) * shape.q_len).int(),
        "scheduler_metadata": None,
        "config": {
            "batch": batch,
            **shape._asdict(),
            "qk_scale_factor": QK_SCALE_FACTOR,
            "sm_scale": shape.head_dim**-0.5,
        },
    }


def _contents(
    distribution: str,
    shape: Shape,
    queries: torch.Tensor,
    cached: int,
    tokens: int,
    random: torch.Generator,
) -> tuple[torch.Tensor, torch.Tensor]:
    """One request's keys and values by position: [tokens, kv_heads, head_dim]."""
    entry = (shape.num_kv_heads, shape.head_dim)
    keys, values = _normal(random, tokens, *entry), _normal(random, tokens, *entry)
    grouped = queries.unflatten(1, (shape.num_kv_heads, shape.group))
    if distribution in ("soft", "coherent"):
        # A direction common to all keys adds nothing to a softmax, so attention spreads out.
        least, most = (0.3, 0.75) if shape.window else (0.5, 0.62)
        common = keys.new_empty(shape.num_kv_heads, 1).uniform_(least, most, generator=random)
        keys = common.sqrt() * rms_norm(_normal(random, *entry)) + (1 - common).sqrt() * keys
    if distribution == "coherent" and cached > _COHERENT_BEST_KEYS:
        # The many keys of low weight now agree with each other, so dropping them shows.
        scores = torch.einsum("qkge,nke->nkqg", grouped, keys[:cached]).flatten(2).amax(-1)
        best = scores.topk(_COHERENT_BEST_KEYS, dim=0).indices
        in_tail = torch.ones_like(scores).scatter_(0, best, 0)
        values[:cached] += in_tail[..., None] * rms_norm(_normal(random, *entry))
    if distribution == "edges":
        boundary = cached - shape.window
        for position in (boundary, boundary + 1) if shape.window else (0,):
            if 0 <= position < cached:
                keys[position] = grouped[0, :, 0]
    return keys, values


def _normal(random: torch.Generator, *sizes: int) -> torch.Tensor:
    return torch.randn(sizes, generator=random, device=random.device)
