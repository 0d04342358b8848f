"""A paged problem in the forms that torch's own attention takes. A group's heads become rows."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from roofproof.spec.attention.problem import Problem, as_bits

_BLOCK = 128  # FlexAttention's own


class Batch(NamedTuple):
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


def gathered(problem: Problem, longest: int, multiple: int = 1) -> Batch:
    """Each request's keys from its oldest attended one on, for requests of up to `longest`."""
    table, ends, page_size = problem.page_table, problem.kv_lens[:, None], problem.k_cache.shape[1]
    q, row_positions = _rows(problem)
    span = min(longest, (problem.window or longest) + len(problem.q) // len(table) - 1)
    keys = torch.arange(-(-span // multiple) * multiple, device=ends.device)
    key_positions = (ends - span).clamp(min=0) + keys
    stored = key_positions.minimum(ends - 1)
    places = table.gather(1, stored // page_size).long(), stored % page_size
    dense = []
    for cache, scale in ((problem.k_cache, problem.k_scale), (problem.v_cache, problem.v_scale)):
        entries = as_bits(cache)[places].view(cache.dtype).to(q.dtype)
        dense.append((entries if scale is None else entries * scale).transpose(1, 2))
    return Batch(q, dense[0], dense[1], row_positions, key_positions, problem)


def in_blocks(problem: Problem) -> tuple[Tensor, Tensor, Tensor, Any]:
    """q, k, v and a block mask that lists each request's own blocks, so that its splits share them.

    FlexAttention reads the pool in place if it is 16-bit and a page is whole blocks. It can read no
    other, so that is copied into blocks first.
    """
    from torch.nn.attention.flex_attention import BlockMask

    (requests, width), page_size = problem.page_table.shape, problem.k_cache.shape[1]
    if problem.k_cache.dtype == problem.q.dtype and page_size % _BLOCK == 0:
        q, row_positions = _rows(problem)
        k, v = (cache.flatten(0, 1).transpose(0, 1)[None] for cache in problem[1:3])
        positions = torch.arange(width * page_size, device=q.device).expand(requests, -1)
        rows = problem.page_table[:, positions[0] // page_size] * page_size + positions % page_size
        unused = positions >= problem.kv_lens[:, None]
        # Whatever is not a request's own lies in its future.
        key_positions = positions.new_full((requests, k.shape[2] + 1), width * page_size)
        key_positions = key_positions.scatter(1, rows.masked_fill(unused, k.shape[2]), positions)
        key_positions = key_positions[:, :-1].contiguous()
    else:
        q, k, v, row_positions, key_positions, _ = gathered(
            problem, int(problem.kv_lens.max()), _BLOCK
        )
    oldest = row_positions[:, :1] - problem.window + 1 if problem.window else 0
    is_attended = (key_positions >= oldest) & (key_positions <= row_positions[:, -1:])
    is_listed = is_attended.unflatten(1, (-1, _BLOCK)).any(-1)[:, None, None]
    is_listed = is_listed.expand(-1, -1, -(-q.shape[2] // _BLOCK), -1).int()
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
