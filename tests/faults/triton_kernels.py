"""Faults planted in the source of the real Triton kernel."""

import functools
import importlib
import tempfile
from pathlib import Path

import roofproof.impl
from tests.faults import Fault, folder, mutated
from tests.faults.kernels import BOUND, CENSUS, FRAME, POISON
from tests.faults.unsafe import BOUNDS, OFFSETS, RACES, SCRATCH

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
        "keys + row * row_bytes",
        "keys + (row * row_bytes).to(tl.int32)",
    ),
    "triton: edge tile masked but not clamped": fault(
        POISON, "tl.minimum(position, tiles_start - 1)", "tl.minimum(position, cached)"
    ),
    "triton: window one key long": fault(CENSUS, "age < V.window", "age <= V.window"),
    "triton: drafts share the first one's window": fault(
        CENSUS, "(cached + draft)[:, None]", "(cached + 0 * draft)[:, None]"
    ),
    "triton: last tile lost in the split": fault(CENSUS, "tiles + 2, splits", "tiles + 1, splits"),
    "triton: drafts see each other": fault(BOUND, "new_age >= 0", "new_age >= -1"),
    "triton: empty split starts at -inf": fault(BOUND, "-1e30", 'float("-inf")'),
    "triton: odd columns not rescaled": fault(BOUND, "odd * decay[:, None]", "odd"),
    "triton: merge forgets v_scale": fault(
        "tiny_values_meet_the_epsilon",
        "weighted, 1) * (tl.load(v_scale) / total)",
        "weighted, 1) * (1 / total)",
    ),
    "triton: ties round up": fault(FRAME, "((clamped >> 20) & 1)", "1", "numbers.py"),
    "triton: rotation the wrong way": fault(BOUND, "tl.sin(angle)", "-tl.sin(angle)", "tokens.py"),
    "triton: the merge reads splits that do not exist": fault(
        BOUNDS, "2 * at + 1, mask=exists, other=0.0", "2 * at + 3, mask=exists, other=0.0"
    ),
    "triton: empty splits leave their scratch unwritten": fault(
        SCRATCH, "weighted, mask=live[:, None]", "weighted, mask=(live & (total > 0))[:, None]"
    ),
    "triton: other splits read the new key as it is stored": fault(
        RACES,
        "    if split == 0:\n",
        "    tl.load(keys + tl.load(cache_loc + token) * (V.kv_heads * V.head_dim))\n"
        "    if split == 0:\n",
    ),
    "triton: page offset in uint32": fault(
        OFFSETS, "keys + row * row_bytes", "keys + (row * row_bytes * 2).to(tl.uint32) // 2"
    ),
}
