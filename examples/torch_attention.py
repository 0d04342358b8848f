"""torch's own attention as paged kernels.

roofproof check --paged-kernel examples/torch_attention.py:sdpa
roofproof check --paged-kernel examples/torch_attention.py:flex
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import flex_attention
from torch.nn.functional import scaled_dot_product_attention


def paged(attend: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """From attention over one request's dense keys and values, with a mask."""

    def kernel(
        q: Tensor, k_cache: Tensor, v_cache: Tensor, page_table: Tensor, lengths: Tensor, **o: Any
    ) -> Tensor:
        outputs, page_size = [], k_cache.shape[1]
        for queries, pages, length in zip(q, page_table.long(), lengths.tolist(), strict=True):
            first = max(0, length - len(queries) - o["window"] + 1) if o["window"] else 0
            position = torch.arange(first, length, device=q.device)
            rows = pages[position // page_size], position % page_size
            k, v = (x.view(torch.uint8)[rows].view(x.dtype) for x in (k_cache, v_cache))
            age = position[-len(queries) :, None] - position
            seen = (age >= 0) & (age < (o["window"] or length))
            by_head = (x.bfloat16().transpose(0, 1)[None] for x in (queries, k, v))
            # FP8 is exact in bf16 and a scaled value is not, so the scales stay outside.
            attended = attend(*by_head, seen, o["sm_scale"] * float(o["k_scale"]))
            outputs.append(attended[0].transpose(0, 1) * o["v_scale"])
        return torch.stack(outputs)

    return kernel


@paged
def sdpa(q: Tensor, k: Tensor, v: Tensor, seen: Tensor, scale: float) -> Tensor:
    return scaled_dot_product_attention(q, k, v, seen, scale=scale, enable_gqa=True)


@paged
def flex(q: Tensor, k: Tensor, v: Tensor, seen: Tensor, scale: float) -> Any:
    def masked(score: Tensor, _: Tensor, __: Tensor, row: Tensor, key: Tensor) -> Tensor:
        return torch.where(seen[row, key], score, -torch.inf)

    return flex_attention(q, k, v, masked, scale=scale, enable_gqa=True)
