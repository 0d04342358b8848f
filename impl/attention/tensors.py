"""The tensors that the kernels take."""

from typing import Any, NamedTuple


class Tensors(NamedTuple):
    """On the host each is a torch tensor, and in a kernel it is a pointer."""

    qkv: Any
    positions: Any
    rope: Any  # see rotation.py
    k_cache: Any  # as bytes
    v_cache: Any
    k_scale: Any
    v_scale: Any
    page_table: Any
    seq_lens: Any
    cache_loc: Any
    partials: Any  # see merging.py
    lses: Any
    output: Any


class Scalars(NamedTuple):
    splits: Any
    table_stride: Any
    rope_rows: Any
    score_scale: Any  # from a normalized query's product with a key to a base-2 exponent
