"""The kernel's settings, and their defaults. `make gpu` times the others beside them."""

from typing import NamedTuple

from triton import cdiv, next_power_of_2

from roofproof.spec.attention.step import Shape

WARP_ROWS, WARPGROUP_ROWS = 16, 64  # of a tensor-core product
_CACHE_LINE = 128
_MERGED_PER_WARP = 4096  # elements in registers at once
_LEAST_TILES = 4  # a split with fewer is not worth its queries and its share of the merge


class Target(NamedTuple):
    capability: int  # 90 for sm_90
    multiprocessors: int


class Workload(NamedTuple):
    """All that is known of a step without reading its tensors."""

    shape: Shape
    batch: int
    capacity: int  # the most tokens that the page table can hold for one request

    @property
    def attended(self) -> int:
        return min(self.capacity, self.shape.window or self.capacity)

    @property
    def rows_per_head(self) -> int:
        """A row is one query head of one new token."""
        return self.shape.q_len * self.shape.group

    @property
    def rows(self) -> int:
        """In one program, with padding."""
        rows: int = next_power_of_2(self.rows_per_head)
        return min(max(rows, WARP_ROWS), WARPGROUP_ROWS)

    @property
    def row_blocks(self) -> int:
        """Programs that share a KV head."""
        blocks: int = cdiv(self.rows_per_head, self.rows)
        return blocks

    @property
    def heads_come_in_lines(self) -> bool:
        """Two heads of 64 make a whole cache line."""
        return 2 * self.shape.head_dim == _CACHE_LINE and self.shape.num_kv_heads % 2 == 0

    @property
    def can_pack_heads(self) -> bool:
        return self.heads_come_in_lines and 2 * self.rows_per_head <= WARP_ROWS


class Tuning(NamedTuple):
    tile: int  # cached tokens in one turn of the main loop
    warps: int
    stages: int = 5  # the page-table look-up takes some: 5 leave two buffers each for K and V
    most_registers: int | None = None  # for a thread, so that more programs share a multiprocessor
    most_splits: int = 1
    whole_lines: bool = True  # pack two KV heads of 64 into one program, where their rows fit
    prefetched: int = 128  # tokens that a split asks L2 for before it prepares its queries
    e4m3_keys: bool = True  # multiply the keys as they are stored, by two E4M3 terms of each query
    merged_at_once: int = 64  # splits times rows, in one program of the merge
    merge_warps: int = 2
    launches: int = 2  # with 1, the last split to finish merges
    overlaps: bool = True  # start the merge early, by programmatic dependent launch
    rope_table: bool = False  # read cosines and sines from a table, of 4 bytes for each element
    fp8_queries: bool = False  # round each query to one E4M3 term, which is not within `--tight`
    gluon: bool = False  # run the splits of a verify step in Gluon, on sm_90


def default_tuning(work: Workload, target: Target, *, gluon: bool = False) -> Tuning:
    """From timings of Muse Spark's shapes on an H200 and an H100. Others get the nearest one's."""
    if gluon and _suits_gluon(work, target):
        tuning = _filling(Tuning(64, warps=4, stages=4, gluon=True), work, target, resident=2)
    elif work.rows == WARPGROUP_ROWS:
        tuning = _for_many_rows(work, target)
    else:
        tuning = _for_few_rows(work, target)
    return _with_its_merge(tuning, work)


def splits_of(work: Workload, tuning: Tuning) -> int:
    """The fewest that give none a larger share than `most_splits` would."""
    tiles = cdiv(work.attended, tuning.tile)
    splits: int = cdiv(tiles, cdiv(tiles, tuning.most_splits))
    return splits


def heads_per_program(work: Workload, tuning: Tuning) -> int:
    return 2 if tuning.gluon or (tuning.whole_lines and work.can_pack_heads) else 1


def programs_per_split(work: Workload, tuning: Tuning) -> int:
    return work.batch * work.shape.num_kv_heads // heads_per_program(work, tuning) * work.row_blocks


def _suits_gluon(work: Workload, target: Target) -> bool:
    return target.capability == 90 and work.rows == WARPGROUP_ROWS and work.heads_come_in_lines


def _for_few_rows(work: Workload, target: Target) -> Tuning:
    """Decode, which memory bounds."""
    short = Tuning(2 * _usual_tile(target), warps=4)
    for tuning, resident in [(short._replace(whole_lines=False), 1), (short, 2)]:
        if _all_tiles(work, tuning) <= resident * target.multiprocessors:
            return tuning._replace(most_splits=cdiv(work.attended, tuning.tile))
    long = _filling(Tuning(_usual_tile(target), warps=2), work, target, resident=4)
    if long.most_splits <= target.multiprocessors:
        return long
    # One request, whose merge would take longer than half lines cost.
    return _filling(short._replace(whole_lines=False), work, target, resident=2)


def _for_many_rows(work: Workload, target: Target) -> Tuning:
    """Verify, in which the softmax takes as long as the memory does."""
    short = Tuning(64, warps=4, e4m3_keys=False)
    if _all_tiles(work, short) <= target.multiprocessors:
        return short._replace(most_splits=cdiv(work.attended, short.tile))
    long = Tuning(_usual_tile(target), warps=4)
    if work.shape.head_dim == 64 and target.capability == 90:
        long = Tuning(128, warps=4, most_registers=168)  # which leaves registers for the merge
    return _filling(long, work, target, resident=2)


def _usual_tile(target: Target) -> int:
    return 64 if target.capability >= 89 else 32  # decoding E4M3 in integers takes more registers


def _all_tiles(work: Workload, tuning: Tuning) -> int:
    tiles: int = cdiv(work.attended, tuning.tile)
    return programs_per_split(work, tuning) * tiles


def _filling(tuning: Tuning, work: Workload, target: Target, resident: int) -> Tuning:
    """Gives every multiprocessor equally many programs, and no more than it holds at once."""
    worthwhile = round(_all_tiles(work, tuning) / (_LEAST_TILES * target.multiprocessors))
    programs = min(max(worthwhile, 1), resident) * target.multiprocessors
    return tuning._replace(most_splits=max(1, programs // programs_per_split(work, tuning)))


def _with_its_merge(tuning: Tuning, work: Workload) -> Tuning:
    """Few and small programs, which find room beside the splits."""
    splits: int = next_power_of_2(splits_of(work, tuning))
    per_warp = _MERGED_PER_WARP // work.shape.head_dim
    if work.batch > 1 and work.shape.q_len > 1:  # many rows then share the work on the new tokens
        wanted, warps = max(WARP_ROWS * splits, 32), 4
    else:
        wanted = max(splits, 32)
        warps = min(max(wanted // per_warp, 1 if work.batch > 1 else 2), 8)
    return tuning._replace(merged_at_once=min(wanted, warps * per_warp), merge_warps=warps)
