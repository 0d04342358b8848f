"""How a step is cut into programs. It depends on shapes only, so that graphs replay."""

from typing import NamedTuple

from triton import next_power_of_2

from roofproof.impl.attention.tuning import (
    WARPGROUP_ROWS,
    Target,
    Tuning,
    Workload,
    heads_per_program,
    programs_per_split,
    splits_of,
)

HEAD_DIMS = (64, 128)
LONGEST_BLOCK = 16  # new tokens in one step: they are attended as one tensor-core tile


class Variant(NamedTuple):
    """What both kernels are compiled for."""

    q_len: int
    padded_q_len: int
    kv_heads: int
    group: int
    head_dim: int
    page_size: int
    window: int
    rope: bool
    rope_table: bool
    native_e4m3: bool
    overlaps: bool


class Split(NamedTuple):
    """What the splits are compiled for."""

    packed_heads: int  # KV heads in one program
    rows: int  # in one program, with padding
    row_blocks: int  # programs that share a KV head
    tile: int
    one_tile: bool  # no split has more, so there is no loop
    prefetched: int
    paired_values: bool  # load V as 16-bit pairs: one warp cannot load bytes transposed
    e4m3_terms: int  # of a query; 0 if it is in fp16
    fp8_queries: bool


class Merge(NamedTuple):
    """What the merge is compiled for."""

    rows: int  # in one program
    at_once: int  # splits
    one_turn: bool  # that is all of them


class Plan(NamedTuple):
    variant: Variant
    split: Split
    merge: Merge
    blocks: int  # programs for each split
    splits: int
    launches: int
    in_gluon: bool
    stages: int
    split_options: tuple[tuple[str, int], ...]
    merge_warps: int


def plan(work: Workload, target: Target, tuning: Tuning) -> Plan:
    shape = work.shape
    splits = splits_of(work, tuning)
    in_warpgroups = work.rows == WARPGROUP_ROWS and target.capability >= 90
    one_tile = splits * tuning.tile >= work.attended
    e4m3_terms = 0
    if tuning.fp8_queries and target.capability >= 89:
        e4m3_terms = 1
    elif tuning.e4m3_keys and in_warpgroups:
        e4m3_terms = 2
    variant = Variant(
        q_len=shape.q_len,
        padded_q_len=next_power_of_2(shape.q_len),
        kv_heads=shape.num_kv_heads,
        group=shape.group,
        head_dim=shape.head_dim,
        page_size=shape.page_size,
        window=shape.window,
        rope=bool(shape.rope_theta),
        rope_table=bool(shape.rope_theta) and tuning.rope_table,
        native_e4m3=target.capability >= 89,
        overlaps=tuning.overlaps and tuning.launches == 2 and target.capability >= 90,
    )
    split = Split(
        packed_heads=heads_per_program(work, tuning),
        rows=work.rows,
        row_blocks=work.row_blocks,
        tile=tuning.tile,
        one_tile=one_tile,
        prefetched=0 if one_tile else tuning.prefetched,
        paired_values=not in_warpgroups,
        e4m3_terms=e4m3_terms,
        fp8_queries=tuning.fp8_queries,
    )
    at_once = min(next_power_of_2(splits), tuning.merged_at_once)
    merge_rows = min(tuning.merged_at_once // at_once, next_power_of_2(work.rows_per_head), 16)
    options = {"num_warps": tuning.warps, "num_stages": 1 if one_tile else tuning.stages}
    if tuning.most_registers and tuning.launches == 2:  # a split that also merges needs more
        options["maxnreg"] = tuning.most_registers
    return Plan(
        variant=variant,
        split=split,
        merge=Merge(merge_rows, at_once, one_turn=splits <= at_once),
        blocks=programs_per_split(work, tuning),
        splits=splits,
        launches=tuning.launches,
        in_gluon=tuning.gluon,
        stages=tuning.stages,
        split_options=tuple(options.items()),
        merge_warps=tuning.merge_warps,
    )
