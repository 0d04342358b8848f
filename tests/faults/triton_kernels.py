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


def fault(law, file, old, new, **settings):
    def make():
        return functools.partial(mutant(file, old, new), **settings)

    return Fault("kernel", law, make, any_shape=True)


KEYS = "keys + head * V.head_dim"
LENGTH = "    cached = tl.load(tensors.seq_lens + request)\n"
TRITON_FAULTS = {
    "triton: page offset in int32": fault(
        "paging_reaches_past_int32", "tiles.py", KEYS, "keys + (head * V.head_dim).to(tl.int32)"
    ),
    "triton: values past the end get only a zero weight": fault(
        POISON, "tiles.py", "tl.arange(0, width // 2), exists, 0)", "tl.arange(0, width // 2))"
    ),
    "triton: window one key long": fault(
        CENSUS, "splits.py", "cached - (V.window - 1)", "cached - V.window"
    ),
    "triton: drafts share the first one's window": fault(
        CENSUS, "splits.py", "tokens_left + draft", "tokens_left + 0 * draft"
    ),
    "triton: last tile lost in the split": fault(
        CENSUS,
        "splits.py",
        "tl.cdiv(cached - oldest, S.tile * scalars.splits)",
        "(cached - oldest) // (S.tile * scalars.splits)",
    ),
    "triton: drafts see each other": fault(BOUND, "merging.py", "age >= 0", "age >= -1"),
    "triton: a split's weight is its top score": fault(
        CENSUS, "softmax.py", "[:, None], top + tl.log2(total)", "[:, None], top"
    ),
    "triton: odd columns not rescaled": fault(
        BOUND, "softmax.py", "weighted[1] * decay[:, None]", "weighted[1]"
    ),
    "triton: the output forgets v_scale": fault(
        "tiny_values_meet_the_epsilon", "merging.py", "v_scale / (STORED_AT", "1 / (STORED_AT"
    ),
    "triton: ties round up": fault(
        FRAME, "tokens.py", "tl.div_rn(entries, scale)", "tl.div_rn(entries, scale) * (1 + 2**-20)"
    ),
    "triton: rotation the wrong way": fault(
        BOUND, "rotation.py", "2 * sin * cos", "-2 * sin * cos"
    ),
    "triton: the merge reads splits that do not exist": fault(
        BOUNDS,
        "merging.py",
        "partials + at, exists[:, :, None], 0.0",
        "partials + at",
        most_splits=3,
    ),
    "triton: the first split leaves its scratch unwritten": fault(
        SCRATCH, "merging.py", "lses + slot, lse, live", "lses + slot, lse, live & (slot > 0)"
    ),
    "triton: the last request reads a next one's length": fault(
        BOUNDS, "splits.py", LENGTH, f"{LENGTH}    tl.load(tensors.seq_lens + request + 1)\n"
    ),
    "triton: the page table is read past its end": fault(
        BOUNDS, "tiles.py", "V.page_size, exists, 0)", "V.page_size, position < stop + 16, 0)"
    ),
    "triton: the merge does not wait for the splits": fault(
        RACES, "merging.py", "tl.extra.cuda.gdc_wait()", "pass"
    ),
    "triton: arriving releases nothing": fault(
        RACES, "kernels.py", 'sem="acq_rel"', 'sem="relaxed"', launches=1
    ),
    "triton: the counter is not reset": fault(
        "no_state_is_kept_between_calls", "kernels.py", "tl.store(counter, 0)", "pass", launches=1
    ),
    "triton: other rows read the new key as it is stored": fault(
        RACES,
        "merging.py",
        "    writes = (",
        "    tl.load(tensors.k_cache + entry * V.head_dim)\n    writes = (",
    ),
    "triton: page offset in uint32": fault(
        OFFSETS, "tiles.py", KEYS, "keys + (head * V.head_dim * 2).to(tl.uint32) // 2"
    ),
}
if NEEDS_ITS_OWN_BARRIER:
    TRITON_FAULTS["triton: no barrier before arriving"] = fault(
        RACES, "kernels.py", "tl.debug_barrier()", "pass", launches=1
    )
