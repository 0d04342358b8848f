"""A paged problem in the forms that torch's own attention takes. A group's heads become rows."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from roofproof.spec.attention.problem import Problem, as_bits

_BLOCK = 128  # FlexAttention's own


class DenseBatch(NamedTuple):
    """q, k and v are [requests, kv_heads, rows or keys, size], in the queries' 16 bits."""

    q: Tensor
    k: Tensor
    v: Tensor
    row_positions: Tensor
    key_positions: Tensor
    problem: Problem

    def mask(self) -> Tensor:
        rows, keys = self.row_positions[:, None, :, None], self.key_positions[:, None, None, :]
        return _attends(rows, keys, self.problem.window)

    def sdpa(self, mask: Tensor | None) -> Tensor:
        attention = torch.nn.functional.scaled_dot_product_attention
        return attention(self.q, self.k, self.v, mask, scale=self.problem.sm_scale)


def capacity(problem: Problem) -> int:
    return problem.page_table.shape[1] * problem.k_cache.shape[1]


def gathered(problem: Problem, longest: int, multiple: int = 1) -> DenseBatch:
    """Each request's keys from its oldest attended one on, for requests of up to `longest`."""
    table = problem.page_table
    ends = problem.kv_lens[:, None]
    page_size = problem.k_cache.shape[1]
    q, row_positions = _rows(problem)
    q_len = len(problem.q) // len(table)
    span = min(longest, (problem.window or longest) + q_len - 1)
    keys = torch.arange(math.ceil(span / multiple) * multiple, device=ends.device)
    key_positions = (ends - span).clamp(min=0) + keys
    stored = key_positions.minimum(ends - 1)
    places = table.gather(1, stored // page_size).long(), stored % page_size
    dense = []
    for cache, scale in ((problem.k_cache, problem.k_scale), (problem.v_cache, problem.v_scale)):
        entries = as_bits(cache)[places].view(cache.dtype).to(q.dtype)
        dense.append((entries if scale is None else entries * scale).transpose(1, 2))
    return DenseBatch(q, dense[0], dense[1], row_positions, key_positions, problem)


def in_blocks(problem: Problem) -> tuple[Tensor, Tensor, Tensor, Any]:
    """q, k, v and a block mask that lists each request's own blocks, so that its splits share them.

    FlexAttention reads the pool in place if it is 16-bit and a page is whole blocks. It can read no
    other, so that is copied into blocks first.
    """
    from torch.nn.attention.flex_attention import BlockMask

    page_size = problem.k_cache.shape[1]
    if problem.k_cache.dtype == problem.q.dtype and page_size % _BLOCK == 0:
        batch = _in_place(problem)
    else:
        batch = gathered(problem, int(problem.kv_lens.max()), _BLOCK)
    q, k, v, row_positions, key_positions, _ = batch
    oldest = row_positions[:, :1] - problem.window + 1 if problem.window else 0
    is_attended = (key_positions >= oldest) & (key_positions <= row_positions[:, -1:])
    is_listed = is_attended.unflatten(1, (-1, _BLOCK)).any(-1)[:, None, None]
    is_listed = is_listed.expand(-1, -1, math.ceil(q.shape[2] / _BLOCK), -1).int()
    # It may ask about the padding of a block of rows.
    padded_rows = torch.nn.functional.pad(row_positions, (0, -q.shape[2] % _BLOCK))

    def attends(request: Tensor, _: Tensor, row: Tensor, key: Tensor) -> Tensor:
        return _attends(padded_rows[request, row], key_positions[request, key], problem.window)

    block_mask = BlockMask.from_kv_blocks(
        is_listed.sum(-1).int(),
        is_listed.argsort(dim=-1, descending=True, stable=True).int().contiguous(),
        BLOCK_SIZE=_BLOCK,
        mask_mod=attends,
        seq_lengths=(q.shape[2], k.shape[2]),
    )
    return q, k, v, block_mask


def _in_place(problem: Problem) -> DenseBatch:
    """Every request sees the whole pool as its keys. Those that are not its own get a position in
    its future, so that the causal mask hides them."""
    requests = len(problem.page_table)
    page_size = problem.k_cache.shape[1]
    q, row_positions = _rows(problem)
    k = problem.k_cache.flatten(0, 1).transpose(0, 1)[None]
    v = problem.v_cache.flatten(0, 1).transpose(0, 1)[None]
    pool_size, future = k.shape[2], capacity(problem)
    positions = torch.arange(future, device=q.device).expand(requests, -1)
    slots = problem.page_table[:, positions[0] // page_size] * page_size + positions % page_size
    # Positions past a request's end go to one spare slot, which is then dropped.
    slots = slots.masked_fill(positions >= problem.kv_lens[:, None], pool_size)
    key_positions = positions.new_full((requests, pool_size + 1), future)
    key_positions = key_positions.scatter(1, slots, positions)[:, :-1].contiguous()
    return DenseBatch(q, k, v, row_positions, key_positions, problem)


def by_token(attended: Tensor, problem: Problem) -> Tensor:
    q_len = len(problem.q) // len(attended)
    return torch.unflatten(attended, 2, (q_len, -1)).transpose(1, 2).flatten(2, 3).flatten(0, 1)


def _rows(problem: Problem) -> tuple[Tensor, Tensor]:
    """The queries, and each row's position."""
    requests, kv_heads = len(problem.page_table), problem.k_cache.shape[2]
    grouped = problem.q.unflatten(0, (requests, -1)).unflatten(2, (kv_heads, -1))
    q_len, group = grouped.shape[1], grouped.shape[3]
    drafts = torch.arange(q_len * group, device=grouped.device) // group
    return grouped.transpose(1, 2).flatten(2, 3), problem.kv_lens[:, None] - q_len + drafts


def _attends(row_position: Tensor, key_position: Tensor, window: int) -> Tensor:
    causal = key_position <= row_position
    return causal & (key_position > row_position - window) if window else causal
