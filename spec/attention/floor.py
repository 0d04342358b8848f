"""The least time that a step can take."""

from collections.abc import Sequence
from typing import NamedTuple

from roofproof.spec.attention.step import Shape


class Work(NamedTuple):
    bytes: int
    flops: int

    def floor_seconds(self, bandwidth: float, peak_flops: float) -> float:
        return max(self.bytes / bandwidth, self.flops / peak_flops)


def work(shape: Shape, lengths: Sequence[int]) -> Work:
    """From the requests' real lengths: a nominal context would not always give a floor."""
    attended = sum(min(length, shape.window or length) for length in lengths)
    cache = 2 * attended * shape.num_kv_heads * shape.head_dim
    new_tokens = 4 * len(lengths) * shape.q_len * shape.qkv_width
    return Work(cache + new_tokens, 4 * attended * shape.q_len * shape.num_q_heads * shape.head_dim)
