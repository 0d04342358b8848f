"""How a step is cut into programs. It depends on shapes only, so that graphs replay."""

from typing import NamedTuple

from triton import cdiv, next_power_of_2

from roofproof.spec.attention.step import Shape

HEAD_DIMS = (64, 128)
LONGEST_BLOCK = 16  # new tokens in one step: they are attended as one tensor-core tile
MOST_SPLITS = 256  # the merge reads all of a row's splits at once
_ROWS_PER_WARP = 16
_MOST_ROWS = 64
_CACHE_LINE = 128


class Target(NamedTuple):
    capability: int  # 90 for sm_90
    multiprocessors: int


class Tuning(NamedTuple):
    tile: int  # cached tokens in one turn of the main loop
    warps: int
    stages: int  # the page-table look-up takes some: 5 leave two buffers each for K and V
    resident: int  # programs that one multiprocessor is expected to hold at once
    least_tiles: int  # a split with fewer is not worth its share of the merge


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
    rows: int  # in one program, with padding
    row_blocks: int  # programs that share a KV head
    padded_q_len: int
    tile: int
    merges: bool  # a second launch combines the splits


class Plan(NamedTuple):
    variant: Variant
    splits: int
    programs: int


def default_tuning(shape: Shape) -> Tuning:
    """Chosen from the machine code's register and instruction counts, not from timings."""
    warps = _rows(shape) // _ROWS_PER_WARP
    if warps == 1:
        return Tuning(tile=32, warps=1, stages=5, resident=8, least_tiles=2)
    return Tuning(tile=64, warps=warps, stages=5, resident=3, least_tiles=2)


def plan(shape: Shape, batch: int, capacity: int, target: Target, tuning: Tuning) -> Plan:
    """`capacity` is the most tokens that the page table can hold for one request."""
    rows_per_head = shape.q_len * shape.group
    # Two heads of 64 make a whole cache line, and a decode step has rows to spare for both.
    in_pairs = 2 * shape.head_dim == _CACHE_LINE and shape.num_kv_heads % 2 == 0
    packed_heads = 2 if in_pairs and 2 * rows_per_head <= _ROWS_PER_WARP else 1
    rows = _rows(shape)
    row_blocks = cdiv(rows_per_head, rows)
    unsplit_programs = batch * shape.num_kv_heads // packed_heads * row_blocks

    tiles = cdiv(min(capacity, shape.window or capacity), tuning.tile)
    one_wave = tuning.resident * target.multiprocessors // unsplit_programs
    splits = max(1, min(one_wave, tiles // tuning.least_tiles, MOST_SPLITS))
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
    )
    return Plan(variant, splits, unsplit_programs * splits)


def _rows(shape: Shape) -> int:
    rows: int = next_power_of_2(shape.q_len * shape.group)
    return min(max(rows, _ROWS_PER_WARP), _MOST_ROWS)
