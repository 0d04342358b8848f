"""Unsafe Triton kernels, most of which give the right output, and sound ones of the same styles."""

import functools

from roofproof.compat.versions import installed
from tests.faults import Fault, edited

BOUNDS, SCRATCH = "accesses_stay_in_bounds", "scratch_is_written_before_it_is_read"
RACES, OFFSETS = "programs_do_not_race", "offsets_do_not_wrap"
SAFETY_LAWS = (BOUNDS, SCRATCH, RACES, OFFSETS)


def kernel(*edits):
    return edited("triton_attention.py", *edits).attend


def sound(*edits):
    return functools.partial(kernel, *edits)


def fault(law, *edits):
    return Fault("attention", law, sound(*edits))


STYLE = 'MERGE, SPLITS = "a second launch"'
COUNTER, LOCK = (STYLE, 'MERGE, SPLITS = "a counter"'), (STYLE, 'MERGE, SPLITS = "a lock"')
ARRIVE = 'tl.atomic_add(counters + row, 1, sem="acq_rel")\n        if arrived == SPLITS - 1'
STORE_PARTIAL = "tl.store(partials + slot * D + column, acc / total)"
STORE_STATS, BARRIER = "tl.store(stats + slot, top + tl.log(total))", "    tl.debug_barrier()\n"
SKIP_EMPTY = STORE_PARTIAL, STORE_PARTIAL[:-1] + ", mask=top > -1e30)"
THROUGH_A_BLOCK = (
    "tl.store(tl.make_block_ptr(partials + {} * D, [D], [1], [0], [D], [0]), acc / total)"
)
THROUGH_A_DESCRIPTOR = (
    "tl.make_tensor_descriptor(partials + {} * D, [D], [1], [D]).store([0], acc / total)"
)
HAS_BLOCK_POINTERS = installed("triton") < (3, 9)
SPLITS_BY_ROOM = (
    "= SPLITS, triton",
    "= max(2, triton.next_power_of_2(page_table.shape[1]) // 8), triton",
)

SOUND_TRITON = {
    "Triton, merged by a second launch": sound(),
    "Triton, merged behind a counter": sound(*COUNTER),
    "Triton, merged behind a lock": sound(*LOCK),
    "Triton, released first and acquired by the last": sound(
        *COUNTER,
        ARRIVE,
        'tl.atomic_add(counters + row, 1, sem="release")\n        if arrived == SPLITS - 1:\n'
        '            tl.atomic_add(counters + row, 0, sem="acquire")\n'
        "        if arrived == SPLITS - 1",
    ),
    "Triton, with zeroed scratch that empty splits skip": sound(
        *SKIP_EMPTY, "    counters =", "    partials.zero_()\n    counters ="
    ),
    "Triton, with one flag that every program sets": sound(
        BARRIER, f"{BARRIER}    tl.store(counters, 1)\n    tl.load(counters)\n"
    ),
    "Triton, with splits that follow the table's room, and a descriptor": sound(
        *SPLITS_BY_ROOM, STORE_PARTIAL, THROUGH_A_DESCRIPTOR.format("slot")
    ),
}
if HAS_BLOCK_POINTERS:
    SOUND_TRITON["Triton, with a block pointer"] = sound(
        *SPLITS_BY_ROOM, STORE_PARTIAL, THROUGH_A_BLOCK.format("slot")
    )

_FAULTS = {
    "padded columns of the query are read": fault(
        BOUNDS, "column, mask=column < size, other=0.0).to(tl.float32)", "column).to(tl.float32)"
    ),
    "the next page is prefetched past the table": fault(
        BOUNDS,
        "        entry =",
        "        tl.load(table + request * table_width + (start + 128) // 16)\n        entry =",
    ),
    "a write from one workspace view into the next": fault(
        BOUNDS, STORE_PARTIAL, f"{STORE_PARTIAL}\n    tl.store(partials + (slot + 1) * D, 0.0)"
    ),
    "a write before the start of the output": fault(
        BOUNDS, BARRIER, f"{BARRIER}    tl.store(out + row - 1, 0.0)\n"
    ),
    "empty splits leave their scratch unwritten": fault(SCRATCH, *SKIP_EMPTY),
    "the counters are never zeroed": fault(
        SCRATCH, *COUNTER, "torch.zeros(2 * batch", "torch.empty(2 * batch"
    ),
    "only the first half of the scratch is zeroed": fault(
        SCRATCH,
        *SKIP_EMPTY,
        "    counters =",
        "    partials[: slots * padded // 2] = 0\n    counters =",
    ),
    "the last split merges with no counter": fault(
        RACES, *COUNTER, ARRIVE, "split\n        if arrived == SPLITS - 1"
    ),
    "the counter is relaxed": fault(RACES, *COUNTER, '"acq_rel"', '"relaxed"'),
    "the counter releases and does not acquire": fault(RACES, *COUNTER, '"acq_rel"', '"release"'),
    "the counter's scope is one program": fault(
        RACES, *COUNTER, '"acq_rel"', '"acq_rel", scope="cta"'
    ),
    "the counter is ordered, but the last split merges": fault(
        RACES, *COUNTER, ARRIVE, ARRIVE.replace("if arrived", "if split")
    ),
    "the statistics are stored after the counter": fault(
        RACES,
        *COUNTER,
        f"    {STORE_STATS}\n",
        "",
        ARRIVE,
        ARRIVE.replace("\n", f"\n        {STORE_STATS}\n"),
    ),
    "the lock is dropped without a release": fault(RACES, *LOCK, '"release"', '"relaxed"'),
    "all splits store to one slot": fault(
        RACES, "row * SPLITS + split\n", "row * SPLITS\n", "torch.empty(slots", "torch.zeros(slots"
    ),
    "the page offset is 32 bits": fault(OFFSETS, "page.to(tl.int64)", "page"),
    "the scratch offset is 32 bits": fault(
        OFFSETS, *SPLITS_BY_ROOM, "slot * D + column, acc", "slot.to(tl.int32) * D + column, acc"
    ),
    "a descriptor's base is 32 bits": fault(
        OFFSETS, *SPLITS_BY_ROOM, STORE_PARTIAL, THROUGH_A_DESCRIPTOR.format("slot.to(tl.int32)")
    ),
    "the scratch offset is widened too late": fault(
        OFFSETS,
        *SPLITS_BY_ROOM,
        "slot * D + column, acc",
        "(slot.to(tl.int32) * D).to(tl.int64) + column, acc",
    ),
}
if HAS_BLOCK_POINTERS:
    _FAULTS["a block pointer's base is 32 bits"] = fault(
        OFFSETS, *SPLITS_BY_ROOM, STORE_PARTIAL, THROUGH_A_BLOCK.format("slot.to(tl.int32)")
    )
UNSAFE_KERNELS = {f"unsafe: {name}": each for name, each in _FAULTS.items()}
