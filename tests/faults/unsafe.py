"""Unsafe Triton kernels, most of which give the right output, and sound ones of the same styles."""

import functools

from roofproof.compat.versions import installed
from roofproof.sanitizer.gpu.hardware import find_gpu
from roofproof.sanitizer.gpu.simulation import simulated_gpu
from tests.faults import Fault, edited

BOUNDS, SCRATCH = "accesses_stay_in_bounds", "scratch_is_written_before_it_is_read"
RACES, OFFSETS = "programs_do_not_race", "offsets_do_not_wrap"
SAFETY_LAWS = (BOUNDS, SCRATCH, RACES, OFFSETS)


def kernel(*edits):
    with simulated_gpu(find_gpu()):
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
# Triton 3.9 puts a barrier before a releasing atomic by itself.
NEEDS_ITS_OWN_BARRIER = installed("triton") < (3, 9)
TALLY = f"{BARRIER}    tl.atomic_add(counters, 1, scope={{!r}})\n"
BY_ADDRESS = (
    "partials, stats, counters = scratch",
    "partials, stats, counters = scratch\n"
    "    stats = tl.load(stats).to(tl.pointer_type(tl.float32))",
    "(partials, stats, counters), out",
    "(partials, torch.tensor([stats.data_ptr()]), counters), out",
)
DEPENDENT = "size, splits, padded)", "size, splits, padded, launch_pdl=True)"
MERGE_ROWS = "    merge(partials, stats, out, tl.program_id(0)"
FOR_CUDA = (
    "    batch, heads, size = q.shape\n",
    '    assert q.is_cuda and q.device.type == "cuda"\n    batch, heads, size = q.shape\n',
    "(padded + 1))",
    '(padded + 1), device="cuda")',
    "dtype=torch.int32)",
    "dtype=torch.int32).cuda()",
    "def attend(",
    "SMS = torch.cuda.get_device_properties(0).multi_processor_count\n"
    "TARGET = triton.runtime.driver.active.get_current_target()\n\n\n"
    "def attend(*tensors, sm_scale):\n"
    "    graph = torch.cuda.CUDAGraph()\n"
    "    with torch.cuda.graph(graph):\n"
    "        out = eagerly(*tensors, sm_scale=sm_scale)\n"
    "    graph.replay()\n"
    "    return out\n\n\n"
    "def eagerly(",
)

SOUND_TRITON = {
    "Triton, merged by a second launch": sound(),
    "Triton, merged behind a counter": sound(*COUNTER),
    "Triton, merged behind a lock": sound(*LOCK),
    "Triton, with a reduction for a barrier": sound(
        *COUNTER,
        BARRIER,
        "    tl.store(stats + slot, top + tl.log(total) + 0 * tl.sum(wide))\n",
        "    slot =",
        "    wide = tl.load(q + row * size + tl.arange(0, 1024) % size).to(tl.float32)\n    slot =",
    ),
    "Triton, with a lock's own barrier": sound(*LOCK, BARRIER, ""),
    "Triton, with a dependent launch that waits": sound(
        *DEPENDENT,
        MERGE_ROWS,
        f"    tl.extra.cuda.gdc_wait()\n{MERGE_ROWS}",
        BARRIER,
        "    tl.extra.cuda.gdc_launch_dependents()\n",
    ),
    "Triton, with a tally in the GPU's scope": sound(BARRIER, TALLY.format("gpu")),
    "Triton, with its scratch passed by address": sound(*BY_ADDRESS),
    "Triton, written for CUDA and replayed in a graph": sound(*FOR_CUDA),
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
    "a counter in one program's scope, past 8,192 keys": fault(
        RACES,
        BARRIER,
        f'{BARRIER}    if length > 8192:\n        tl.atomic_add(counters, 1, scope="cta")\n',
    ),
    "a dependent launch does not wait": fault(RACES, *DEPENDENT),
    "a tally in the scope of one program": fault(RACES, BARRIER, TALLY.format("cta")),
    "a read past scratch that was passed by address": fault(
        BOUNDS, *BY_ADDRESS, BARRIER, f"{BARRIER}    tl.load(stats + 2**36)\n"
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
if NEEDS_ITS_OWN_BARRIER:
    _FAULTS["no barrier before the counter"] = fault(RACES, *COUNTER, BARRIER, "")
UNSAFE_KERNELS = {f"unsafe: {name}": each for name, each in _FAULTS.items()}
