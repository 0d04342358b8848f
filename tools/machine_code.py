"""Compiles the kernel for a GPU that need not be here, and counts its main loop's instructions.

python -m tools.machine_code 90
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from typing import Any

import torch
import triton

from roofproof.impl.attention.launch import prepare
from roofproof.impl.attention.plan import Target, Tuning, default_tuning
from roofproof.properties.strategies.generator import make_step
from roofproof.sanitizer.gpu.hardware import find_gpu
from roofproof.sanitizer.triton_compile import choose_for_good, compiling_only
from roofproof.spec.attention.step import MUSE_SPARK_SHAPES, Shape
from roofproof.tracking.gpu.sweep import neighbours

# Each with the tokens that its page table holds. A long cache has splits to merge, and with a very
# long one, verify has programs enough to pack two heads in each.
VARIANTS: list[tuple[Any, ...]] = [
    *((shape, 3000) for shape in MUSE_SPARK_SHAPES),
    (Shape(1, 28, 4, 128, page_size=16, rope_theta=1e6), 3000),
    (Shape(16, 4, 4, 128, page_size=16, window=128), 3000),
    (Shape(q_len=8), 2**20),
    (Shape(8, page_size=64, window=2**19, rope_theta=5e5), 2**20),
    (Shape(), 10),
    (Shape(3, 7, 1, page_size=48, window=1000, rope_theta=1e4), 10),
]


def main_loop(compiled: Any) -> Counter[str]:
    """The opcodes of the first loop that multiplies matrices."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-sass", file.name]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?\w+\s+)?([\w.]+)([^;]*);", listing)
    opcodes = {int(address, 16): opcode for address, opcode, _ in lines}
    for address, opcode, operands in lines:
        if opcode.startswith("BRA"):
            start, end = int(operands.rpartition("0x")[2], 16), int(address, 16)
            body = [opcode for at, opcode in opcodes.items() if start <= at <= end]
            if any("MMA" in opcode for opcode in body):
                return Counter(body)
    return Counter()


def swept_variants() -> list[tuple[Shape, int, Tuning]]:
    """The sweep's settings that compile to other code."""
    return [
        (shape, 2**20, tuning)
        for shape in (Shape(), Shape(q_len=8))
        for default in [default_tuning(shape)]
        for tuning in neighbours(default, short=False)
        if tuning[:3] != default[:3] or tuning == default._replace(launches=2)
    ]


def compile_variant(
    capability: int, shape: Shape, tokens: int, tuning: Tuning | None = None
) -> dict[str, Any]:
    table = torch.empty(1, -(-tokens // shape.page_size), dtype=torch.int32)
    step = make_step(shape, [0]) | {"page_table": table}
    _, launches = prepare(step, Target(capability, 132), tuning)
    h200 = find_gpu("h200")
    with compiling_only(h200._replace(capability=divmod(capability, 10))) as resources:
        compiled = [each.kernel[(1,)](*each.arguments, **each.options) for each in launches]
    variant, attend = launches[0].arguments[-1], compiled[0]
    staged = re.findall(
        r"local_alloc : \(\) -> !ttg.memdesc<(\d+)x\d+x\d+xi(?:8|16)", attend.asm["ttgir"]
    )
    return {
        "shape": shape._asdict(),
        "launches": len(launches),
        "warps": attend.metadata.num_warps,
        "shared_bytes": max(each.shared_bytes for each in resources),
        "spill_bytes": max(each.spill_bytes for each in resources),
        "is_a_default": tuning is None,
        "resident": resources[0].resident(h200),
        "assumed_resident": (tuning or default_tuning(shape)).resident,
        "tile_bytes": 2 * variant.tile.value * variant.packed_heads.value * shape.head_dim,
        "buffers": [int(count) for count in staged],
        "approximates_angles": "cos.approx" in attend.asm["ptx"],
        "loop": main_loop(attend) if capability == 90 else {},
    }


if __name__ == "__main__":
    chosen = int(sys.argv[1])
    choose_for_good(interpret=False)
    # The number of heads changes only constants, so one GPU is enough for that.
    variants = [each for each in VARIANTS if chosen == 90 or each[0].num_q_heads < 128]
    variants += swept_variants() if chosen == 90 else []
    print(json.dumps([compile_variant(chosen, *variant) for variant in variants]))
