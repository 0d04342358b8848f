"""The fused step that a kernel is given: its shapes and its keys.

It is the attention layer of Muse Spark, an open model, whose shapes are the default ones.
"""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import torch

from roofproof.spec.attention.problem import rounded_to

Step = dict[str, Any]
Kernel = Callable[[Step], torch.Tensor]

E4M3 = torch.float8_e4m3fn
E4M3_MAX = 448.0
NORM_EPSILON = 1e-5
QK_SCALE_FACTOR = 5.4730064863875
MUSE_WINDOW = 2048
MUSE_ROPE_THETA = 500_000.0


class Shape(NamedTuple):
    """The fields are keys of a step's `config`. The defaults are Muse Spark's full tp8 decode."""

    q_len: int = 1
    num_q_heads: int = 16
    num_kv_heads: int = 2
    head_dim: int = 64
    page_size: int = 1
    window: int = 0  # 0: none
    rope_theta: float = 0.0  # 0: none

    @property
    def group(self) -> int:
        return self.num_q_heads // self.num_kv_heads

    @property
    def qkv_width(self) -> int:
        return 2 * (self.num_q_heads + self.num_kv_heads) * self.head_dim


MUSE_SPARK_SHAPES = tuple(
    Shape(q_len, *heads, 64, page_size, *layer)
    for heads, q_len, page_size, layer in product(
        [(16, 2), (128, 16)], [1, 8], [1, 64], [(0, 0.0), (MUSE_WINDOW, MUSE_ROPE_THETA)]
    )
)


class Projections(NamedTuple):
    """Views of `qkv`, each [batch, q_len, heads, head_dim]."""

    queries: torch.Tensor
    keys: torch.Tensor
    values: torch.Tensor
    gate: torch.Tensor


def shape_of(step: Step) -> Shape:
    return Shape(*(step["config"][key] for key in Shape._fields))


def projections(step: Step) -> Projections:
    shape = shape_of(step)
    heads = [shape.num_q_heads, shape.num_kv_heads, shape.num_kv_heads, shape.num_q_heads]
    return Projections(*step["qkv"].unflatten(-1, (-1, shape.head_dim)).split(heads, dim=2))


def pool_rows(step: Step, request: int, start: int, stop: int) -> torch.Tensor:
    """The rows of the pool that hold a request's positions from `start` up to `stop`."""
    page_size: int = step["config"]["page_size"]
    table: torch.Tensor = step["page_table"][request]
    positions = torch.arange(start, stop, device=table.device)
    return table[positions // page_size].long() * page_size + positions % page_size


def row_bytes(cache: torch.Tensor) -> torch.Tensor:
    """A pool as [rows, kv_heads, head_dim] bytes; torch indexes those on every device."""
    return cache.view(torch.uint8).flatten(0, 1)


def read_rows(cache: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """Stored entries as fp32, before their scale."""
    return row_bytes(cache)[rows].view(E4M3).float()


def write_rows(cache: torch.Tensor, rows: torch.Tensor, entries: torch.Tensor) -> None:
    row_bytes(cache)[rows] = to_e4m3(entries).view(torch.uint8)


def to_e4m3(x: torch.Tensor) -> torch.Tensor:
    return rounded_to(x, E4M3)


def copy_step(step: Step, device: str | torch.device | None = None) -> Step:
    return {
        key: value.to(device, copy=True) if isinstance(value, torch.Tensor) else value
        for key, value in step.items()
    } | {"config": dict(step["config"])}
