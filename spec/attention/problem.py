"""One call of an attention kernel: a ragged batch of queries over a paged cache."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

FORMATS = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
}
STRIDED = ("heads_first", "interleaved_pages", "interleaved_heads", "padded_values")
_PADDING = 16  # elements, so that every row stays aligned
LAYOUTS = ("contiguous", *STRIDED, "latent")


class Problem(NamedTuple):
    """The first six fields are the kernel's positional arguments."""

    q: Tensor  # [tokens, heads, Dk]
    k_cache: Tensor  # [pages, page_size, kv_heads, Dk]
    v_cache: Tensor  # [pages, page_size, kv_heads, Dv]
    page_table: Tensor
    kv_lens: Tensor  # with the new tokens, which are already stored
    cu_seqlens_q: Tensor
    sm_scale: float
    k_scale: Tensor | None = None  # with an 8-bit cache
    v_scale: Tensor | None = None
    window: int = 0
    softcap: float = 0.0
    alibi_slopes: Tensor | None = None
    sinks: Tensor | None = None
    layout: str = "contiguous"  # how the two caches lie in memory

    def requests(self) -> Iterator[tuple[slice, int]]:
        """Each request's rows of `q`, and its length."""
        starts = self.cu_seqlens_q.tolist()
        return zip(map(slice, starts, starts[1:]), self.kv_lens.tolist(), strict=True)

    def entries(self, request: int, positions: Tensor) -> Iterator[Tensor]:
        """A request's keys and then its values, scaled, as fp32 [positions, kv_heads, size]."""
        page_size = self.k_cache.shape[1]
        rows = self.page_table[request][positions // page_size].long(), positions % page_size
        for cache, scale in ((self.k_cache, self.k_scale), (self.v_cache, self.v_scale)):
            stored = as_bits(cache)[rows].view(cache.dtype).float()
            yield stored if scale is None else stored * scale

    def live_rows(self) -> Tensor:
        """Which rows of `q` are not padding."""
        return (self.kv_lens > 0).repeat_interleave(self.cu_seqlens_q.diff())


class Attended(NamedTuple):
    out: Tensor  # [tokens, heads, Dv]
    lse: Tensor | None  # fp32 [tokens, heads]


def as_bits(tensor: Tensor) -> Tensor:
    """As integers, which torch indexes and compares on every device, NaN included."""
    integers = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return tensor.view(integers[tensor.itemsize])


def rounded_to(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Nearest, ties to even, saturating. Before 2.12, torch turns an overflow into NaN."""
    largest = torch.finfo(dtype).max
    return x.clamp(-largest, largest).to(dtype)


def laid_out(keys: Tensor, values: Tensor, layout: str) -> tuple[Tensor, Tensor]:
    """Copies of the two caches, with the strides of `layout`."""
    k, v = as_bits(keys), as_bits(values)
    if layout == "heads_first":
        k, v = (x.transpose(1, 2).clone(memory_format=torch.contiguous_format) for x in (k, v))
        k, v = k.transpose(1, 2), v.transpose(1, 2)
    elif layout == "interleaved_pages":
        both = torch.cat([k.flatten(1), v.flatten(1)], 1).split([k[0].numel(), v[0].numel()], 1)
        k, v = both[0].unflatten(1, k.shape[1:]), both[1].unflatten(1, v.shape[1:])
    elif layout == "interleaved_heads":
        k, v = torch.cat([k, v], -1).split([k.shape[-1], v.shape[-1]], -1)
    elif layout == "padded_values":  # so that the two caches share no stride but the last
        k = k.clone(memory_format=torch.contiguous_format)
        size = max(k.shape[-1], v.shape[-1]) + _PADDING
        v = torch.nn.functional.pad(v, (0, size - v.shape[-1])).contiguous()[..., : v.shape[-1]]
    else:
        k = k.clone(memory_format=torch.contiguous_format)
        is_latent = layout == "latent"
        v = k[..., : v.shape[-1]] if is_latent else v.clone(memory_format=torch.contiguous_format)
    return k.view(keys.dtype), v.view(values.dtype)


def copy_problem(problem: Problem, device: str | None = None) -> Problem:
    tensors = {name: x for name, x in problem._asdict().items() if isinstance(x, Tensor)}
    moved: dict[str, Any] = {name: x.to(device, copy=True) for name, x in tensors.items()}
    caches = laid_out(moved["k_cache"], moved["v_cache"], problem.layout)
    moved["k_cache"], moved["v_cache"] = caches
    return problem._replace(**moved)
