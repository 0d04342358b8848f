"""Faults planted in the source of the real Triton kernel."""

import functools
import importlib
import tempfile
from pathlib import Path

import roofproof.impl
from tests.faults import Fault, folder, mutated
from tests.faults.kernels import BOUND, CENSUS, FRAME, POISON
from tests.faults.unsafe import BOUNDS, NEEDS_ITS_OWN_BARRIER, OFFSETS, RACES, SCRATCH

SOURCE = Path(roofproof.impl.__file__).with_name("attention")


@functools.cache
def mutant(file, old, new):
    package = Path(tempfile.mkdtemp(prefix="mutant_", dir=folder().name))
    for path in SOURCE.glob("*.py"):
        source = path.read_text(encoding="utf-8").replace("roofproof.impl.attention", package.name)
        source = mutated(source, old, new) if path.name == file else source
        (package / path.name).write_text(source, encoding="utf-8")
    importlib.invalidate_caches()
    return importlib.import_module(package.name).step


def fault(law, old, new, file="kernels.py"):
    return Fault("kernel", law, functools.partial(mutant, file, old, new), any_shape=True)


TRITON_FAULTS = {
    "triton: page offset in int32": fault(
        "paging_reaches_past_int32",
        "keys + head[:, None] * V.head_dim",
        "keys + (head[:, None] * V.head_dim).to(tl.int32)",
    ),
    "triton: edge tile masked but not clamped": fault(
        POISON, "in_tile, tiles_start - 1)", "in_tile, cached)"
    ),
    "triton: window one key long": fault(CENSUS, "age < V.window", "age <= V.window"),
    "triton: drafts share the first one's window": fault(
        CENSUS, "cached + draft - position", "cached + 0 * draft - position"
    ),
    "triton: last tile lost in the split": fault(
        CENSUS, "split + left_over - used, 0", "split + left_over - used - 1, 0"
    ),
    "triton: drafts see each other": fault(BOUND, "new_age >= 0", "new_age >= -1"),
    "triton: a split's weight is its top score": fault(
        CENSUS, "[:, None], top + tl.log2(total)", "[:, None], top", "softmax.py"
    ),
    "triton: odd columns not rescaled": fault(
        BOUND, "weighted[1] * decay[:, None]", "weighted[1]", "softmax.py"
    ),
    "triton: the output forgets v_scale": fault(
        "tiny_values_meet_the_epsilon",
        "result * tl.load(v_scale), qkv, token",
        "result, qkv, token",
    ),
    "triton: ties round up": fault(FRAME, "((clamped >> 20) & 1)", "1", "numbers.py"),
    "triton: rotation the wrong way": fault(BOUND, "tl.sin(angle)", "-tl.sin(angle)", "tokens.py"),
    "triton: the merge reads splits that do not exist": fault(
        SCRATCH, "partials + at_values, exists[:, None], 0.0", "partials + at_values", "merging.py"
    ),
    "triton: the first split leaves its scratch unwritten": fault(
        SCRATCH, "lses + at, lse, live", "lses + at, lse, live & (slot > 0)", "merging.py"
    ),
    "triton: the last request reads a next one's length": fault(
        BOUNDS,
        "cached = tl.load(seq_lens + request)",
        "cached = tl.load(seq_lens + request) + 0 * tl.load(seq_lens + request + 1)",
    ),
    "triton: the page table is read past its end": fault(
        BOUNDS,
        "cached = tl.load(seq_lens + request)",
        "cached = tl.load(seq_lens + request)\n"
        "    tl.load(page_table + request * table_stride + (cached + 16) // V.page_size)",
    ),
    "triton: arriving releases nothing": fault(
        RACES, 'sem="acq_rel"', 'sem="relaxed"', "merging.py"
    ),
    "triton: the counter is not reset": fault(
        "no_state_is_kept_between_calls", "tl.store(counter, 0)", "pass", "merging.py"
    ),
    "triton: other splits read the new key as it is stored": fault(
        RACES,
        "    if split == 0:\n",
        "    tl.load(keys + tl.load(cache_loc + token) * (V.kv_heads * V.head_dim))\n"
        "    if split == 0:\n",
    ),
    "triton: page offset in uint32": fault(
        OFFSETS,
        "keys + head[:, None] * V.head_dim",
        "keys + (head[:, None] * V.head_dim * 2).to(tl.uint32) // 2",
    ),
}
if NEEDS_ITS_OWN_BARRIER:
    TRITON_FAULTS["triton: no barrier before arriving"] = fault(
        RACES, "tl.debug_barrier()", "pass", "merging.py"
    )
