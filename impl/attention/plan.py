"""How a step is cut into programs. It depends on shapes only, so that graphs replay."""

import itertools
from typing import NamedTuple

from triton import cdiv, next_power_of_2

from roofproof.spec.attention.step import Shape

HEAD_DIMS = (64, 128)
LONGEST_BLOCK = 16  # new tokens in one step: they are attended as one tensor-core tile
MOST_SPLITS = 256  # that a second launch reads at once
_ROWS_PER_WARP = 16
_MOST_ROWS = 64
_CACHE_LINE = 128
_MERGED_BYTES_PER_WARP = 2**13  # in flight at once, in registers


class Target(NamedTuple):
    capability: int  # 90 for sm_90
    multiprocessors: int


class Tuning(NamedTuple):
    tile: int  # cached tokens in one turn of the main loop
    warps: int
    stages: int  # the page-table look-up takes some: 5 leave two buffers each for K and V
    resident: int  # programs that one multiprocessor is expected to hold at once
    least_tiles: int  # a split with fewer is not worth its share of the merge
    launches: int = 1  # with 2, a second kernel merges the splits
    fan_in: int = 32  # in one launch, the most splits that one program merges
    whole_lines: bool = True  # pack two KV heads of 64 even where each needs its own softmax
    # The least that a split is given once the GPU is full. It reads its queries, and writes and
    # reads its results, and with 8 that is under 40% of the bytes that it reads of the cache.
    tokens_per_row: int = 8


class Variant(NamedTuple):
    """What the kernel is compiled for. A row is one query head of one new token."""

    q_len: int
    kv_heads: int
    group: int
    head_dim: int
    page_size: int
    window: int
    rope: bool
    native_e4m3: bool
    packed_heads: int  # KV heads in one program
    rows: int  # in one softmax, with padding
    row_blocks: int  # programs that share a KV head
    padded_q_len: int
    tile: int
    merges: bool  # there is more than one split
    parts: int = 1  # softmaxes in one program
    paired_values: bool = True  # load V as 16-bit pairs: one warp cannot load bytes transposed
    edge_tiles: int = 2  # what the first split's edges count as; no split gets less
    second_launch: bool = False
    merged_at_once: int = 1


class Plan(NamedTuple):
    variant: Variant
    splits: int
    programs: int


def default_tuning(shape: Shape) -> Tuning:
    """Chosen from the machine code's register and instruction counts, not from timings."""
    warps = _rows(shape) // _ROWS_PER_WARP
    if warps == 1:
        return Tuning(tile=32, warps=1, stages=5, resident=8, least_tiles=2)
    return Tuning(tile=64, warps=warps, stages=5, resident=2 if warps == 4 else 3, least_tiles=2)


def plan(shape: Shape, batch: int, capacity: int, target: Target, tuning: Tuning) -> Plan:
    """`capacity` is the most tokens that the page table can hold for one request."""
    rows, rows_per_head = _rows(shape), shape.q_len * shape.group
    row_blocks = cdiv(rows_per_head, rows)
    attended = min(capacity, shape.window or capacity)
    worthwhile = attended // (tuning.tokens_per_row * min(rows, rows_per_head))
    by_head = batch * shape.num_kv_heads * row_blocks
    in_warpgroups = rows == _MOST_ROWS and target.capability >= 90
    has_programs_to_spare = by_head * worthwhile >= 2 * target.multiprocessors
    packed_heads = parts = 1
    if _pairs(shape) and 2 * rows_per_head <= _ROWS_PER_WARP:
        packed_heads = 2
    elif _pairs(shape) and tuning.whole_lines and in_warpgroups and has_programs_to_spare:
        packed_heads = parts = 2
    unsplit_programs = by_head // packed_heads

    # Scratch is saved only once every multiprocessor has a program.
    one_each = cdiv(target.multiprocessors, unsplit_programs)
    one_wave = tuning.resident * target.multiprocessors // unsplit_programs
    most = cdiv(attended, tuning.tile) // tuning.least_tiles
    splits = max(1, min(max(worthwhile, one_each), one_wave, most))
    merged_bytes = 2 * parts * rows * shape.head_dim
    variant = Variant(
        q_len=shape.q_len,
        kv_heads=shape.num_kv_heads,
        group=shape.group,
        head_dim=shape.head_dim,
        page_size=shape.page_size,
        window=shape.window,
        rope=bool(shape.rope_theta),
        native_e4m3=target.capability >= 89,
        packed_heads=packed_heads,
        rows=rows,
        row_blocks=row_blocks,
        padded_q_len=next_power_of_2(shape.q_len),
        tile=tuning.tile,
        merges=splits > 1,
        parts=parts,
        paired_values=not in_warpgroups,
        edge_tiles=min(2, tuning.least_tiles),
        second_launch=splits > 1 and tuning.launches == 2,
        merged_at_once=max(1, _MERGED_BYTES_PER_WARP * tuning.warps // merged_bytes),
    )
    return Plan(variant, splits, unsplit_programs * splits)


def merge_tree(splits: int, widest: int) -> tuple[int, int]:
    """The narrowest fan-in that needs no more levels than the widest, and the number of merges."""
    levels = next(n for n in itertools.count(1) if widest**n >= splits)
    fan_in = next(n for n in itertools.count(2) if n**levels >= splits)
    return fan_in, sum(cdiv(splits, fan_in**level) for level in range(1, levels + 1))


def _pairs(shape: Shape) -> bool:
    """Two heads of 64 make a whole cache line."""
    return 2 * shape.head_dim == _CACHE_LINE and shape.num_kv_heads % 2 == 0


def _rows(shape: Shape) -> int:
    rows: int = next_power_of_2(shape.q_len * shape.group)
    return min(max(rows, _ROWS_PER_WARP), _MOST_ROWS)
