"""The least work that attention, or a fused step, can take."""

from collections.abc import Sequence
from typing import NamedTuple

from roofproof.spec.attention.problem import Problem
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


def attention_work(problem: Problem) -> Work:
    """Each attended key and value is read once, as is each query, and each output written."""
    (_, heads, key_size), (*_, kv_heads, value_size) = problem.q.shape, problem.v_cache.shape
    tokens = pairs = 0
    for rows, length in problem.requests():
        new, window = rows.stop - rows.start, problem.window or length
        tokens += min(length, window + new - 1)
        pairs += sum(min(seen, window) for seen in range(length - new + 1, length + 1))
    both = key_size + value_size
    entry = kv_heads * (key_size if problem.layout == "latent" else both) * problem.k_cache.itemsize
    new_tokens = len(problem.q) * heads * both * problem.q.itemsize
    return Work(tokens * entry + new_tokens, 2 * pairs * heads * both)
